"""Identifies one request to a model, and finds what came of it in an earlier attempt."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

import msgspec

from headway.core.failures import Failure, FailureKind
from headway.core.log import NOT_SHAPING_FIELDS, Entry
from headway.core.state import CallRecord
from headway.policies.replay import digest_of, replay_of
from headway.policies.stage import SCRIPT_STAGE
from headway.policies.transcripts import Transcript, log_call
from headway.runtime.clock import active_clock
from headway.runtime.context import StageContext, WholeProcess
from headway.runtime.stored_secrets import SecretUnavailable, fill_in

_COUNTS = "call_counts"
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def request_digest(body: Mapping[str, Any]) -> str:
    """Returns a digest of the canonical JSON of the fields that shape the answer."""
    shaping = {name: body[name] for name in body if name not in NOT_SHAPING_FIELDS}
    try:
        canonical = _encode_sorted(shaping)
    except (TypeError, UnicodeEncodeError):
        canonical = json.dumps(shaping, sort_keys=True, default=repr).encode()
    return sha256(canonical).hexdigest()


class CallReplay:
    """Covers one request with all its tries. Making one, and its methods, may wait on the store."""

    def __init__(self, stage: StageContext, address: str, digest: str) -> None:
        """Raises `PermanentError` if the attempt has made too many calls."""
        self._stage, self._replay = stage, replay_of(stage)
        self._content = digest_of(stage.within[-1:], address, digest)
        self._started_at = active_clock.get().wall()
        self.identity = self._next_identity()
        while self.identity in self._replay.inside_steps:
            self.identity = self._next_identity()

    @property
    def has_twin(self) -> bool:
        """Says whether the attempt has made the same request more than once."""
        return not self.identity.endswith(".1") or self._replay.times_counted(self._content) > 1

    def find(self) -> tuple[Entry, bytes] | None:
        """Returns the kept entry with its reply. Call `note` if it is then used."""
        if (logged := self._replay.find(self.identity)) is None:
            return None
        try:
            return logged.entry, fill_in(logged.output or b"", logged.entry.output_secrets)
        except SecretUnavailable:
            return None

    def note(self, entry: Entry) -> None:
        self._replay.note(entry)
        self._replay.log.flush()

    def keep_error(self, model: str, failure: Failure, transcript: Transcript) -> None:
        """Logs the error that the program is given, so that a replay takes the path that it then took."""
        if failure.kind is not FailureKind.SPEND:  # The cap may be raised before the next attempt.
            now = active_clock.get().wall()
            call = CallRecord(model, status="FAILED", started_at=self._started_at, finished_at=now)
            transcript.failure, transcript.replay = failure, self
            log_call(self._stage, call, transcript, is_outcome=True)

    def _next_identity(self) -> str:
        count, stage = self._replay.count(self._content), self._stage
        if WholeProcess.pid != os.getpid() and (WholeProcess.pid or SCRIPT_STAGE is not None):
            # A command's processes, and those that a function forks, must count together.
            count = self._replay.store.shared.update(
                _COUNTS,
                f"{stage.run_id} {stage.path} {stage.attempt} {self._content}",
                int,
                lambda before: ((before or 0) + 1,) * 2,
                expires_at=self._started_at + stage.remaining + 60,
            )
        return f"{self._content}.{count}"
