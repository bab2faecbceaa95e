"""Every system against every fault."""

import os
import sys

from benchmarks.environment import keep_to_this_machine
from benchmarks.faults import servers
from benchmarks.faults.hazards import ATTEMPTS, LIMIT
from benchmarks.faults.trial import WATCH, Trial, amplification, recovery, replay, stopping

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
    "agent_killed_in_mid_loop": replay,
    "effect_step_interrupted": replay,
    "changed_prompt": replay,
    "straying_replay": replay,
    "wait_across_restart": replay,
}


def _observations(system, faults):
    print(f"Watching {system}", file=sys.stderr, flush=True)
    try:
        with SYSTEMS[system]() as variables:
            for fault in faults:
                try:
                    with Trial(system, fault, {**os.environ, **variables}) as trial:
                        yield fault, FAULTS[fault](trial)
                except RuntimeError as error:
                    print(error, file=sys.stderr)
    except RuntimeError as error:
        print(error, file=sys.stderr)


def main(names=()) -> None:
    """`names` choose among the systems and the faults."""
    keep_to_this_machine()
    if unknown := set(names) - {*SYSTEMS, *FAULTS}:
        sys.exit(f"There is no {unknown.pop()!r}. Choose from: {', '.join([*SYSTEMS, *FAULTS])}")
    systems, faults = ([name for name in known if name in names] or known for known in (SYSTEMS, FAULTS))
    cells = {system: dict(_observations(system, faults)) for system in systems}
    print(f"A limit of {LIMIT:g} s, watched for {WATCH:g} s. Nested: three layers of {ATTEMPTS} attempts.")
    for fault in faults:
        print(f"\n{fault.replace('_', ' ')}")
        for system, observed in cells.items():
            print(f"  {system:10} {observed.get(fault, 'not observed')}")
    if incomplete := [system for system, observed in cells.items() if len(observed) < len(faults)]:
        sys.exit(f"The table is incomplete for {', '.join(incomplete)}; the causes are above it.")
