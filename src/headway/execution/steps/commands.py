"""Runs a command as a step. Its stdout is the result, and its exit status is read as a stage's would be."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from functools import partial
from typing import Any

from msgspec.structs import replace

from headway.core.errors import HeadwayError, LogicalError, PermanentError, Rejected
from headway.core.failures import Failure
from headway.core.log import MAX_CONTENT_BYTES
from headway.core.status import EXIT_CODES, RunStatus
from headway.execution import exit_75
from headway.execution.channel.client import AttemptStopped
from headway.execution.steps.decorator import define_step
from headway.runtime.clock import active_clock
from headway.runtime.context import active_stage
from headway.runtime.stage_variables import context_variable

_STDERR_TAIL_BYTES = 16 * 1024
_NOT_FOUND, _KILLED_BY = 127, 128


class CommandFailed(Exception):
    """`args` are the exit code and stdout. The classifier reads `failure`."""

    failure: Failure


def run_as_step(name: str, argv: list[str], key: str | None, options: Mapping[str, Any]) -> tuple[int, bytes]:
    """Return the exit code and the stdout, whether the command ran or was replayed."""
    step = define_step(_run, name, None if key is None else lambda: key, (), options)
    try:
        return 0, step.run(_run, (argv,), {})
    except CommandFailed as failed:
        return failed.args[0], failed.args[1]
    except Rejected as refusal:
        print(f'step "{name}": {refusal}', file=sys.stderr)
        return EXIT_CODES[RunStatus.REJECTED], b""
    except (AttemptStopped, LogicalError, PermanentError) as error:
        raise HeadwayError(str(error)) from None


def _run(command: list[str]) -> bytes:
    """As for a stage, an effect's exit 75 says that nothing was done only if it is the script's own."""
    if (stage := active_stage.get()) is None or not stage.effect:
        return _execute(command)
    place = exit_75.Place(os.getcwd(), os.environ.get("PATH", ""))
    with tempfile.TemporaryDirectory() as folder:
        try:
            return _execute(list(exit_75.noting_own_exit(command, place, noted := f"{folder}/own-exit")))
        except CommandFailed as failed:
            failure = failed.failure
            if failure.harmless and not os.path.exists(noted) and exit_75.may_pass_it_on(command, place):
                message = f"{failure.message}\n{exit_75.PASSED_ON}"
                failed.failure = replace(failure, message=message, harmless=False)
            raise


def _execute(command: list[str]) -> bytes:
    variables, tail = dict(os.environ), b""
    if (stage := active_stage.get()) is not None:
        variables |= {"HEADWAY_KEY": stage.key, "HEADWAY_CONTEXT": context_variable(stage, stage.ends_at)}
    with tempfile.TemporaryFile() as stdout:
        try:
            process = subprocess.Popen(command, stdout=stdout, stderr=subprocess.PIPE, env=variables)
        except OSError as error:
            print(problem := f"{command[0]}: {error.strerror}.", file=sys.stderr)
            raise _failed(_NOT_FOUND, b"", PermanentError(problem, kind="not_found")) from None
        with process:
            assert process.stderr is not None
            for chunk in iter(partial(os.read, process.stderr.fileno(), 65_536), b""):
                tail = (tail + chunk)[-_STDERR_TAIL_BYTES:]
                sys.stderr.buffer.write(chunk)
                sys.stderr.buffer.flush()
        stdout.seek(0)
        output = stdout.read(-1 if stage is None else MAX_CONTENT_BYTES + 1)
    if process.returncode:
        raise _failed(process.returncode, output, tail)
    return output


def _failed(status: int, stdout: bytes, cause: bytes | Exception) -> CommandFailed:
    from headway.core.classify import classify, classify_exit

    failed = CommandFailed(status if status > 0 else _KILLED_BY - status, stdout)
    if isinstance(cause, Exception):
        failed.failure = classify(cause)
    else:
        texts = (each.decode(errors="replace") for each in (stdout, cause))
        failed.failure = classify_exit(status, next(texts), next(texts), now=active_clock.get().wall())
    return failed
