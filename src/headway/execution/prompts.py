"""A prompt stage: the model chain runs as a task of the runner, and its agents under keepers."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Awaitable, Callable
from functools import partial

from headway.core.errors import PermanentError, StoreError
from headway.core.events import Ended
from headway.execution.commands import CommandRun
from headway.execution.environment import environment_of, runner_environment
from headway.execution.keepers.watch import NotStarted
from headway.execution.keepers.wire import CONFIRM_SECONDS
from headway.execution.output import Output
from headway.execution.prompt_request import request_for
from headway.execution.python.function import Purpose, failure_from
from headway.execution.python.tasks import run_task
from headway.execution.scope import Scope
from headway.execution.timekeeper import Ending, refusal
from headway.models.callers import CallContext
from headway.models.chain_replay import kept_answer
from headway.models.failure_memory import FailureMemory
from headway.models.prompt_chain import ask_chain
from headway.models.script_caller import ANY_MODEL
from headway.models.scripted import active_replies
from headway.policies.stage import off_the_loop
from headway.runtime.json_in_text import extract_json
from headway.runtime.supervisor import CommandRequest, CommandResult


class _Interrupted(BaseException):
    """Carries the attempt's ending through the chain, which takes any `Exception` for an entry's failure."""

    def __init__(self, ending: Ending) -> None:
        self.ending = ending


class PromptRun:
    """Runs the chain, and acts as its `Supervisor`."""

    def __init__(self, scope: Scope, output: Output, reset: Callable[[float], Awaitable[None]]) -> None:
        self._scope = scope
        self._output = output
        self._reset = reset

    async def answer(self) -> None:
        scope, job = self._scope, self._scope.job
        has_processes = job.stage.reset is not None or any(entry.agent for entry in job.stage.models)
        patience = job.run.grace + (2 * CONFIRM_SECONDS if has_processes else 0)
        try:
            text = await run_task(scope, self._ask, patience=patience, echo=scope.in_process)
        except _Interrupted as interrupted:
            raise interrupted.ending from None
        except (Ending, StoreError):
            raise
        except Exception as error:
            raise Ending(Ended.FAILED, failure_from(error, Purpose.STAGE, job.stage.retry).failure) from None
        self._output.write(text.encode(errors="replace"))

    async def _ask(self) -> str:
        """Makes one pass over the chain. The coordinator does the retrying."""
        job = self._scope.job
        stage, context = job.stage, job.context
        entries = stage.models or ((ANY_MODEL,) if active_replies.get() else ())
        if not entries:
            raise PermanentError("A prompt needs a chain to ask. Add models to the stage or to the pipeline.")
        stage_ends_at = job.attempt.started_at + job.attempt.remaining_stage
        call_context = CallContext(
            store=job.store,
            stage_context=context,
            environment=ChainMap(environment_of(job).own, runner_environment(job).variables),
            supervisor=self,
            policy=stage.retry,
            is_cut_off=lambda: not job.stop.requested,
            time_for_retries=lambda: stage_ends_at - self._scope.clock.wall(),
            may_repeat=stage.effect is None or stage.effect.idempotent,
            starts_late=stage.fan_out is not None and (context.index or 0) >= stage.fan_out.concurrency,
        )
        memory = FailureMemory(job.store, context, across_attempts=True)
        request = await request_for(self._scope)
        kept = await off_the_loop(job.store, partial(kept_answer, entries, request, call_context))
        reply = kept[0] if kept else await ask_chain(entries, request, call_context, memory, [])
        is_json = stage.gate.json or stage.gate.schema is not None
        return extract_json(reply) if is_json else reply

    async def run(self, request: CommandRequest) -> CommandResult:
        command = CommandRun(self._scope, Output(self._scope), is_agent=True)
        try:
            return await command.run(request)
        except NotStarted as failed:
            raise failed.error from None
        except Ending as ending:
            raise _Interrupted(ending) from None
        finally:
            self._output.folder = command.output.folder

    async def reset(self) -> None:
        self._output.folder = None  # What an agent that failed left there is not the next entry's work.
        try:
            await self._reset(self._scope.clock.steady() + self._scope.job.stage.recovery_budget)
        except Ending as ending:
            if self._scope.cut or ending.ended is Ended.LOST:
                raise _Interrupted(ending) from None
            reason = ending.failure.message if ending.failure else "it ran past its recovery_budget"
            raise _Interrupted(refusal(f"Its reset failed, so nothing more was tried: {reason}")) from None

    def warn(self, warning: str) -> None:
        self._scope.outcome.warning = warning

    def progress(self) -> None:
        self._scope.note_progress()
