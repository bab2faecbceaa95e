"""What an attempt does in each of its roles. Each fills in the attempt's outcome, or raises `Ending`."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from math import inf
from typing import Any

import msgspec

from headway.core.artifacts import Artifact
from headway.core.errors import ArtifactError, PermanentError, UsageError
from headway.core.events import Ended
from headway.core.spec import Call, Command, Gate, Group, Prompt, Wait
from headway.core.status import Role
from headway.execution.child_runs import note_effect
from headway.execution.commands import CommandRun
from headway.execution.environment import runner_environment
from headway.execution.gates import pass_gate
from headway.execution.job import Job
from headway.execution.output import Output, off_loop
from headway.execution.python.calls import PythonCall
from headway.execution.python.function import SUBJECT, Purpose, failure_from
from headway.execution.python.values import Format
from headway.execution.scope import Scope
from headway.execution.stage_secrets import StageSecrets
from headway.execution.timekeeper import Ending, refusal
from headway.runtime.masking import known_secrets
from headway.runtime.stored_secrets import find_secrets
from headway.runtime.supervisor import CommandRequest
from headway.runtime.typed_json import member_types
from headway.store.artifacts import CHUNK_BYTES
from headway.store.threads import ask_store

_MAX_ANSWER_BYTES = 64 * 2**20
_NO_GATE = Gate()


class _Answer(msgspec.Struct):
    happened: bool
    output: Any = None


async def _main(scope: Scope) -> None:
    stage, outcome = scope.job.stage, scope.outcome
    output = Output(scope)
    scope.idle_timeout = stage.idle_timeout
    try:
        if scope.job.context.is_capped and not isinstance(stage.action, Wait):
            await _refuse_if_spent(scope.job)
        if stage.effect is not None and scope.job.context.parents:
            await _refuse_if_repeated(scope.job)
        if isinstance(stage.action, Prompt):
            from headway.execution.prompts import PromptRun

            await PromptRun(scope, output, partial(_reset, scope)).answer()
        elif isinstance(stage.action, Wait):
            _write_answer(scope, output)
        else:
            assert not isinstance(stage.action, Group)
            await _perform(scope, stage.action, Purpose.STAGE, output)
        scope.idle_timeout, outcome.acted = None, True
        outcome.artifact = await _store(scope, output)
        if stage.gate != _NO_GATE:
            outcome.artifact = await pass_gate(scope, outcome.artifact)
    except (Ending, ArtifactError):
        # The output of an effect that happened is kept exactly, since its `compensate` needs it.
        if outcome.artifact is None or stage.effect is None:
            with suppress(ArtifactError):
                outcome.artifact = await output.store_partial() or outcome.artifact
        raise


def _write_answer(scope: Scope, output: Output) -> None:
    answer = scope.job.own_artifact
    assert answer is not None
    scope.outcome.began, output.format = True, Format(answer.format)
    output.write(scope.job.artifacts.read(answer.body))


async def _refuse_if_spent(job: Job) -> None:
    from headway.execution.spending import reason_not_to_start

    if (reason := await reason_not_to_start(job)) is not None:
        failure = failure_from(PermanentError(reason, kind="spend"), Purpose.STAGE, None).failure
        raise Ending(Ended.FAILED, failure)


async def _refuse_if_repeated(job: Job) -> None:
    try:
        await ask_store(job.store, partial(note_effect, job.context, job.run.key))
    except UsageError as error:
        raise refusal(str(error), harmless=True) from None


async def _store(scope: Scope, output: Output) -> Artifact:
    artifact = await output.store()
    secrets = known_secrets(runner_environment(scope.job).raw)
    found = await off_loop(find_secrets, output.chunks(), secrets, is_long=output.size > CHUNK_BYTES)
    return msgspec.structs.replace(artifact, secrets_at=found) if found else artifact


async def _verify(scope: Scope) -> None:
    stage, outcome = scope.job.stage, scope.outcome
    outcome.artifact, output = scope.job.own_artifact, Output(scope)
    if isinstance(stage.action, Call):
        call = _python_call(scope, stage.action, Purpose.VERIFY, output)
        await call.give(SUBJECT, outcome.artifact)
        await call.run()
    if isinstance(stage.action, Call) or outcome.artifact is None:
        outcome.artifact = await _store(scope, output)
    outcome.artifact = await pass_gate(scope, outcome.artifact)


async def _reset(scope: Scope, ends_at: float = inf) -> None:
    if (reset := scope.job.stage.reset) is not None:
        await _perform(scope, reset, Purpose.ACT, Output(scope, logged=True), ends_at=ends_at)


async def _compensate(scope: Scope) -> None:
    effect = scope.job.stage.effect
    assert effect is not None and effect.compensate is not None
    await _perform(scope, effect.compensate, Purpose.ACT, Output(scope, logged=True))


async def _reconcile(scope: Scope) -> None:
    effect, output = scope.job.stage.effect, Output(scope)
    assert effect is not None and effect.reconcile is not None
    await _perform(scope, effect.reconcile, Purpose.ANSWER, output)
    answer = _read_answer(output)
    if answer.happened and answer.output is not None:
        given = Output(scope)
        types = member_types(output.format.types, "output")
        is_text = isinstance(answer.output, str) and types is None
        given.format = Format("text" if is_text else "json", types)
        given.write(answer.output.encode() if is_text else msgspec.json.encode(answer.output))
        scope.outcome.artifact = await _store(scope, given)
    scope.outcome.happened = answer.happened


def _read_answer(output: Output) -> _Answer:
    try:
        if output.size <= _MAX_ANSWER_BYTES:
            return msgspec.json.decode(output.read(), type=_Answer)
        reason = "it is over 64 MiB"
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        reason = str(error)
    raise refusal(
        f'reconcile gave no answer ({reason}). It must give {{"happened": true, "output": ...}} '
        'or {"happened": false}, and nothing else.'
    )


def _python_call(scope: Scope, action: Call, purpose: Purpose, output: Output) -> PythonCall:
    job = scope.job
    if job.step is None:
        return PythonCall(scope, job.program.routes.of(job.stage, action), purpose, output)
    from headway.execution.steps.recovery import hook_call

    return hook_call(scope, None if purpose is Purpose.VERIFY else action, purpose, output)


async def _perform(
    scope: Scope, action: Command | Call, purpose: Purpose, output: Output, ends_at: float = inf
) -> None:
    """Runs a command or calls a function. A `compensate` is also given the output that it is to undo."""
    job = scope.job
    is_undoing = job.attempt.role is Role.COMPENSATE
    if isinstance(action, Call):
        call = _python_call(scope, action, purpose, output)
        if is_undoing and job.own_name in action.parameters:
            await call.give(job.own_name, job.own_artifact)
        return await call.run(ends_at)
    own = job.own_artifact if is_undoing else None
    command = CommandRun(scope, output)
    try:
        result = await command.run(CommandRequest(action.argv, ends_at=ends_at), own)
    finally:
        if output.size:  # Its output or its error may hold a secret, although it logged nothing.
            StageSecrets(job).now()
    if result.cut_off:
        raise Ending(Ended.TIMED_OUT)
    command.check_exit(result)


ROLES = {
    Role.MAIN: _main,
    Role.VERIFY: _verify,
    Role.RESET: _reset,
    Role.COMPENSATE: _compensate,
    Role.RECONCILE: _reconcile,
}
