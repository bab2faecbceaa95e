"""Records of the model calls and steps in a unit's log, with their secrets masked."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import msgspec

from headway.core.log import Entry, EntryKind
from headway.core.state import Attempt, Unit
from headway.runtime.event_streams import assembled
from headway.runtime.masking import mask_json
from headway.store.log.contents import ContentReader
from headway.views.effect_steps import shown
from headway.views.hidden_secrets import secrets_at
from headway.views.record_json import of_instant

if TYPE_CHECKING:
    from headway.views.records import RunRecord

_LARGEST_IN_JSON = 64 * 1024
_TIMES = ("started_at", "finished_at")


class StepRecord:
    """A step or a model call. Its content is read from the store each time that it is asked for."""

    def __init__(self, entry: Entry, reader: ContentReader) -> None:
        self.row = entry
        self._reader = reader
        self.kind = entry.kind
        self.name = entry.name
        self.path: str | None = None
        """An effect step is a unit of its run, and commands take this path for it."""
        self.status: str = entry.status
        self.replayed = entry.replayed
        self.started_at = datetime.fromtimestamp(entry.started_at, UTC)
        self.finished_at = datetime.fromtimestamp(entry.finished_at, UTC)
        self.cost_usd = 0.0 if entry.replayed and entry.kind == "call" else entry.cost_usd
        self.failure_kind = entry.failure.kind if entry.failure else None
        self.error = (entry.failure.message or None) if entry.failure else None

    @property
    def arguments(self) -> Any:
        """A step's arguments by name, or a call's request."""
        return _parsed(self._reader.read(self.row.number).input)

    @property
    def output(self) -> Any:
        """A step's result, or a call's reply. A streamed reply is assembled."""
        output = self._reader.read(self.row.number).output
        if self.kind == "call":
            return mask_json(assembled(output)) if output and self.row.streamed else _parsed(output)
        if output is None or self.status == "FAILED":
            return None
        is_json = (self.row.types or "").startswith("json")
        result = _parsed(output) if is_json else mask_json(output.decode(errors="replace"))
        return secrets_at(output, self.row.secrets_at).mask_json(result)

    def to_dict(self) -> dict[str, Any]:
        """Return what `headway show --json` prints. It omits large content, and that of model calls."""
        is_omitted = self.kind == "call" or self._size > _LARGEST_IN_JSON
        return {
            "kind": self.kind,
            "name": self.name,
            "path": self.path,
            **self._outcome(),
            "arguments": None if is_omitted else self.arguments,
            "output": None if is_omitted else self.output,
            "content_omitted": is_omitted,
        }

    def to_transcript(self, attempt: Attempt) -> dict[str, Any]:
        """Return what `headway calls --json` prints."""
        entry = self.row
        return {
            "stage": attempt.stage,
            "item": attempt.index,
            "path": attempt.path,
            "role": attempt.role,
            "attempt_number": attempt.number,
            "model": self.name,
            **self._outcome(),
            "input_tokens": entry.input_tokens,
            "output_tokens": entry.output_tokens,
            "hedged": entry.hedged,
            "streamed": entry.streamed,
            "http_status": entry.http_status,
            "request": self.arguments,
            "reply": self.output,
        }

    @property
    def _size(self) -> int:
        return sum(self.row.sizes or ())

    def _outcome(self) -> dict[str, Any]:
        names = ("status", "failure_kind", "error", "replayed", "cost_usd")
        times = {name: of_instant(getattr(self, name)) for name in _TIMES}
        return {**{name: getattr(self, name) for name in names}, **times}

    def __repr__(self) -> str:
        return f"<{self.kind.capitalize()} {self.name} {self.status}{' replayed' * self.replayed}>"


class UnitStepRecord(StepRecord):
    """An effect or a wait. Its entry only marks where it was called, and its unit has the outcome."""

    def __init__(self, entry: Entry, reader: ContentReader, run: RunRecord, unit: Unit) -> None:
        super().__init__(entry, reader)
        self._run, self._unit = run, unit
        self.path, self.status = unit.path, unit.status
        if unit.failure is not None:
            self.failure_kind, self.error = unit.failure.kind, unit.failure.message
        if unit.finished_at is not None and not entry.replayed:
            self.finished_at = datetime.fromtimestamp(unit.finished_at, UTC)

    @property
    def output(self) -> Any:
        return shown(self._run, self._unit.artifact if self._unit.was_validated else None)

    @property
    def _size(self) -> int:
        return super()._size + (self._unit.artifact.size if self._unit.artifact else 0)


def steps_of(run: RunRecord, attempt: Attempt, kind: EntryKind | None = None) -> Iterator[StepRecord]:
    """Yield what one attempt logged, in order."""
    number = run.state.run.number
    reader = ContentReader(run.artifacts.db, number, attempt.path)
    steps = () if kind == "call" else run.state.inner.get(attempt.path, {}).values()
    units, marked = {step.step.identity: step for step in steps}, set()
    for entry in run.log.entries(number, attempt.path, role=attempt.role, attempt=attempt.number, kind=kind):
        if entry.kind in ("effect", "wait") and (unit := units.get(entry.identity or "")) is not None:
            marked.add((entry.name, entry.started_at))
            yield UnitStepRecord(entry, reader, run, run.state.unit(unit.step.same_as or unit.path))
        elif (entry.was_sent or entry.replayed) and (entry.name, entry.started_at) not in marked:
            yield StepRecord(entry, reader)


def calls_of(run: RunRecord, attempts: Iterable[Attempt]) -> Iterator[tuple[Attempt, StepRecord]]:
    logged = run.logged_paths()
    for attempt in attempts:
        if attempt.path in logged:
            yield from ((attempt, call) for call in steps_of(run, attempt, "call"))


def _parsed(content: bytes | None) -> Any:
    if not content:
        return None
    try:
        return mask_json(msgspec.json.decode(content))
    except (ValueError, msgspec.DecodeError, RecursionError):
        return mask_json(content.decode(errors="replace"))
