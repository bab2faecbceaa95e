"""The local engine: runs are driven by the process that asks for them, on its event loop."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from headway.authoring.inputs import bind_input
from headway.clock import active_clock
from headway.core import events
from headway.core.coordinator.reopening import unit_to_answer
from headway.core.program import Program
from headway.core.state import WHOLE, Artifact, Run
from headway.core.status import RunStatus
from headway.engines import programs
from headway.engines.admission import Admission, Request, admit, live_runs
from headway.engines.conductor import Conductor
from headway.engines.engine import Detached, Update, Watcher
from headway.engines.hosting import POLL_SECONDS
from headway.engines.remote import ask_store
from headway.engines.verdicts import send_verdict
from headway.errors import UsageError
from headway.records import RunRecord
from headway.store.database import Unreachable
from headway.store.owners import Claim

_CLAIM_RETRY_SECONDS = 0.01
_CLAIM_PATIENCE_SECONDS = 30.0
_VERDICT_PATIENCE_SECONDS = 5.0


class LocalEngine(Conductor):
    """See `Engine`. It finds or admits the run, and claims it or waits for its owner."""

    async def run(
        self,
        program: Program,
        input: Mapping[str, Any],
        *,
        key: str | None = None,
        slot: float | None = None,
        watch: Watcher | None = None,
    ) -> RunRecord:
        request = Request.checked(program, input, key, slot)
        self._prepare(program)
        skip_as = None
        while True:
            if not self._admitting:
                raise Detached
            admission = await self._admit(request, skip_as)
            if admission.owned is not None:
                return await self._drive(program, admission.owned, events.Proceed(), watch, is_new=True)
            if admission.existing is not None:
                return await self._follow(admission.existing, program, watch, joined=admission.joined)
            if admission.has_overdue:
                await self.close_abandoned(program.spec.name, sparing_key=key)
                request.after_overdue = False
            for rival in admission.to_replace:
                if (
                    await self._cancel(rival, insist=False, program=program)
                ).status is RunStatus.NEEDS_ATTENTION:
                    skip_as = RunStatus.SKIPPED_OVERLAP

    async def resume(
        self, run: str, *, program: Program | None = None, watch: Watcher | None = None
    ) -> RunRecord:
        found = self.store.runs.find(run)
        if found.status is not RunStatus.NEEDS_ATTENTION:
            self._recall(found, program)
            return await self._follow(found, program, watch)
        program = self._prepare(programs.to_put_right(self.store, found, program))
        record = await self._claim_ended(found)
        if record is not None and record.status is RunStatus.NEEDS_ATTENTION:
            return await self._drive(program, _under(program, record), events.Reopen(), watch)
        if record is not None:
            self.store.owners.release(found)
        return await self._follow(found, program, watch)

    async def retry(
        self,
        run: str,
        *,
        program: Program | None = None,
        from_stage: str | None = None,
        repeat_effects: bool = False,
        watch: Watcher | None = None,
    ) -> RunRecord:
        found = self.store.runs.find(run)
        program = self._prepare(programs.as_it_is_now(self.store, found, program))
        self._refuse_overlap(found, program)
        record = await self._claim_to_reopen(found)
        try:
            # An input that the pipeline has since dropped is no error; one that it gained may default.
            kept = {name: value for name, value in record.input.items() if name in program.spec.inputs}
            record.state.input = msgspec.json.encode({**record.input, **bind_input(program.spec, kept)})
            self.store.runs.define(program)
        except BaseException:
            self.store.owners.release(found)
            raise
        event = events.Retry(program.digest, record.spec, from_stage, repeat_effects)
        return await self._drive(
            program, RunRecord(record.state, program.spec, record.artifacts), event, watch
        )

    async def reconcile(
        self,
        run: str,
        stage: str,
        *,
        happened: bool,
        item: int = WHOLE,
        output: bytes | None = None,
        fresh_deadline: bool = False,
        program: Program | None = None,
        watch: Watcher | None = None,
    ) -> RunRecord:
        if output is not None and not happened:
            raise UsageError("An effect that did not happen has no output. Leave --output out.")
        found = self.store.runs.find(run)
        program = self._prepare(programs.to_put_right(self.store, found, program))
        record = await self._claim_to_reopen(found)
        try:
            unit_to_answer(
                record.state, program.graph.nodes[record.stage(stage).name].spec, item, happened=happened
            )
            artifact = None if output is None else Artifact(record.artifacts.put(output))
        except BaseException:
            self.store.owners.release(found)
            raise
        answer = events.Answer(stage, happened, item, artifact, fresh_deadline)
        return await self._drive(program, _under(program, record), answer, watch)

    async def cancel(self, run: str, *, wait: bool = True, program: Program | None = None) -> RunRecord:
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
    ) -> RunRecord:
        store, clock = self.store, active_clock.get()
        before, verdict = send_verdict(
            store, run, approved=approved, by=by, stage=stage, digest=digest, note=note
        )
        found, give_up_at = before.state.run, clock.steady() + _VERDICT_PATIENCE_SECONDS
        await self._signals_sent(found)
        while any(signal == verdict for _, _, signal in store.inbox.waiting()):
            if clock.steady() > give_up_at:
                return RunRecord.load(store, found)  # It stays in the inbox, for the run's next owner.
            if not store.owners.is_owned(found):
                await self._store_signals(found)
            await asyncio.sleep(_CLAIM_RETRY_SECONDS)
        record = RunRecord.load(store, found)
        if len(record.stage(verdict.stage).verdicts) == len(before.stage(verdict.stage).verdicts):
            raise UsageError(f"The verdict came too late. See: headway show {found.run_id}")
        return record

    async def _admit(self, request: Request, skip_as: RunStatus | None) -> Admission:
        return await ask_store(self.store, partial(admit, self.store, request, skip_as=skip_as))

    def _recall(self, run: Run, given: Program | None) -> None:
        """`resume` without Temporal is the way out for a run whose workers are gone."""
        if self.store.db.remote and run.finished_at is None:
            with suppress(UsageError):  # If it cannot be run here, it stays with the workers.
                self._prepare(programs.as_started(self.store, run, given))
                self.store.owners.recall(run)

    async def _follow(
        self,
        run: Run,
        program: Program | None,
        watch: Watcher | None,
        *,
        cancelling: bool = False,
        joined: bool = False,
    ) -> RunRecord:
        """Wait for a run to end, taking it over if it has no owner or loses the one that it has."""
        store, clock, shown_at = self.store, active_clock.get(), 0.0
        cancelled: asyncio.CancelledError | None = None
        times_detached = self._times_detached
        while (run := await self._read_again(run)).finished_at is None:
            if self._times_detached != times_detached:
                raise Detached(run.run_id)
            if not await self._is_owned(run):
                first, runnable = self._way_to_go_on(run, program, cancelling or cancelled is not None)
                if store.owners.claim(run) is Claim.WON:
                    record = self._load_claimed(run)
                    if record.finished_at is None and record.state.run.definition == run.definition:
                        if isinstance(first, events.Proceed) and not (cancelling or cancelled):
                            self._refuse_overlap_once_claimed(record.state.run, runnable)
                        record = await self._drive(runnable, record, first, watch)
                        break
                    store.owners.release(run)
            elif watch is not None and clock.steady() >= shown_at:
                began = clock.steady()
                with suppress(Unreachable):
                    _show_all(await ask_store(store, partial(RunRecord.load, store, run)), watch)
                shown_at = began + 10 * (clock.steady() - began)  # A large run is read less often.
            try:
                await self._wait_for_news(run)
            except asyncio.CancelledError as error:
                if joined:
                    raise
                if cancelled is None:
                    store.inbox.send(run, events.Cancel(insist=False))
                    await self._signals_sent(run)
                cancelled = error
        else:
            record = await self._reported(await ask_store(store, partial(RunRecord.load, store, run)))
            if watch is not None:
                _show_all(record, watch)
        if cancelled is not None:
            raise cancelled
        return record

    async def _read_again(self, run: Run) -> Run:
        return await ask_store(self.store, partial(self.store.runs.find, run.run_id))

    async def _is_owned(self, run: Run) -> bool:
        return await ask_store(self.store, partial(self.store.owners.is_owned, run))

    async def _wait_for_news(self, run: Run) -> None:
        await asyncio.sleep(POLL_SECONDS / 2)

    def _way_to_go_on(
        self, run: Run, given: Program | None, cancelling: bool
    ) -> tuple[events.Event, Program]:
        try:
            program = self._prepare(programs.as_started(self.store, run, given))
        except UsageError:
            if not cancelling:
                raise
            # With its code out of reach it can still be ended; what needs putting right is then reported.
            return events.Abandon(cancel=True), Program(self.store.runs.spec(run))
        return events.Proceed(), program

    async def _cancel(
        self, run: Run, *, insist: bool, wait: bool = True, program: Program | None
    ) -> RunRecord:
        if run.finished_at is None:
            self.store.inbox.send(run, events.Cancel(insist))
            await self._signals_sent(run)
            if wait or not self.store.owners.is_owned(run):
                return await self._follow(run, program, None, cancelling=True)
        return RunRecord.load(self.store, run)

    def _refuse_overlap(self, run: Run, program: Program) -> None:
        if program.spec.overlap != "allow":
            for other in live_runs(self.store, run.pipeline):
                if other.number != run.number:
                    raise UsageError(
                        f'Run {other.run_id} of "{run.pipeline}" is going, and its runs may not overlap. '
                        f"Wait for it, or end it with: headway cancel {other.run_id}"
                    )

    def _refuse_overlap_once_claimed(self, run: Run, program: Program) -> None:
        """Under the lock that admits new runs: either such a run sees the claim, or this sees that run."""
        if (
            program.spec.overlap != "allow"
            and run.ending is None
            and run.deadline_at > active_clock.get().wall()
        ):
            with self.store.db.transaction(lock=f"admit:{run.pipeline}"):
                try:
                    self._refuse_overlap(run, program)
                except BaseException:
                    self.store.owners.release(run)
                    raise

    async def _claim_to_reopen(self, run: Run) -> RunRecord:
        record = await self._claim_ended(run)
        if record is None:
            raise UsageError(
                f"Run {run.run_id} is still going. Wait for it with: headway resume {run.run_id}"
            )
        return record

    async def _claim_ended(self, run: Run) -> RunRecord | None:
        """None if it has a live owner and has not ended. An owner lets go a moment after the end."""
        clock = active_clock.get()
        give_up_at = clock.steady() + _CLAIM_PATIENCE_SECONDS
        while (claim := self.store.owners.claim(run)) is not Claim.WON:
            if claim is Claim.OWNED and self.store.runs.find(run.run_id).finished_at is None:
                return None
            if clock.steady() > give_up_at:
                raise UsageError(
                    f"Processes of run {run.run_id} are still alive. Try again once they are gone."
                )
            await asyncio.sleep(_CLAIM_RETRY_SECONDS)
        return self._load_claimed(run)


def _under(program: Program, record: RunRecord) -> RunRecord:
    """The run with `program` as its definition, which its next commit makes so."""
    record.state.run.definition = program.digest
    return RunRecord(record.state, program.spec, record.artifacts)


def _show_all(record: RunRecord, watch: Watcher) -> None:
    attempts = [attempt for attempts in record.state.attempts.values() for attempt in attempts]
    watch(Update(record, record.state.units(), attempts))
