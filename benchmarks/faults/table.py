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


def _observations(system):
    print(f"Watching {system}", file=sys.stderr, flush=True)
    try:
        with SYSTEMS[system]() as variables:
            for fault, observe in FAULTS.items():
                try:
                    with Trial(system, fault, {**os.environ, **variables}) as trial:
                        yield fault, observe(trial)
                except RuntimeError as error:
                    print(error, file=sys.stderr)
    except RuntimeError as error:
        print(error, file=sys.stderr)


def main(systems=()) -> None:
    keep_to_this_machine()
    if unknown := set(systems) - SYSTEMS.keys():
        sys.exit(f"There is no system {unknown.pop()!r}. Choose from: {', '.join(SYSTEMS)}")
    cells = {system: dict(_observations(system)) for system in systems or SYSTEMS}
    print(f"A limit of {LIMIT:g} s, watched for {WATCH:g} s. Nested: three layers of {ATTEMPTS} attempts.")
    for fault in FAULTS:
        print(f"\n{fault.replace('_', ' ')}")
        for system, observed in cells.items():
            print(f"  {system:10} {observed.get(fault, 'not observed')}")
    if incomplete := [system for system, observed in cells.items() if len(observed) < len(FAULTS)]:
        sys.exit(f"The table is incomplete for {', '.join(incomplete)}; the causes are above it.")
