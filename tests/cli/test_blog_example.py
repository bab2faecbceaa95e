import json
import shutil
import subprocess
import sys
from pathlib import Path

from ruamel.yaml import YAML

from tests.cli.shell import ask, headway

BLOG = Path(__file__).parents[2] / "examples" / "blog"


def test_the_demo_survives_its_hang_and_publishes_real_text(tmp_path):
    command = [sys.executable, BLOG / "demo.py", "--input", f"out={tmp_path / 'out'}"]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert ended.stdout.count("  ok: ") == 5
    [post] = (tmp_path / "out").iterdir()
    docs = " ".join(word for page in (BLOG / "../../docs").rglob("*.md") for word in page.read_text().split())
    quotes = [line[2:] for line in post.read_text().splitlines() if line.startswith("> ")]
    assert quotes and all(quote in docs for quote in quotes)


def test_a_topic_that_the_source_lacks_publishes_nothing(tmp_path):
    inputs = ["--input", "topic=zzzqqq", "--input", f"out={tmp_path / 'out'}"]
    planner = ask("run", BLOG / "pipeline.yaml", *inputs, code=1)["stages"]["planner"]
    assert "zzzqqq" in planner["error"] and len(planner["attempts"]) == 1
    assert not (tmp_path / "out").exists()


def test_every_gate_refuses_half_of_a_real_artifact(tmp_path):
    headway("run", BLOG / "pipeline.yaml", "--input", f"out={tmp_path / 'out'}")
    shutil.copy(BLOG / "plan.schema.json", ".")
    stages = {}
    for name, stage in YAML(typ="safe").load(BLOG / "pipeline.yaml")["stages"].items():
        whole = headway("artifact", "last", name, text=False).stdout
        Path(name).write_bytes(whole[: len(whole) // 2])
        stages[name] = {"run": ["cat", name], "gate": stage["gate"], "needs": []}
    Path("halves.yaml").write_text(json.dumps({"name": "halves", "deadline": "2m", "stages": stages}))
    ended = ask("run", "halves.yaml", code=1)["stages"]
    assert [stage["failure_kind"] for stage in ended.values()] == ["gate"] * 5
