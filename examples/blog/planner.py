"""Chooses the sections of the source that say most about the topic."""

import json
import os
import subprocess
import sys

from handover import run_input
from library import read_passages, search

SECTIONS = 4


def hang(plan):
    """What a stuck agent looks like: half an answer, and a tool call in its own session that never ends."""
    print(plan[: len(plan) // 2], end="", flush=True)
    tool = subprocess.Popen(["sleep", "3600"], start_new_session=True)
    print(f"waiting for child process {tool.pid}", file=sys.stderr, flush=True)
    tool.wait()


given = run_input()
passages = read_passages(given["source"])
best = list(dict.fromkeys((found.page, found.heading) for found in search(passages, given["topic"])))
print(f"{len(best)} sections mention the topic, in {len(passages)} passages", file=sys.stderr)
if not best:
    print(f"No Markdown in {given['source']} mentions {given['topic']!r}.", file=sys.stderr)
    sys.exit(os.EX_DATAERR)  # Headway does not retry this code.

sections = [{"heading": heading, "page": page} for page, heading in best[:SECTIONS]]
plan = json.dumps({"title": f"Notes on {given['topic']}", "sections": sections}, indent=2)
if given["hang"] and os.environ["HEADWAY_ATTEMPT"] == "1":
    hang(plan)
print(plan)
