"""What Headway hands to a command stage."""

import json
import os
from pathlib import Path


def run_input():
    return json.loads(Path(os.environ["HEADWAY_INPUT"]).read_bytes())


def output_of(stage):
    """The validated artifact of an earlier stage."""
    return Path(os.environ["HEADWAY_IN"], stage).read_text(encoding="utf-8")
