"""`run` runs a pipeline once for a test, on virtual time and in a store of its own."""

from __future__ import annotations

import contextvars
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NoReturn

from headway.api.pipeline import Pipeline
from headway.authoring import load
from headway.core.errors import PermanentError, UsageError
from headway.core.program import Program
from headway.engines.engine import Engine
from headway.engines.run_manager import RunManager
from headway.models.scripted import active_replies
from headway.runtime import defined_steps
from headway.runtime.blocking import has_running_loop
from headway.runtime.clock import active_clock
from headway.runtime.loading import refuse_if_loading
from headway.store import open_store
from headway.testing.executor import FaultyExecutor
from headway.testing.faults import Faults
from headway.testing.keys import check_keys
from headway.testing.offline import go_offline
from headway.testing.patches import patched_for_stages
from headway.testing.people import Person
from headway.testing.replies import ANY_STAGE, Replies
from headway.testing.step_stubs import stub_of
from headway.testing.stubs import Stubber
from headway.testing.virtual_clock import VirtualClock
from headway.testing.virtual_loop import VirtualLoop
from headway.views.records import RunRecord


def run(
    pipeline: Pipeline | str | os.PathLike[str],
    input: Mapping[str, Any] | None = None,
    *,
    stubs: Mapping[str, Any] | None = None,
    replies: Any = None,
    faults: Mapping[str, Any] | None = None,
    approvals: Mapping[str, Any] | None = None,
    answers: Mapping[str, Any] | None = None,
    network: bool = False,
) -> RunRecord:
    """Run `pipeline` (or a file) with the real rules and gates, and return its record however it ended.

    Each mapping is keyed by stage. `stubs` gives a result, or a function to run, in place of a stage's own
    action or a step; `replies`, what its models say; `faults`, what goes wrong on each attempt;
    `approvals`, a person's verdict; `answers`, by the name of a wait, a person's answer. Raises `UsageError`
    if the run needed something that the test does not give.
    """
    refuse_if_loading(pipeline)
    program = pipeline.program if isinstance(pipeline, Pipeline) else load(pipeline)
    if not isinstance(replies, Mapping):
        replies = {} if replies is None else {ANY_STAGE: replies}
    keys = stubs or {}, replies, faults or {}, approvals or {}, answers or {}
    omissions: list[str] = []

    def refuse(omission: str) -> NoReturn:
        """Fail the stage now, and the test once the run ends, even if it expected a failed run."""
        omissions.append(omission)
        raise PermanentError(omission)

    stubbed, planned = Stubber(program, stubs or {}, refuse).program(), Faults(faults or {})
    check_keys(program.spec, *keys)  # The stages' modules, and so their steps, have been loaded by now.
    context = contextvars.copy_context()
    if of_steps := {key: stub for key, stub in (stubs or {}).items() if key not in program.spec.by_name}:
        context.run(defined_steps.stand_in.set, partial(stub_of, of_steps, refuse))
    context.run(active_replies.set, Replies(replies, planned, refuse))
    if not network:
        context.run(go_offline)
    person = partial(Person, approvals=approvals or {}, answers=answers or {}, note_omission=omissions.append)
    play = partial(_run_on_virtual_time, stubbed, input or {}, planned, person)
    if not has_running_loop():
        record = context.run(play)
    else:
        with ThreadPoolExecutor(1, "headway-test") as beside_loop:
            record = beside_loop.submit(context.run, play).result()
    check_keys(program.spec, *keys, [unit.spec.name for unit in record.state.units() if unit.spec])
    if omissions:
        raise UsageError(omissions[0])
    return record


def _run_on_virtual_time(
    program: Program, input: Mapping[str, Any], faults: Faults, make_person: Callable[[Engine], Person]
) -> RunRecord:
    home = tempfile.mkdtemp(prefix="headway-test-")
    store = open_store(home, "")
    # The record reads its artifacts from here, for as long as anyone holds it.
    weakref.finalize(store.db, shutil.rmtree, home, ignore_errors=True)
    engine = Engine(RunManager(store, FaultyExecutor(program, faults), deliver_alerts=False, listen=False))
    person, loop = make_person(engine), VirtualLoop()
    active_clock.set(VirtualClock(loop))

    async def drive() -> RunRecord:
        record = await engine.run(program, input, watch=person)
        await person.finish()
        return record

    with patched_for_stages():
        return loop.play(drive())
