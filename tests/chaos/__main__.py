"""`python -m tests.chaos 100000 [FIRST]` checks the seven promises on that many seeds."""

import sys
from collections import Counter

from tests.chaos.trial import Trial

count, first = int(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 0
endings, broken, commits = Counter(), {}, 0
for seed in range(first, first + count):
    trial = Trial(seed)
    try:
        endings[trial.play().run.status.value] += 1
    except Exception as error:
        broken[seed] = error
    commits += trial.commits
print(f"{count} seeds, {commits} commits, {len(broken)} broken. Endings: {dict(endings)}")
for seed, error in list(broken.items())[:40]:
    print(f"  seed {seed}: {error!r}")
sys.exit(bool(broken))
