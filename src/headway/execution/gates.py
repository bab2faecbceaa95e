"""The gate: what an output must pass to become a validated artifact."""

from __future__ import annotations

import io

import msgspec

from headway.core.artifacts import Artifact
from headway.core.events import Ended
from headway.core.spec import Call, Command, Gate
from headway.execution.commands import CommandRun
from headway.execution.content import check_content, complaint_about
from headway.execution.input_folder import scratch_copy
from headway.execution.output import Output
from headway.execution.python.calls import PythonCall
from headway.execution.python.function import SUBJECT, Function, Purpose, complaint, hints_of
from headway.execution.python.routes import Route
from headway.execution.python.values import Value
from headway.execution.scope import Scope
from headway.execution.timekeeper import Ending
from headway.runtime.supervisor import CommandRequest
from headway.store.artifacts import INLINE_BYTES

_IN_WORKER = Route(Call(f"{check_content.__module__}:{check_content.__name__}"))
_IN_PROCESS = Route(_IN_WORKER.call)
_IN_PROCESS.local = Function(check_content, hints_of(check_content))


async def pass_gate(scope: Scope, artifact: Artifact) -> Artifact:
    """Raises `Ending`, with the reason, if the output does not pass."""
    stage = scope.job.stage
    gate = stage.gate
    is_json = gate.json or gate.schema is not None
    if is_json or gate.min_chars or gate.contains:
        await _check_content(scope, gate, artifact)
    if is_json and artifact.format != "json":
        artifact = msgspec.structs.replace(artifact, format="json", types=None)
    if isinstance(gate.check, Command):
        await _ask_command(scope, gate.check, artifact)
    elif gate.check is not None:
        call = PythonCall(scope, scope.job.program.routes.of(stage, gate.check), Purpose.GATE, Output(scope))
        await call.give(SUBJECT, artifact, as_file=True)
        await call.run()
    return artifact


async def _check_content(scope: Scope, gate: Gate, artifact: Artifact) -> None:
    # A schema's patterns can take exponential time, and only a worker can be stopped in the middle of one.
    if gate.schema is None and artifact.body.size <= INLINE_BYTES:
        if found := complaint_about(io.BytesIO(scope.job.artifacts.read(artifact.body)), gate):
            raise Ending(Ended.FAILED, complaint(found))
        return
    call = PythonCall(scope, _IN_PROCESS if scope.in_process else _IN_WORKER, Purpose.GATE, Output(scope))
    await call.give("output", Artifact(artifact.body))
    call.values["gate"] = Value(msgspec.json.encode(msgspec.structs.replace(gate, check=None)))
    await call.run()


async def _ask_command(scope: Scope, command: Command, artifact: Artifact) -> None:
    check = CommandRun(scope, Output(scope))
    env = {"HEADWAY_ARTIFACT": await scratch_copy(scope, artifact)}
    result = await check.run(CommandRequest(command.argv, env))
    if result.exit_code < 0:
        check.check_exit(result)
    if result.exit_code != 0:
        parts = [result.stdout.decode(errors="replace").strip(), result.stderr_tail.strip()]
        reason = "\n".join(filter(None, parts))
        message = reason or f"The gate exited with {result.exit_code}, and gave no reason."
        raise Ending(Ended.FAILED, complaint(message))
