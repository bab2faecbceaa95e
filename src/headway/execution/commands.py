"""Runs one of a stage's commands, and works out what its exit means."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from headway.authoring.inputs import refuse_unset_variables
from headway.core.artifacts import Artifact
from headway.core.errors import UsageError
from headway.core.events import Ended
from headway.core.nesting import is_used
from headway.core.spec import Command
from headway.core.status import Role
from headway.execution import background, environment, exit_75
from headway.execution.input_folder import InputFolder, folder_of
from headway.execution.keepers.launch import Launch
from headway.execution.keepers.wire import Background
from headway.execution.output import Output
from headway.execution.scope import Scope
from headway.execution.timekeeper import Ending, refusal
from headway.execution.usage import Usage, settle_usage, usage_path
from headway.runtime import stage_variables
from headway.runtime.supervisor import CommandRequest, CommandResult


class CommandRun:
    """`run` raises `Ending` if the attempt is over, and otherwise leaves the judging to its caller."""

    def __init__(self, scope: Scope, output: Output, *, is_agent: bool = False) -> None:
        self.output = output
        self._is_relayed = not is_agent
        """An agent's caller gives it an address of its own."""
        self._scope = scope
        self._input_folder: InputFolder | None = None
        """It is kept here so that it lasts for as long as the command runs."""
        self._usage: Usage | None = None
        self._unfinished: Ending | None = None
        self._own_exit: Callable[[], bool] = lambda: True
        """Tells whether an exit 75 was the command's own word that nothing was done."""

    async def run(self, request: CommandRequest, own: Artifact | None = None) -> CommandResult:
        """`own` is added to `HEADWAY_IN` under the stage's own name."""
        scope, job = self._scope, self._scope.job
        scope.check()
        if is_used(job.program.spec, job.stage):
            try:
                refuse_unset_variables(job.stage.name, request.argv, job.input)
            except UsageError as error:
                raise refusal(str(error), harmless=True) from None
        stage_env = environment.environment_of(job)
        variables = self._item_variable() | stage_variables.input_variables(job.input)
        variables |= await self._path_variables(own) | dict(request.env)

        def whole_environment() -> dict[bytes, bytes]:
            timely = stage_variables.identity_variables(job.context, min(request.ends_at, scope.limit))
            limit = scope.terms(request.ends_at).limit
            timely["HEADWAY_CONTEXT"] = stage_variables.context_variable(job.context, limit)
            return stage_env.variables | stage_variables.encoded(variables | timely)

        def on_stdout(data: bytes) -> None:
            self.output.write(data)
            request.on_stdout(data)

        sent = replace(request, argv=self._noting_own_exit(request.argv, stage_env), on_stdout=on_stdout)
        launch = Launch(sent, whole_environment, stage_env.cwd, scope.write_log, self._judge_background)
        started_at = scope.clock.wall()
        try:
            with scope.gateway_variables(
                Command(tuple(request.argv)) if self._is_relayed else None
            ) as addresses:
                variables |= addresses
                result = await launch.run(scope)
        finally:
            since = started_at if scope.gateway is not None and scope.gateway.is_used else None
            self._usage = usage = settle_usage(variables["HEADWAY_USAGE"], job.store, job.context, since)
            job.context.calls.extend(usage.calls)
            for fault in usage.faults:
                scope.write_log(f"headway: {fault}\n".encode())
        if usage.faults and job.context.is_capped and job.attempt.role is Role.MAIN:
            from headway.execution.spending import stop_spending

            failure = stop_spending(job, usage.faults[0])
            if result.exit_code == 0 and not result.cut_off and self._unfinished is None:
                scope.outcome.acted = True
                raise Ending(Ended.FAILED, failure)
        return result

    def check_exit(self, result: CommandResult) -> None:
        """Raises `Ending` unless the command succeeded."""
        if result.exit_code == 0:
            if self._unfinished is not None:
                raise self._unfinished
            return
        from headway.core.classify import classify_exit

        scope, stdout = self._scope, result.stdout.decode(errors="replace")
        policy = scope.job.stage.retry
        failure = classify_exit(result.exit_code, stdout, result.stderr_tail, policy, now=scope.clock.wall())
        failure = self._usage.amend(failure) if self._usage else failure
        if self._unfinished is not None and background.must_finish(scope.job):
            message = f"{failure.message}\n{self._unfinished}"
            failure = replace(failure, message=message, killed=True, harmless=False, rejected=False)
        elif failure.harmless and not self._own_exit():
            failure = replace(failure, message=f"{failure.message}\n{exit_75.PASSED_ON}", harmless=False)
        raise Ending(Ended.FAILED, failure)

    def _noting_own_exit(self, argv: Sequence[str], stage_env: environment.StageEnvironment) -> Sequence[str]:
        if self._scope.job.stage.effect is None or self._scope.job.attempt.role is not Role.MAIN:
            return argv
        path = self._scope.scratch_path()
        place = exit_75.Place(stage_env.cwd, os.fsdecode(stage_env.variables.get(b"PATH", b"")))
        self._own_exit = lambda: os.path.exists(path) or not exit_75.may_pass_it_on(argv, place)
        return exit_75.noting_own_exit(argv, place, path)

    def _judge_background(self, left: Background, printed_late: bool) -> None:
        if background.must_finish(self._scope.job):
            self._unfinished = background.judge_action(left)
        elif self.output.folder is not None:
            self._unfinished = background.judge_output(left, printed_late, self.output.folder)

    def _item_variable(self) -> dict[str, str]:
        context = self._scope.job.context
        if context.index is None:
            return {}
        item = stage_variables.as_text(context.item)
        if not stage_variables.fits(item, stage_variables.MAX_VARIABLE_BYTES):
            raise refusal(
                f"Item {context.index} is over 100 kB or has a NUL, so HEADWAY_ITEM cannot hold it. "
                "Fan out over names or paths, or use a Python stage.",
                harmless=True,
            )
        return {"HEADWAY_ITEM": item}

    async def _path_variables(self, own: Artifact | None) -> dict[str, str]:
        scope, job = self._scope, self._scope.job
        inputs = job.inputs.all()
        folder = self._input_folder = folder_of(scope, alone=own is not None)
        await folder.fill(scope, inputs if own is None else {**inputs, job.own_name: own}, exactly=True)
        scope.handed |= inputs
        self.output.folder = scope.scratch_folder()
        variables = {
            "HEADWAY_IN": folder.path,
            "HEADWAY_INPUT": folder.input_path,
            "HEADWAY_OUT": self.output.folder,
            "HEADWAY_USAGE": usage_path(job.store, job.run, job.attempt),
        }
        if job.context.feedback is not None:
            variables["HEADWAY_FEEDBACK"] = scope.scratch_path()
            with open(variables["HEADWAY_FEEDBACK"], "wb") as file:
                file.write(job.context.feedback.encode(errors="replace"))
        return variables
