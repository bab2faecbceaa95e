"""Every system against every fault."""

import os
import sys

from benchmarks.environment import keep_to_this_machine
from benchmarks.faults import servers
from benchmarks.faults.hazards import ATTEMPTS, LIMIT
from benchmarks.faults.trial import WATCH, Trial, amplification, recovery, stopping

SYSTEMS = {
    "Headway": servers.none,
    "DBOS": servers.none,
    "LangGraph": servers.none,
    "Temporal": servers.temporal,
    "Prefect": servers.prefect,
}
FAULTS = {
    "async_hang": stopping,
    "blocking_hang": stopping,
    "held_gil": stopping,
    "escaped_grandchild": stopping,
    "budget_across_retries": stopping,
    "kill_after_effect": recovery,
    "kill_before_effect": recovery,
    "nested_retries": amplification,
}


def main(systems=()) -> None:
    keep_to_this_machine()
    print(
        f"A limit of {LIMIT:g} s, watched for {WATCH:g} s. Nested retries: three layers of {ATTEMPTS} attempts."
    )
    unobserved = []
    for system in systems or SYSTEMS:
        print(f"\n{system}", flush=True)
        try:
            with SYSTEMS[system]() as variables:
                for fault, observe in FAULTS.items():
                    with Trial(system, fault, {**os.environ, **variables}) as trial:
                        print(f"  {fault.replace('_', ' '):24} {observe(trial)}", flush=True)
        except RuntimeError as error:
            print(f"  not observed: {error}", flush=True)
            unobserved.append(system)
    if unobserved:
        sys.exit(f"The table is incomplete for: {', '.join(unobserved)}")
