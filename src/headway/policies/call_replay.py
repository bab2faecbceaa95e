"""Identifies one request to a model, and finds what came of it in an earlier attempt."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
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
        self.has_outcome = False
        """A reply or an error has been logged under its identity, or replayed."""
        self._count = self._next_count()
        while self.identity in self._replay.inside_steps:
            self._count = self._next_count()

    @property
    def identity(self) -> str:
        return f"{self._content}.{self._count}"

    @property
    def has_twin(self) -> bool:
        """Says whether the attempt has made the same request more than once."""
        return max(self._count, self._replay.times_counted(self._content)) > 1

    def find(self) -> tuple[Entry, bytes] | None:
        """Returns the kept entry with its reply. Call `note` if it is then used."""
        if (logged := self._replay.find(self.identity)) is None:
            return None
        try:
            return logged.entry, fill_in(logged.output or b"", logged.entry.output_secrets)
        except SecretUnavailable:
            return None

    def note(self, entry: Entry) -> None:
        self.has_outcome = True
        self._replay.note(entry)
        self._replay.log.flush()

    def keep_error(
        self, model: str, error: BaseException | None, failure: Failure, transcript: Transcript
    ) -> None:
        """Logs the error that the program is given, so that a replay takes the path that it then took."""
        if failure.kind is not FailureKind.SPEND:  # The cap may be raised before the next attempt.
            now = active_clock.get().wall()
            call = CallRecord(model, status="FAILED", started_at=self._started_at, finished_at=now)
            transcript.failure, transcript.replay = failure, self
            transcript.raised = type(error).__name__ if error else None
            log_call(self._stage, call, transcript, is_outcome=True)

    def give_up(self) -> None:
        """Frees its place for the program's next try of this request, which a replay will then give first."""
        self._replay.uncount(self._content, self._count)
        self._update_shared_count(lambda count: count - (count == self._count))

    def _next_count(self) -> int:
        own = self._replay.count(self._content)
        return self._update_shared_count(lambda count: count + 1) or own

    def _update_shared_count(self, change: Callable[[int], int]) -> int | None:
        """A command's processes, and those that a function forks, count their requests in the store."""
        if WholeProcess.pid == os.getpid() or not (WholeProcess.pid or SCRIPT_STAGE):
            return None
        stage = self._stage
        return self._replay.store.shared.update(
            _COUNTS,
            f"{stage.run_id} {stage.path} {stage.attempt} {self._content}",
            int,
            lambda count: (changed := change(count or 0), changed),
            expires_at=active_clock.get().wall() + stage.remaining + 60,
        )
