"""The engine offers the operations on runs that the Python API, the command line and the dashboard use."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from functools import partial
from typing import Any

import msgspec

from headway.authoring.inputs import bind_input
from headway.core import events
from headway.core.artifacts import Artifact
from headway.core.coordinator.questions import unit_to_answer
from headway.core.errors import StoreError, UsageError
from headway.core.paths import path_of
from headway.core.program import Program
from headway.core.state import Run
from headway.core.status import RunStatus
from headway.engines import programs, row_copies
from headway.engines.admission import Request, refuse_overlap
from headway.engines.dispatcher import Dispatcher
from headway.engines.earlier_definitions import is_from_0_1, with_todays_gates
from headway.engines.run_manager import RunManager
from headway.engines.run_waiter import RunWaiter
from headway.engines.signals import CarryOn, deliver
from headway.engines.updates import Detached, Watcher
from headway.engines.verdicts import send_verdict
from headway.execution.child_runs import report_ending
from headway.runtime.stored_secrets import clear_input, find_secrets, set_input
from headway.store.threads import ask_store
from headway.views.records import RunRecord


class Engine:
    """Finds or admits a run, and chooses the event with which its dispatcher takes it on.

    A `run` argument is an id, a unique prefix or `last`. A refusal is a `UsageError`. Without a `program`,
    the pipeline is read from the file that the run came from.

    A method that drives a run returns its record when it has ended, however it ended. Cancelling the method
    cancels the run, waits until that is recorded, and raises `CancelledError`. A start that only joined an
    earlier one by its key just stops waiting. A `background` engine's methods return sooner: once the run
    only waits, or is in other hands.
    """

    def __init__(self, manager: RunManager, dispatcher: Dispatcher | None = None) -> None:
        self.store = manager.store
        self._manager = manager
        self._dispatcher = dispatcher or Dispatcher(manager)
        self._waiter = RunWaiter(manager, self._dispatcher)
        self._admitting = True

    async def run(
        self,
        program: Program,
        input: Mapping[str, Any],
        *,
        key: str | None = None,
        slot: float | None = None,
        watch: Watcher | None = None,
    ) -> RunRecord:
        """Check `input`, fill in its defaults and run. A `key` or `slot` seen before gives the first run."""
        await self._dispatcher.connect(program)
        check = partial(Request.checked, program, input, key, slot)
        request = await asyncio.to_thread(check) if row_copies.files_of(program.spec) else check()
        request.program = self._dispatcher.prepare(program)
        await self._manager.close_abandoned(program.spec.name, sparing_key=key)
        try:
            record = await self._start(request, watch)
        except StoreError as error:
            if request.may_have_landed:
                error.run_id = request.run_id
                error.add_note(f"It struck run {request.run_id}. Resume that, rather than start another.")
            raise
        report_ending(record)
        return record

    async def _start(self, request: Request, watch: Watcher | None) -> RunRecord:
        program, skip_as = request.program, None
        while True:
            if not self._admitting:
                raise Detached
            admission = await self._dispatcher.admit(request, skip_as)
            if admission.owned is not None:
                return await self._waiter.drive(program, admission.owned, events.Begin(), watch)
            if admission.existing is not None:
                return await self._waiter.wait(admission.existing, program, watch, joined=admission.joined)
            for rival in admission.to_replace:
                replaced = await self._cancel(rival, insist=False, program=program)
                if replaced.status is RunStatus.NEEDS_ATTENTION:
                    skip_as = RunStatus.SKIPPED_OVERLAP

    async def resume(
        self, run: str, *, program: Program | None = None, watch: Watcher | None = None
    ) -> RunRecord:
        """Take over an interrupted run, join a live one, or try again to put an ended one right."""
        found, program = self._find(run, program)
        if found.status is not RunStatus.NEEDS_ATTENTION:
            await self._dispatcher.offer_again(found, program)
            return await self._waiter.wait(found, program, watch)
        program = self._dispatcher.prepare(programs.for_recovery(self.store, found, program), found)
        record = await self._waiter.claim_ended(found)
        if record is not None and record.status is RunStatus.NEEDS_ATTENTION:
            return await self._waiter.drive(
                program, _with_definition(program, record), events.Reopen(), watch
            )
        if record is not None:
            self.store.owners.release(found)
        return await self._waiter.wait(found, program, watch)

    async def retry(
        self,
        run: str,
        *,
        program: Program | None = None,
        from_stage: str | None = None,
        failed_items: bool = False,
        repeat_effects: bool = False,
        revision: int | None = None,
        watch: Watcher | None = None,
    ) -> RunRecord:
        """Run an ended run again. With `revision`, refuse if the run has gone on since that revision."""
        if failed_items and from_stage is not None:
            raise UsageError("--failed-items keeps what succeeded, and --from redoes it. Give only one.")
        found, program = self._find(run, program)
        program = self._dispatcher.prepare(programs.as_it_is_now(self.store, found, program), found)
        refuse_overlap(self.store, found, program)
        record = await self._waiter.claim_to_reopen(found)
        try:
            # An input that the pipeline has since dropped is no error; one that it gained may default.
            given = msgspec.json.decode(clear_input(record.state))
            kept = {name: value for name, value in given.items() if name in program.spec.inputs}
            set_input(record.state, msgspec.json.encode({**given, **bind_input(program.spec, kept)}), program)
            previous = programs.previous_spec(self.store, record.state.run, program)
            if is_from_0_1(found):
                previous = with_todays_gates(previous, program.spec)
            row_copies.copy_new_files(self.store, record, previous, program.spec, kept)
            self.store.runs.define(program)
        except BaseException:
            self.store.owners.release(found)
            raise
        event = events.Retry(program.digest, previous, from_stage, repeat_effects, revision, failed_items)
        return await self._waiter.drive(program, _with_definition(program, record), event, watch)

    async def reconcile(
        self,
        run: str,
        stage: str,
        *,
        happened: bool,
        item: int | None = None,
        attempt: int | None = None,
        undone: bool = False,
        output: bytes | None = None,
        output_types: str | None = None,
        fresh_deadline: bool = False,
        allow_timeout: bool = False,
        program: Program | None = None,
        watch: Watcher | None = None,
    ) -> RunRecord:
        """Answer the question about `attempt`. An answer that may be to an earlier question is refused.

        So is one that would time the run out, unless `fresh_deadline` or `allow_timeout` is set.
        """
        if output is not None and not happened:
            raise UsageError("An effect that did not happen has no output. Leave --output out.")
        if happened and undone:
            raise UsageError("An effect that was undone does not stand. Give only one of the two answers.")
        answer = events.Answer(
            path_of(stage, item), happened, None, fresh_deadline, attempt, undone, allow_timeout
        )
        found, program = self._find(run, program)
        program = self._dispatcher.prepare(programs.for_recovery(self.store, found, program), found)
        record = await self._waiter.claim_to_reopen(found)
        try:
            record.stage(stage)
            unit_to_answer(record.state, program.spec, answer)
            if output is not None:
                answer.output = Artifact(
                    record.artifacts.put(output),
                    "json" if output_types else "text",
                    types=output_types,
                    secrets_at=find_secrets([output]),
                )
        except BaseException:
            self.store.owners.release(found)
            raise
        return await self._waiter.drive(program, _with_definition(program, record), answer, watch)

    async def cancel(self, run: str, *, wait: bool = True, program: Program | None = None) -> RunRecord:
        """Cancel the run. A second cancel also cuts off its cleanup stages."""
        return await self._cancel(self.store.runs.find(run), insist=True, wait=wait, program=program)

    async def decide(
        self,
        run: str,
        *,
        approved: bool,
        by: str,
        stage: str | None = None,
        digest: str | None = None,
        note: str = "",
        use: str | None = None,
        program: Program | None = None,
        carry_on: CarryOn | None = None,
    ) -> RunRecord:
        """Approve or reject the waiting stage. Without `carry_on`, a run with no owner starts nothing."""
        store = self.store
        before, verdict = send_verdict(
            store, run, approved=approved, by=by, stage=stage, digest=digest, note=note, use=use
        )
        found = before.state.run
        if not await deliver(self._dispatcher, found, verdict, program, carry_on):
            return RunRecord.load(store, found)
        record = RunRecord.load(store, found)
        if len(record.stage(verdict.stage).verdicts) == len(before.stage(verdict.stage).verdicts):
            raise UsageError(f"The verdict came too late. See: headway show {found.run_id}")
        return record

    async def answer(
        self,
        run: str,
        name: str,
        value: Any,
        *,
        asking: int | None = None,
        by: str = "",
        program: Program | None = None,
        carry_on: CarryOn | None = None,
    ) -> RunRecord:
        """Answer a wait, or keep the answer for a later one. Return once it has passed the wait's gate."""
        from headway.engines import answers

        send = partial(answers.send_answer, self.store, run, name, value, asking=asking, by=by)
        before, signal = await ask_store(self.store, send)
        if not await deliver(self._dispatcher, before.state.run, signal, program, carry_on):
            return RunRecord.load(self.store, before.state.run)
        return await answers.once_checked(self._dispatcher, before.state.run, signal.answer)

    async def follow(self, run: str, carry_on: CarryOn) -> RunRecord:
        """Wait for the run's end without owning it. Cancelling this leaves the run going."""
        return await self._waiter.follow(self.store.runs.find(run), carry_on)

    def prepare(self, program: Program) -> Program:
        """Return the program with its functions' values as they are now, or raise `UsageError`."""
        return self._dispatcher.prepare(program)

    async def close_abandoned(self, pipeline: str) -> None:
        """End the pipeline's runs that have no owner and are past their deadline."""
        await self._manager.close_abandoned(pipeline)

    def stop_admitting(self) -> None:
        """Make every start that has no run yet, such as one waiting to replace another, raise `Detached`."""
        self._admitting = False

    def pause(self) -> None:
        """Start no more attempts. Once those that are running have ended, their callers get `Detached`."""
        self._manager.pause()

    def detach(self) -> None:
        """Kill this process's attempts and leave its runs `INTERRUPTED`. Their callers get `Detached`."""
        self._manager.detach()

    def _find(self, run: str, given: Program | None) -> tuple[Run, Program | None]:
        found = self.store.runs.find(run)
        return found, given or self._dispatcher.stand_in_program(found)

    async def _cancel(
        self, run: Run, *, insist: bool, wait: bool = True, program: Program | None
    ) -> RunRecord:
        if run.finished_at is None:
            self.store.inbox.send(run, events.Cancel(insist))
            await self._dispatcher.deliver_signals(run)
            if wait or not self.store.owners.is_owned(run):
                return await self._waiter.wait(run, program, None, cancelling=True)
        return RunRecord.load(self.store, run)


def _with_definition(program: Program, record: RunRecord) -> RunRecord:
    """Return the run with `program` as its definition. Its next commit stores that."""
    record.state.run.definition = program.digest
    return RunRecord(record.state, program.spec, record.artifacts)
