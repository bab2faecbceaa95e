"""Adds the requests that policies and models make to their attempt's record."""

from __future__ import annotations

import os
from contextvars import ContextVar
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from headway.core.errors import CircuitOpenError
from headway.core.failures import FailureKind
from headway.core.state import CallRecord
from headway.policies.classify import classify
from headway.policies.stage import SCRIPT_STAGE, current_stage

if TYPE_CHECKING:
    from headway.policies.transcripts import Transcript


class RecordedTry:
    """Records one call of a tool, unless a nearer layer has recorded the requests that it made."""

    def __init__(self, tool: str, *, repeat: bool) -> None:
        self.recorded = False
        self._tool = tool
        self._repeat = repeat

    def __enter__(self) -> RecordedTry:
        self._token = _enclosing_try.set(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        _enclosing_try.reset(self._token)
        if self.recorded:
            claim_recording()
        elif error is None:
            record_call(CallRecord(tool=self._tool, repeat=self._repeat))
        elif not isinstance(error, CircuitOpenError):
            failure = classify(error)
            failed = CallRecord(
                tool=self._tool, status="FAILED", failure_kind=failure.kind, repeat=self._repeat
            )
            record_call(failed)
            if failure.calls > 1:
                record_call(replace(failed, count=failure.calls - 1, repeat=True))


_enclosing_try: ContextVar[RecordedTry | None] = ContextVar("headway_try", default=None)


def claim_recording() -> None:
    """Stops the enclosing `retry` from recording its try as a call, since the caller records its own."""
    if (this_try := _enclosing_try.get()) is not None:
        this_try.recorded = True


def record_call(call: CallRecord, transcript: Transcript | None = None) -> None:
    """Adds a request to the attempt's record. Outside a stage it does nothing.

    A model's call is committed to the attempt's log at once, which may mean waiting on the network.
    """
    stage = current_stage()
    if stage is None:
        return
    claim_recording()
    if call.model is not None:
        from headway.policies.transcripts import log_call

        log_call(stage, call, transcript)
    elif stage is SCRIPT_STAGE:
        fields = msgspec.to_builtins(call)
        _write_usage({"calls": fields.pop("count", 1), **fields})
    else:
        stage.calls.append(call)


def _write_usage(report: dict[str, object]) -> None:
    """Appends a line to a command's usage file, from which the runner learns of its calls."""
    if path := os.environ.get("HEADWAY_USAGE"):
        with open(path, "ab") as usage:
            usage.write(msgspec.json.encode(report) + b"\n")


def announce_call(model: str, started_at: float, *, repeat: bool) -> None:
    """Tells the runner of a request about to be made, in case this process is stopped before it ends.

    This is also how the runner learns that the attempt has a log to read.
    """
    stage = current_stage()
    if stage is None:
        return
    call = CallRecord(
        model=model, status="FAILED", failure_kind=FailureKind.TIMEOUT, repeat=repeat, started_at=started_at
    )
    if stage is SCRIPT_STAGE:
        _write_usage(msgspec.to_builtins(call))
    elif announce := getattr(stage.calls, "announce", None):
        announce(call)
