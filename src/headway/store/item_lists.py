"""The lists that a run's fan-outs work through, read from its input and artifacts."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import count
from typing import NamedTuple

import msgspec
from msgspec import Raw
from msgspec.json import decode, encode

from headway.core.errors import ArtifactError
from headway.core.spec import INPUT, MAX_ITEMS, FanOut, PipelineSpec
from headway.core.state import Artifact, Blob, RunState
from headway.core.suggestions import did_you_mean
from headway.store.artifacts import RunArtifacts
from headway.store.stored_rows import StoredRows


class ItemList(NamedTuple):
    items: Sequence[Raw]
    """These are the items as JSON, by index."""
    order: Sequence[int]
    """These are the indexes in the list's order. They ascend unless a retry has added items in between."""


class ItemLists(msgspec.Struct, eq=False, dict=True):
    _spec: PipelineSpec
    _state: RunState
    _artifacts: RunArtifacts
    _read_input: Callable[[], bytes]
    _lists: dict[str, tuple[tuple[Blob | None, ...], ItemList]] = {}

    def of(self, stage: str) -> ItemList:
        """Raises `ArtifactError` if there is no such list."""
        fan_out, source = self._fan_outs[stage], self.source_of(stage)
        blobs = (*self._state.stages[stage].fan_out.earlier_lists, source.body if source else None)
        if fan_out.file:
            blobs = ((self._state.run.files or {})[stage],)
        if stage not in self._lists or self._lists[stage][0] != blobs:
            self._lists[stage] = blobs, _merged([self._read_list(fan_out, each) for each in blobs])
        return self._lists[stage][1]

    def source_of(self, stage: str) -> Artifact | None:
        source = self._state.stages.get(self._fan_outs[stage].source or "")
        return source.artifact if source and source.was_validated else None

    @cached_property
    def _fan_outs(self) -> dict[str, FanOut]:
        return {stage.name: stage.fan_out for stage in self._spec.stages if stage.fan_out}

    def _read_list(self, fan_out: FanOut, blob: Blob | None) -> Sequence[Raw]:
        if fan_out.file and blob is not None:
            return StoredRows(self._artifacts, blob)
        if fan_out.source is None:
            document = encode(fan_out.items)
        elif fan_out.source == INPUT:
            document = self._read_input()
        elif blob is None:
            return []  # An optional stage left no list, and that blocks nothing.
        else:
            document = self._artifacts.read(blob)
        where = ".".join((fan_out.source or "its list", *fan_out.path))
        try:
            value = Raw(document)
            for step in fan_out.path:
                value = _member(value, step, where)
            if document.count(b",") > 10 * MAX_ITEMS:
                _refuse_endless_list(value, where)
            items = decode(value, type=list[Raw])
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise ArtifactError(f"for_each needs a JSON list at {where}, but: {error}.") from None
        if len(items) > MAX_ITEMS:
            raise ArtifactError(f"{where} has {len(items):,} items; the limit is {MAX_ITEMS:,}. Batch them.")
        return items


def _merged(lists: list[Sequence[Raw]]) -> ItemList:
    """An item keeps the index that its value first had, since its attempts and its key go by that."""
    if len(lists) == 1:
        return ItemList(lists[0], range(len(lists[0])))
    items = list(lists[0])
    order: Sequence[int] = range(len(items))
    for later in lists[1:]:
        free: defaultdict[bytes, deque[int]] = defaultdict(deque)
        for index, item in enumerate(items):
            free[_canonical(item)].append(index)
        order = []
        for item in later:
            if same := free.get(_canonical(item)):
                order.append(same.popleft())
            else:
                order.append(len(items))
                items.append(item)
    return ItemList(items, order)


def _canonical(item: Raw) -> bytes:
    try:
        return encode(decode(item), order="sorted")
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return bytes(item)


def _refuse_endless_list(value: Raw, where: str) -> None:
    """Stops at the first item too many: millions of them would not fit in memory to be counted."""
    seen = count(1)

    class Item:
        pass

    def drop(*_: object) -> Item:
        if next(seen) > MAX_ITEMS:
            raise ArtifactError(f"{where} has more than {MAX_ITEMS:,} items, the limit. Batch them.")
        return Item()

    decode(value, type=list[Item], dec_hook=drop)


def _member(value: Raw, step: str, where: str) -> Raw:
    members = decode(value, type=dict[str, Raw] | list[Raw])
    named = members if isinstance(members, dict) else {str(i): member for i, member in enumerate(members)}
    if step not in named:
        raise ArtifactError(f'for_each reads {where}, but there is no "{step}".{did_you_mean(step, named)}')
    found: Raw = named[step]
    return found
