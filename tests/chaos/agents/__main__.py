"""`python -m tests.chaos.agents 100000 [FIRST]` checks the promises on that many seeds with agents."""

import sys
from collections import Counter

from tests.chaos.agents.trial import AgentTrial

count, first = int(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 0
totals, broken = Counter(), {}
for seed in range(first, first + count):
    trial = AgentTrial(seed)
    try:
        totals[trial.play().run.status.value] += 1
    except Exception as error:
        broken[seed] = error
    totals.update(trial.tally())
print(f"{count} seeds, {len(broken)} broken. {dict(totals)}")
for seed, error in list(broken.items())[:40]:
    print(f"  seed {seed}: {error!r}")
sys.exit(bool(broken))
