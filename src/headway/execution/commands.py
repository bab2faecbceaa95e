"""Running one command under a keeper."""

from __future__ import annotations

import errno
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from headway.core.events import Ended
from headway.core.state import Artifact
from headway.execution import environment
from headway.execution.input_folder import folder_of
from headway.execution.keepers import wire
from headway.execution.keepers.pool import COMMANDS
from headway.execution.keepers.watch import NotStarted, Watch, borrow
from headway.execution.keepers.wire import Cause, Report
from headway.execution.output import TAIL_BYTES, Output
from headway.execution.scope import Ending, Scope, refusal
from headway.execution.usage import Usage


class CommandRun:
    """`run` raises `Ending` if the attempt is over, and otherwise leaves the judging to its caller."""

    def __init__(self, scope: Scope, output: Output) -> None:
        self.output = output
        self.exit_code = 0
        self.cut_off = False
        """It was stopped at its own `ends_at`."""
        self._scope = scope
        self._stderr_tail = b""
        self._usage: Usage | None = None

    @property
    def stderr_tail(self) -> str:
        return self._stderr_tail.decode(errors="replace")

    async def run(
        self,
        argv: Sequence[str],
        *,
        own: Artifact | None = None,
        env: Mapping[str, str] | None = None,
        stdin: bytes = b"",
        ends_at: float | None = None,
    ) -> None:
        """`own` is added to `HEADWAY_IN` under the stage's own name."""
        scope, job = self._scope, self._scope.job
        scope.check()
        setting = environment.setting_of(job.program.spec.folder, job.stage)
        variables = await self._variables(own) | dict(env or {})
        with await borrow(scope, COMMANDS, ends_at) as watch, ExitStack() as pipes:
            limit = min(ends_at or job.context.ends_at, job.context.ends_at)
            variables |= environment.identity_variables(job.context, limit)
            variables["HEADWAY_CONTEXT"] = environment.context_variable(job.context, watch.terms.limit)
            variables[wire.MARKER] = watch.keeper.marker
            words = [os.fsencode(word) for word in argv]
            whole_env = setting.variables | environment.encoded(variables)
            if not words or not words[0] or b"\0" in b"".join([*words, *whole_env.values()]):
                raise NotStarted(
                    OSError(errno.EINVAL, "it is empty, or it or a variable holds a NUL", "The command")
                )
            self._send(watch, pipes, (words, whole_env, os.fsencode(setting.cwd)), stdin)
            began = scope.outcome.began
            if watch.keeper.pid is None:
                watch.on_hello = watch.note_start
            else:
                watch.note_start()
            try:
                await watch.wait()
            finally:
                self._count_usage(variables["HEADWAY_USAGE"])
            report = watch.report
            assert report is not None
            watch.keeper.cpu_seconds = report.cpu_seconds
            watch.keeper.reusable = report.confirmed and report.cause != Cause.KEEPER_DIED
        if report.cause == Cause.UNSPAWNED:
            scope.outcome.began = began
        self._conclude(report, setting.cwd)

    def check_exit(self) -> None:
        """Raises `Ending` unless the command succeeded."""
        if self.exit_code == 0:
            return
        from headway.core.classify import classify_exit

        job = self._scope.job
        stdout = self.output.tail().decode(errors="replace")
        now = self._scope.clock.wall()
        failure = classify_exit(self.exit_code, stdout, self.stderr_tail, job.stage.retry, now=now)
        raise Ending(Ended.FAILED, self._usage.amend(failure) if self._usage else failure)

    async def _variables(self, own: Artifact | None) -> dict[str, str]:
        scope, job = self._scope, self._scope.job
        inputs = job.inputs.all() if own is None else {**job.inputs.all(), job.stage.name: own}
        folder = folder_of(scope, alone=own is not None)
        await folder.fill(job, inputs, exactly=True)
        scope.handed |= job.inputs.all() if own else inputs
        self.output.folder = scope.scratch_path()
        os.mkdir(self.output.folder, 0o700)
        variables = environment.input_variables(job.input) | {
            "HEADWAY_IN": folder.path,
            "HEADWAY_INPUT": folder.input_path,
            "HEADWAY_OUT": self.output.folder,
            "HEADWAY_USAGE": scope.scratch_path(),
        }
        if job.context.feedback is not None:
            variables["HEADWAY_FEEDBACK"] = scope.scratch_file(job.context.feedback.encode(errors="replace"))
        if job.context.index is not None:
            item = variables["HEADWAY_ITEM"] = environment.as_text(job.context.item)
            if not environment.fits(item, environment.MAX_ITEM_BYTES):
                raise refusal(
                    f"Item {job.context.index} is over 100 kB or has a NUL, so HEADWAY_ITEM cannot hold it. "
                    "Fan out over names or paths, or use a Python stage.",
                    harmless=True,
                )
        return variables

    def _send(self, watch: Watch, pipes: ExitStack, command: tuple[object, ...], stdin: bytes) -> None:
        """Pipes are never used twice: one that a stray process kept could write into another artifact."""
        given = []
        try:
            for sink in (self.output.write, self._write_stderr):
                ours, theirs = os.pipe()
                given.append(theirs)
                pipes.callback(os.close, ours)
                os.set_blocking(ours, False)
                watch.read(ours, sink)
            if stdin:
                given.append(os.open(self._scope.scratch_file(stdin), os.O_RDONLY))
            wire.send(watch.keeper.control, ("command", tuple(watch.terms), *command), given)
        finally:
            for descriptor in given:
                os.close(descriptor)

    def _write_stderr(self, data: bytes) -> None:
        self._stderr_tail = (self._stderr_tail + data)[-TAIL_BYTES:]
        self._scope.write_log(data)

    def _count_usage(self, path: str) -> None:
        self._usage = Usage(path)
        self._scope.job.context.calls.extend(self._usage.calls)
        for fault in self._usage.faults[:10]:
            self._scope.write_log(f"headway: {fault}\n".encode())

    def _conclude(self, report: Report, cwd: str) -> None:
        if ending := self._scope.ending_for(report):
            raise ending
        self.exit_code = report.status
        too_late = report.cause == Cause.UNSPAWNED and report.status == errno.ETIMEDOUT
        self.cut_off = report.cause == Cause.LIMIT or too_late
        if report.cause == Cause.UNSPAWNED and not too_late:
            raise NotStarted(_spawn_error(report, cwd))


def _spawn_error(report: Report, cwd: str) -> OSError:
    reason = os.strerror(report.status)
    if report.culprit == cwd:
        return OSError(report.status, f'its folder {cwd} cannot be entered ({reason}). Check "cwd"')
    advice = {
        errno.ENOENT: ". Install it, or give its path",
        errno.EACCES: ". Make it executable with chmod +x",
        errno.ENOEXEC: ". Start it with a #! line",
    }
    culprit = f'"{report.culprit}"' if report.culprit else None
    return OSError(report.status, reason + advice.get(report.status, ""), culprit)
