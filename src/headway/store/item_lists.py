"""The lists that a run's fan-outs work through, read from its input and artifacts."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from itertools import count
from typing import NamedTuple

import msgspec
from msgspec import Raw
from msgspec.json import decode, encode

from headway.core.artifacts import Artifact, Blob
from headway.core.errors import ArtifactError
from headway.core.paths import address, seen_from
from headway.core.run_state import RunState
from headway.core.spec import MAX_ITEMS, FanOut, PipelineSpec
from headway.core.suggestions import did_you_mean
from headway.store.artifacts import RunArtifacts
from headway.store.stored_rows import StoredRows

_MOST_INNER_LISTS = 1024


class ItemList(NamedTuple):
    items: Sequence[Raw]
    """These are the items as JSON, by index."""
    order: Sequence[int]
    """These are the indexes in the list's order. They ascend unless a retry has added items in between."""


class ItemLists:
    """Reads lists by the path of their fan-out. `read_source` gives the JSON of a source that is no stage."""

    def __init__(
        self,
        spec: PipelineSpec,
        state: RunState,
        artifacts: RunArtifacts,
        read_source: Callable[[str, str], bytes | None],
    ) -> None:
        self._spec = spec
        self._state = state
        self._artifacts = artifacts
        self._read_source = read_source
        self._lists: dict[str, tuple[object, ItemList]] = {}
        self._inner_lists: dict[str, tuple[object, ItemList]] = {}

    def of(self, path: str) -> ItemList:
        """Raises `ArtifactError` if there is no such list."""
        whole, source = self._state.unit(path), self.source_of(path)
        if (fan_out := whole.spec_in(self._spec).fan_out) is None:
            raise ArtifactError(f"{path} no longer has a for_each.")
        blobs = (*whole.fan_out.earlier_lists, source.body if source else None)
        if fan_out.file:
            blobs = ((self._state.run.files or {})[whole.stage],)
        version: object
        if whole.is_top or fan_out.file:
            lists, key, version = self._lists, whole.stage, blobs
        else:
            # An inner list may also come from values that changed when its group was redone.
            lists, key, version = (
                self._inner_lists,
                path,
                (blobs, self._state.unit(address(path).group).started_at),
            )
        if (known := lists.get(key)) is None or known[0] != version:
            if len(self._inner_lists) > _MOST_INNER_LISTS:
                self._inner_lists.clear()
            known = lists[key] = version, _merged([self._read_list(path, fan_out, each) for each in blobs])
        return known[1]

    def source_of(self, path: str) -> Artifact | None:
        stage = self._spec.by_name.get(address(path).stage)
        name = stage.fan_out.source if stage and stage.fan_out else None
        source = self._state.get(seen_from(path, name)) if name in self._spec.by_name else None
        return source.artifact if source and source.was_validated else None

    def _read_list(self, path: str, fan_out: FanOut, blob: Blob | None) -> Sequence[Raw]:
        if fan_out.file and blob is not None:
            return StoredRows(self._artifacts, blob)
        document: bytes | None
        if fan_out.source is None:
            document = encode(fan_out.items)
        elif fan_out.source not in self._spec.by_name:
            document = self._read_source(path, fan_out.source)
        else:
            document = None if blob is None else self._artifacts.read(blob)
        if document is None:
            return []  # A stage that was optional or skipped left no list, and that blocks nothing.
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
