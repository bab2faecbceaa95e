"""Reads a fan-out's items from a stored run: their values, and what became of each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import msgspec

from headway.core.errors import ArtifactError, UsageError
from headway.core.graph import Graph, Kind
from headway.core.losses import failure_kind
from headway.core.paths import path_of
from headway.core.state import Unit
from headway.runtime.masking import mask_json
from headway.store.scopes import Scopes
from headway.views.hidden_secrets import secrets_to_hide
from headway.views.phrasing import listed

if TYPE_CHECKING:
    from headway.views.records import RunRecord, StageRecord

_PREVIEW_CHARS = 60


class ItemValues:
    """Reads the values of a run's items, with their secrets masked."""

    def __init__(self, run: RunRecord) -> None:
        self._lists = lists = Scopes(Graph(run.spec), run.state, run.artifacts, lambda: run.state.input).lists
        self._secrets = cache(lambda of: secrets_to_hide(run.state.run, run.artifacts, lists.source_of(of)))

    def order(self, stage: str) -> Sequence[int]:
        return self._lists.of(stage).order

    def masked(self, stage: str, index: int | None) -> Any:
        """Return None if its list can no longer be read, since the record of a loss must stay readable."""
        if index is None:
            return None
        try:
            value = msgspec.json.decode(self._lists.of(stage).items[index])
            return mask_json(self._secrets(stage).mask_json(value))
        except (ArtifactError, IndexError, ValueError, RecursionError):
            return None

    def preview(self, stage: str, index: int) -> str:
        text = msgspec.json.encode(self.masked(stage, index)).decode()
        return text if len(text) <= _PREVIEW_CHARS else f"{text[:_PREVIEW_CHARS]}…"


def item_rows(run: RunRecord, stage: StageRecord) -> Iterator[dict[str, Any]]:
    """Raise `UsageError` at once if the stage has no items to list."""
    if stage.kind is not Kind.FAN_OUT:
        others = [each.name for each in run.spec.members() if each.fan_out]
        advice = f" These have: {listed(others)}." if others else ""
        raise UsageError(f'Stage "{stage.path}" has no for_each, so it has no rows.{advice}')
    if stage.row.fan_out.count is None:
        raise UsageError(f'Stage "{stage.path}" has no items yet: it is {stage.status}.')
    values = ItemValues(run)
    return (_row(run, stage.path, index, values) for index in values.order(stage.path))


def _row(run: RunRecord, stage: str, index: int, values: ItemValues) -> dict[str, Any]:
    unit = run.state.get(path := path_of(stage, index)) or Unit(path)
    output, failure = run.read_output(unit), None if unit.is_complete else unit.failure
    row = {
        "index": index,
        "status": unit.status.value,
        "item": values.masked(stage, index),
        "output": output,
        "kind": None if unit.is_complete else failure_kind(unit),
        "error": failure and failure.message,
    }
    return row | {"output": None, "output_hex": output.hex()} if isinstance(output, bytes) else row
