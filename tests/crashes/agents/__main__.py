"""`python -m tests.crashes.agents 300` kills agents that many times, with `headway` on the PATH."""

import sys
import tempfile
from collections import Counter
from pathlib import Path
from random import Random

from tests.crashes.agents.trial import kill_agent

random, tally, runs, faults = Random(0), Counter(), 0, 0
while tally.total() - tally["doubts"] + faults < int(sys.argv[1]):
    runs += 1
    with tempfile.TemporaryDirectory() as folder:
        try:
            tally += kill_agent(Path(folder), random, most_kills=10)
        except AssertionError as fault:
            faults += 1
            print(fault, flush=True)
print(f"{faults} faults in {runs} runs. Kills by victim, and doubts left to a person: {dict(tally)}")
sys.exit(bool(faults))
