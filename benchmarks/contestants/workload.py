"""What every contestant runs: five stages that each revise a payload and pass it on.

The variable BENCH_PAYLOAD chooses the payload, so that a process imports only what its own payload needs.
BENCH_STAGES gives the peers fewer stages.
"""

import os
from importlib import import_module

STAGES = ("s1", "s2", "s3", "s4", "s5")[: int(os.environ.get("BENCH_STAGES", "5"))]

_payload = import_module(f"benchmarks.contestants.payloads.as_{os.environ.get('BENCH_PAYLOAD', 'text')}")
Value, make, step = _payload.Value, _payload.make, _payload.step


def expected(number):
    return make(number, revision=len(STAGES))
