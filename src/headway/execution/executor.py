"""Carries out an engine's attempts. This is the entry point of the package."""

from __future__ import annotations

from pathlib import Path
from sys import intern
from typing import TYPE_CHECKING

from msgspec.structs import replace

from headway.core.errors import ArtifactError, UsageError
from headway.core.events import Outcome
from headway.core.gateway import starts_programs, wants_gateway
from headway.core.nesting import loop_of
from headway.core.program import Program
from headway.core.spec import PREVIOUS
from headway.execution.attempt_calls import gather_calls
from headway.execution.channel.opening import with_channel
from headway.execution.environment import own_variables, runner_environment
from headway.execution.input_folder import discard_left_over
from headway.execution.job import Job
from headway.execution.keepers.pool import shared_pool
from headway.execution.python.routes import with_routes
from headway.execution.roles import ROLES
from headway.execution.scope import AsInWorker, Scope
from headway.execution.step_programs import defines_steps
from headway.execution.timekeeper import Ending, refusal
from headway.runtime.attempt_locals import has_attempt_locals
from headway.store.database import disk_errors
from headway.store.threads import ask_store

if TYPE_CHECKING:
    from headway.store.artifacts import RunArtifacts

MAX_MESSAGE_CHARS = 8000


class AttemptExecutor:
    """With `as_in_worker`, Python stages run in the calling process, on its loop and `active_clock`."""

    def __init__(self, *, as_in_worker: AsInWorker | None = None) -> None:
        self._as_in_worker = as_in_worker

    def prepare(self, program: Program) -> Program:
        if program.routes is not None:
            return program
        in_process = self._as_in_worker is not None
        if not in_process:
            shared_pool().warm_up(program.spec)
        return with_routes(program, in_process=in_process)

    async def execute(self, job: Job) -> Outcome:
        owners, run = job.store.owners, job.run
        scope = Scope(
            job.context.ends_at,
            run.grace,
            job.stop,
            job.on_stopping,
            owners.lease(run),
            owners.hold(run),
            job=job,
            as_in_worker=self._as_in_worker,
        )
        outcome = scope.outcome
        try:
            job.program = self.prepare(job.program)
            if _uses_gateway(scope):
                from headway.execution.gateway import behind_gateway

                async with behind_gateway(scope):
                    await _carry_out(scope)
            else:
                await _carry_out(scope)
        except Ending as ending:
            _note_ending(ending, scope)
        except (ArtifactError, UsageError) as error:
            _note_ending(refusal(str(error), harmless=not outcome.began), scope)
        except OSError as error:
            with disk_errors(Path(error.filename or job.store.home)):
                raise
        else:
            outcome.acted, outcome.termination_lag = False, None
        finally:
            scope.close()
        if job.context.calls or has_attempt_locals(job.context):
            outcome.calls = await ask_store(
                job.store, gather_calls, job.store, job.context, job.context.calls
            )
        if (
            PREVIOUS in scope.handed
            and (loop := loop_of(job.program.spec, job.stage))
            and loop.name != job.stage.name
        ):
            del scope.handed[PREVIOUS]  # It is put together from a round's artifacts, and is not one itself.
        if scope.handed and outcome.began:
            # Every stage of a long chain lists the same ones again.
            outcome.inputs = tuple([intern(artifact.fingerprint) for artifact in scope.handed.values()])
        return outcome

    def release(self, artifacts: RunArtifacts) -> None:
        discard_left_over(artifacts)


def _uses_gateway(scope: Scope) -> bool:
    job, stage = scope.job, scope.job.stage
    has_steps = defines_steps(stage, job.program.spec.folder, job.run.run_id)
    is_wanted = wants_gateway(stage, is_capped=job.context.is_capped, defines_steps=has_steps)
    return is_wanted and starts_programs(stage) and not scope.in_process


async def _carry_out(scope: Scope) -> None:
    job = scope.job
    if job.stage.isolation == "task" and job.stage.effect is not None and not scope.in_process:
        from headway.execution.python.task_effects import confirming_its_end  # It imports psutil.

        async with confirming_its_end(scope):
            await with_channel(scope, ROLES[job.attempt.role])
    else:
        await with_channel(scope, ROLES[job.attempt.role])


def _note_ending(ending: Ending, scope: Scope) -> None:
    """Records how the attempt ended, with its failure's message masked and shortened."""
    outcome = scope.outcome
    outcome.ended = ending.ended
    if (failure := ending.failure) is not None:
        from headway.runtime.masking import mask

        variables = own_variables(scope.job.stage, runner_environment(scope.job))
        message = mask(failure.message, variables).encode(errors="replace").decode()
        if len(message) > MAX_MESSAGE_CHARS:
            message = f"{message[: MAX_MESSAGE_CHARS // 2]}\n…\n{message[-MAX_MESSAGE_CHARS // 2 :]}"
        outcome.failure = replace(failure, message=message, harmless=failure.harmless and not outcome.acted)
