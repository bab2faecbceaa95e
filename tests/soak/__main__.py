"""`python -m tests.soak --minutes 20`: mixed runs, kills and cancels from several processes. Needs curl."""

import argparse
import shutil
import tempfile
from pathlib import Path

from tests.soak.checks import check_growth
from tests.soak.soak import soak

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--minutes", type=float, default=20)
parser.add_argument("--pause", type=float, default=1, help="seconds of rest after each round")
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()

folder = Path(tempfile.mkdtemp(prefix="headway-soak-"))
print(f"Soaking in {folder}, which is kept if a check fails.", flush=True)
statuses, samples = soak(folder, options.minutes * 60, options.pause, options.seed)
print(f"{len(samples)} rounds; nothing lost, repeated or left behind: {dict(statuses)}")
check_growth(samples)
shutil.rmtree(folder)
