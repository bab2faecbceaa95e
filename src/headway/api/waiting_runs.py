"""This module gives `Pipeline` its methods for a person's verdicts and answers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from headway.api.runs import Runs, blocking

if TYPE_CHECKING:
    from headway.core.state import Run
    from headway.views.records import RunRecord


class WaitingRuns(Runs):
    async def aapprove(
        self,
        run: str | RunRecord,
        stage: str | None = None,
        *,
        digest: str | None = None,
        by: str = "",
        note: str = "",
        use: Literal["earlier", "new"] | None = None,
    ) -> RunRecord:
        """Let a waiting stage or step go on. A `digest` must still be its `review_digest`.

        For a step that is held because its replay strayed, `use` says which of the two calls you mean.
        """
        return await self._decide(True, run, stage, digest, by, note, use)

    async def areject(
        self,
        run: str | RunRecord,
        stage: str | None = None,
        *,
        digest: str | None = None,
        by: str = "",
        note: str = "",
    ) -> RunRecord:
        """Refuse a waiting stage. With `on_reject`, `note` is the feedback."""
        return await self._decide(False, run, stage, digest, by, note)

    async def aanswer(
        self, run: str | RunRecord, name: str, value: Any, *, asking: int | None = None, by: str = ""
    ) -> RunRecord:
        """Answer a wait, which carries the run on. A bad answer raises `UsageError`, and the wait goes on."""
        return await self._engine().answer(
            self._id_of(run), name, value, asking=asking, by=by, **self._ways_on()
        )

    approve = blocking(aapprove)
    reject = blocking(areject)
    answer = blocking(aanswer)

    async def _decide(
        self,
        approved: bool,
        run: str | RunRecord,
        stage: str | None,
        digest: str | None,
        by: str,
        note: str,
        use: str | None = None,
    ) -> RunRecord:
        return await self._engine().decide(
            self._id_of(run),
            approved=approved,
            by=by,
            stage=stage,
            digest=digest,
            note=note,
            use=use,
            **self._ways_on(),
        )

    def _ways_on(self) -> dict[str, Any]:
        """Inside a stage no run is carried on, since it would be cut off when the attempt ends."""
        from headway.execution.child_runs import enclosing_stages

        return {"program": self.program, "carry_on": None if enclosing_stages() else self._carry_on}

    async def _carry_on(self, run: Run) -> None:
        from headway.engines.background_thread import background_thread

        # The program is prepared on this thread, whose stack shows which values the caller has set.
        program = self._engine().prepare(self.program)
        await background_thread(self._store()).call(lambda runs: runs.carry_on(run.run_id, program))
