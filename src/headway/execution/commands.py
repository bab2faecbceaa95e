"""One of a stage's commands: what it is given, and what its ending means."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from headway.core.events import Ended
from headway.core.state import Artifact
from headway.execution import environment
from headway.execution.input_folder import folder_of
from headway.execution.keepers.launch import Launch, Tail, run_command, teed
from headway.execution.output import Output
from headway.execution.scope import Scope
from headway.execution.supervisor import TAIL_BYTES
from headway.execution.timekeeper import Ending, refusal
from headway.execution.usage import Usage


class CommandRun:
    """`run` raises `Ending` if the attempt is over, and otherwise leaves the judging to its caller."""

    def __init__(self, scope: Scope, output: Output) -> None:
        self.output = output
        self.exit_code = 0
        self.cut_off = False
        """It was stopped at its own `ends_at`."""
        self._scope = scope
        self._stderr = Tail(TAIL_BYTES)
        self._usage: Usage | None = None

    @property
    def stderr_tail(self) -> str:
        return self._stderr.data.decode(errors="replace")

    async def run(
        self,
        argv: Sequence[str],
        *,
        own: Artifact | None = None,
        env: Mapping[str, str] | None = None,
        stdin: bytes = b"",
        ends_at: float | None = None,
        on_stdout: Callable[[bytes], object] | None = None,
    ) -> None:
        """`own` is added to `HEADWAY_IN` under the stage's own name."""
        scope, job = self._scope, self._scope.job
        scope.check()
        setting = environment.setting_of(job.program.spec.folder, job.stage)
        variables = self._item_variable() | environment.input_variables(job.input)
        variables |= await self._path_variables(own) | dict(env or {})
        limit = min(ends_at or scope.limit, scope.limit)

        def whole_environment() -> dict[bytes, bytes]:
            timely = environment.identity_variables(job.context, limit)
            timely["HEADWAY_CONTEXT"] = environment.context_variable(job.context, scope.terms(ends_at).limit)
            return setting.variables | environment.encoded(variables | timely)

        stdout = teed(self.output.write, on_stdout)
        stderr = teed(self._stderr.write, scope.write_log)
        launch = Launch(argv, whole_environment, setting.cwd, stdin, stdout, stderr)
        try:
            self.exit_code, self.cut_off = await run_command(scope, launch, ends_at)
        finally:
            self._count_usage(variables["HEADWAY_USAGE"])

    def check_exit(self) -> None:
        """Raises `Ending` unless the command succeeded."""
        if self.exit_code == 0:
            return
        from headway.core.classify import classify_exit

        scope, stdout = self._scope, self.output.tail().decode(errors="replace")
        policy = scope.job.stage.retry
        failure = classify_exit(self.exit_code, stdout, self.stderr_tail, policy, now=scope.clock.wall())
        raise Ending(Ended.FAILED, self._usage.amend(failure) if self._usage else failure)

    def _item_variable(self) -> dict[str, str]:
        context = self._scope.job.context
        if context.index is None:
            return {}
        item = environment.as_text(context.item)
        if not environment.fits(item, environment.MAX_VARIABLE_BYTES):
            raise refusal(
                f"Item {context.index} is over 100 kB or has a NUL, so HEADWAY_ITEM cannot hold it. "
                "Fan out over names or paths, or use a Python stage.",
                harmless=True,
            )
        return {"HEADWAY_ITEM": item}

    async def _path_variables(self, own: Artifact | None) -> dict[str, str]:
        scope, job = self._scope, self._scope.job
        inputs = job.inputs.all()
        folder = folder_of(scope, alone=own is not None)
        await folder.fill(scope, inputs if own is None else {**inputs, job.stage.name: own}, exactly=True)
        scope.handed |= inputs
        self.output.folder = scope.scratch_folder()
        variables = {
            "HEADWAY_IN": folder.path,
            "HEADWAY_INPUT": folder.input_path,
            "HEADWAY_OUT": self.output.folder,
            "HEADWAY_USAGE": scope.scratch_path(),
        }
        if job.context.feedback is not None:
            variables["HEADWAY_FEEDBACK"] = scope.scratch_path()
            with open(variables["HEADWAY_FEEDBACK"], "wb") as file:
                file.write(job.context.feedback.encode(errors="replace"))
        return variables

    def _count_usage(self, path: str) -> None:
        self._usage = Usage(path)
        job = self._scope.job
        job.context.calls.extend(self._usage.calls)
        if self._usage.unsettled_usd:
            from headway.models.spend import record_reported

            record_reported(job.store, job.context, self._usage.unsettled_usd)
        for fault in self._usage.faults:
            self._scope.write_log(f"headway: {fault}\n".encode())
