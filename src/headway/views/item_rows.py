"""Reads a fan-out's items from a stored run: their values, and what became of each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import msgspec

from headway.core import explain
from headway.core.errors import ArtifactError, UsageError
from headway.core.graph import Graph, Kind
from headway.core.losses import failure_kind
from headway.core.paths import address, enclosing, is_index, path_of
from headway.core.state import Unit
from headway.runtime.masking import mask_json
from headway.store.scopes import Scopes
from headway.views.hidden_secrets import secrets_to_hide
from headway.views.phrasing import listed

if TYPE_CHECKING:
    from headway.views.records import RunRecord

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


def item_rows(run: RunRecord, name: str) -> Iterator[dict[str, Any]]:
    """List a fan-out's items, or a stage inside it for each. Raise `UsageError` at once if there are none."""
    graph, path, inner = Graph(run.spec), name, list[str]()
    if address(name).stage in run.spec.by_name and not graph.can_have(name):
        # The name leaves out an item's number, so the rows are those of the fan-out that lacks it.
        path = next(each for each in enclosing(name) if graph.can_have(each))
        inner = name.removeprefix(f"{path}/").split("/")
    stage = run.stage(path)
    if inner and (stage.kind is not Kind.FAN_OUT or not _is_one_unit(graph, path_of(path, 0), inner)):
        raise UsageError(explain.no_such_path(name, run.spec))
    if stage.kind is not Kind.FAN_OUT:
        others = [each.name for each in run.spec.members() if each.fan_out]
        advice = f" These have: {listed(others)}." if others else ""
        raise UsageError(f'Stage "{stage.path}" has no for_each, so it has no rows.{advice}')
    if stage.row.fan_out.count is None:
        raise UsageError(f'Stage "{stage.path}" has no items yet: it is {stage.status}.')
    values = ItemValues(run)
    return (
        _row(run, _unit_in(run, graph, path_of(path, index), inner), index, values.masked(path, index))
        for index in values.order(path)
    )


def _is_one_unit(graph: Graph, path: str, inner: list[str]) -> bool:
    for part in inner:
        if graph.kind(path) is Kind.LOOP and not is_index(part):
            path = path_of(path, 1)
        if not graph.can_have(path := f"{path}/{part}"):
            return False
    return True


def _unit_in(run: RunRecord, graph: Graph, path: str, inner: list[str]) -> Unit:
    """Go down from an item, through each loop's last round. A group that never began answers for its own."""
    for part in inner:
        holder = run.state.get(path)
        if graph.kind(path) is Kind.LOOP and not is_index(part):
            rounds = run.stage(path).rounds
            path = rounds[-1].path if rounds else path_of(path, 1)
        path = f"{path}/{part}"
        if holder and holder.finished_at is not None and not holder.was_validated and not run.state.get(path):
            return holder
    return run.state.get(path) or Unit(path)


def _row(run: RunRecord, unit: Unit, index: int, item: Any) -> dict[str, Any]:
    output, failure = run.read_output(unit), None if unit.is_complete else unit.failure
    row = {
        "index": index,
        "status": unit.status.value,
        "item": item,
        "output": output,
        "kind": None if unit.is_complete else failure_kind(unit),
        "error": failure and failure.message,
    }
    return row | {"output": None, "output_hex": output.hex()} if isinstance(output, bytes) else row
