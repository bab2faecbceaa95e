"""A home on a small file system, which is really full. Mounting one takes privileges."""

import os
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from tests.cli.shell import HEADWAY, headway, pipeline

PAGE = 4096
# Pages between one trial's free space and the next. Set it to 1 to fill the disk at every write of a run.
STRIDE = int(os.environ.get("FULL_DISK_STRIDE", 41))
STAGES = """
plan: {run: "echo plan >> ran; echo planning >&2; echo '[1, 2]'"}
draft: {run: "echo draft >> ran; seq 14000; seq 9000 > $HEADWAY_OUT/notes"}
edit: {call: "steps:edit"}
post:
  for_each: plan
  run: echo "post$HEADWAY_ITEM" >> ran
  reconcile: |
    grep -q "post$HEADWAY_ITEM" ran && echo '{"happened": true, "output": ""}' || echo '{"happened": false}'
  settle: 1ms
end: {run: 'cat "$HEADWAY_IN/edit" "$HEADWAY_IN/draft.files/notes" | wc -l'}
"""
STEPS = "def edit(draft):\n    print('editing')\n    return draft + 'edited\\n'\n"


class Disk:
    def __init__(self, path):
        self.path, self._filler = path, path / "filler"

    def leave(self, pages):
        self.free()
        self._filler.write_bytes(bytes(shutil.disk_usage(self.path).free - pages * PAGE))

    def free(self):
        self._filler.unlink(missing_ok=True)


@pytest.fixture
def disk(tmp_path, monkeypatch):
    path = tmp_path / "disk"
    path.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", path], capture_output=True
    ).returncode:
        pytest.skip("this user may not mount a tmpfs")
    monkeypatch.setenv("HEADWAY_HOME", str(path / "home"))
    Path("steps.py").write_text(STEPS)
    yield Disk(path)
    subprocess.run(["umount", "--lazy", path], check=True)


@pytest.mark.timeout(0 if STRIDE == 1 else 180)
def test_a_run_goes_on_once_there_is_room_wherever_the_disk_filled(disk):
    file, codes = pipeline(STAGES, top="deadline: 10m"), []
    while 0 not in codes:
        shutil.rmtree(disk.path / "home", ignore_errors=True)
        Path("ran").write_text("")
        disk.leave(len(codes) * STRIDE)
        ended = subprocess.run([*HEADWAY, "run", file, "--key", "k"], capture_output=True, text=True)
        codes.append(ended.returncode)
        assert "Traceback" not in ended.stderr
        if ended.returncode:
            assert "space" in ended.stderr or "full" in ended.stderr, ended.stderr
            assert ("headway resume" if ended.returncode == 1 else "Cannot use") in ended.stderr, ended.stderr
        assert ended.returncode != 2 or not Path("ran").read_text()
        disk.free()
        assert headway("run", file, "--key", "k").stdout.strip() == "23001"
        ran = Counter(Path("ran").read_text().split())
        assert ran["post1"] == ran["post2"] == 1
        assert ran["plan"] + ran["draft"] <= 3
    assert {0, 1, 2} == set(codes)


@pytest.mark.parametrize("pages", [0, 1, 2])
def test_a_store_that_could_not_be_made_is_made_later(disk, pages):
    disk.leave(pages)
    assert "Its disk is full" in headway("runs", code=2).stderr
    disk.free()
    headway("runs")


def test_a_disk_with_no_room_at_all_is_named_as_the_cause(disk):
    output = headway("run", pipeline(STAGES)).stdout
    disk.leave(0)
    assert "Its disk is full" in headway("show", "last", code=2).stderr
    disk.leave(16)
    assert headway("artifact", "last").stdout == output
