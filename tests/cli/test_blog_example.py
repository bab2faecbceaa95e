import subprocess
import sys
from pathlib import Path

from tests.cli.shell import ask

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
