"""Compresses what is inside the rows of a large batch that are at rest, so that it takes little memory.

A packed row's units and attempts can still be read by path, as copies. Writing to one unpacks the row.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator, MutableMapping
from functools import lru_cache
from typing import Any, TypeVar

import msgspec

from headway.core.paths import enclosing
from headway.core.run_state import CostTally, RunState
from headway.core.state import Attempt, Unit
from headway.core.status import StageStatus

_V = TypeVar("_V")
_Tables = tuple[dict[str, dict[int, Unit]], dict[str, dict[str, Unit]], dict[str, list[Attempt]]]
_ITEMS, _INNER, _ATTEMPTS = range(3)
_HOLDERS_LEFT_UNPACKED = 256
"""Packing begins only in a run that has more groups than this."""
_SMALL_WINDOW, _LITTLE_MEMORY = -11, 3
_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(_Tables).decode


def pack_if_at_rest(state: RunState, row: Unit) -> None:
    """Pack the inside of an item or a round that has succeeded, or that waits for its turn in a retry."""
    is_at_rest = row.is_validated or (row.status is StageStatus.PENDING and row.started_at is None)
    if row.index is None or not is_at_rest or row.path not in state.inner:
        return
    if state.packed is None and len(state.inner) > _HOLDERS_LEFT_UNPACKED:
        state.packed = PackedRows(state)
    if state.packed is not None:
        state.packed.add(row.path)


class PackedRows:
    """Puts tables into `state` that look here for what they lack. Any thread may read them."""

    def __init__(self, state: RunState) -> None:
        self._state = state
        self._rows: dict[str, bytes] = {}
        self._with_effects: set[str] = set()
        self._read = lru_cache(maxsize=8)(lambda data: _decode(zlib.decompress(data, _SMALL_WINDOW)))
        self.unpacked: tuple[Any, ...] = (state.items, state.inner, state.attempts)
        self.unit_count = self.last_completion = 0
        self.costs = CostTally()
        state.items, state.inner, state.attempts = (
            _Table(self, _ITEMS),
            _Table(self, _INNER),
            _Table(self, _ATTEMPTS),
        )

    def __contains__(self, row: str) -> bool:
        return row in self._rows

    def add(self, row: str) -> None:
        if row not in self.unpacked[_INNER]:
            return
        units = list(self.below(row))
        if not all(map(self._needs_nobody, units)):
            return
        paths = [unit.path for unit in units]
        for path in paths:
            if path in self._rows:
                self.unpack(path)
        keys = (paths, [row, *paths], paths)
        tables: Any = [
            {p: table[p] for p in among if p in table}
            for table, among in zip(self.unpacked, keys, strict=True)
        ]
        compressor = zlib.compressobj(1, wbits=_SMALL_WINDOW, memLevel=_LITTLE_MEMORY)
        self._rows[row] = compressor.compress(_encode(tables)) + compressor.flush()
        for table, moved in zip(self.unpacked, tables, strict=True):
            for path in moved:
                del table[path]
        self._count(tables, 1)
        if completion := max(unit.effect.completion for unit in units):
            self.last_completion = max(self.last_completion, completion)
            self._with_effects.add(row)

    def unpack(self, path: str) -> None:
        """Bring back the packed row that is at `path` or holds it, if there is one."""
        if (row := self._row_of(path)) is not None:
            tables = _decode(zlib.decompress(self._rows[row], _SMALL_WINDOW))
            for table, moved in zip(self.unpacked, tables, strict=True):
                table.update(moved)
            self._count(tables, -1)
            self._with_effects.discard(row)
            del self._rows[row]

    def effects(self) -> Iterator[Unit]:
        """Yield copies of the packed effects that have happened."""
        for row in sorted(self._with_effects):
            yield from (unit for unit in self._state.below(row) if unit.effect_happened)

    def below(self, path: str, tables: tuple[Any, ...] | None = None) -> Iterator[Unit]:
        """Do as `RunState.below`, but open each row once. Start outside packed rows, and change nothing."""
        items, inner, _ = tables or self.unpacked
        children = [*items.get(path, {}).values(), *inner.get(path, {}).values()]
        if not children and tables is None and (data := self._rows.get(path)) is not None:
            yield from self.below(path, self._read(data))
        for child in children:
            yield child
            yield from self.below(child.path, tables)

    def attempts(self) -> Iterator[list[Attempt]]:
        """Yield the attempts of each unit, whether it is packed or not."""
        yield from list(self.unpacked[_ATTEMPTS].values())
        yield from (attempts for _, attempts in self.entries(_ATTEMPTS))

    def find(self, table: int, path: str) -> Any:
        data = self._rows.get(self._row_of(path) or "")
        return None if data is None else self._read(data)[table].get(path)

    def entries(self, table: int) -> Iterator[tuple[str, Any]]:
        for data in list(self._rows.values()):
            yield from self._read(data)[table].items()

    def _row_of(self, path: str) -> str | None:
        return path if path in self._rows else next(filter(self._rows.__contains__, enclosing(path)), None)

    def _needs_nobody(self, unit: Unit) -> bool:
        """A unit that a report, a verdict or a recovery may have to find is never packed."""
        state = self._state
        is_done = unit.is_complete and unit.status in (StageStatus.SUCCEEDED, StageStatus.SKIPPED_CONDITION)
        is_fresh = unit.status is StageStatus.PENDING and unit.started_at is None and unit.spec is None
        return (
            (is_done or is_fresh)
            and not (unit.effect.outdated or unit.effect.key_epoch or unit.approval.verdicts)
            and not (unit.artifact and unit.artifact.child_losses)
            and (unit.fan_out.count is None or unit.fan_out.count == len(state.items.get(unit.path, ())))
            and all(
                each.finished_at is not None and not each.warning
                for each in state.attempts.get(unit.path, ())
            )
        )

    def _count(self, tables: _Tables, sign: int) -> None:
        items, inner, attempts = tables
        self.unit_count += sign * (sum(map(len, items.values())) + sum(map(len, inner.values())))
        calls = (call for rows in attempts.values() for attempt in rows for call in attempt.calls)
        self.costs = self.costs.plus(calls, sign)


class _Table(MutableMapping[str, _V]):
    def __init__(self, packed: PackedRows, table: int) -> None:
        self._packed = packed
        self._table = table
        self._unpacked: dict[str, _V] = packed.unpacked[table]

    def get(self, path: str, default: Any = None) -> Any:
        if (found := self._unpacked.get(path)) is None:
            found = self._packed.find(self._table, path)
        return default if found is None else found

    def setdefault(self, path: str, default: Any = None) -> Any:
        if path not in self._unpacked:
            self._packed.unpack(path)
        return self._unpacked.setdefault(path, default)

    def __getitem__(self, path: str) -> _V:
        if (found := self._unpacked.get(path)) is None and (found := self.get(path)) is None:
            raise KeyError(path)
        return found

    def __setitem__(self, path: str, value: _V) -> None:
        self.setdefault(path, value)
        self._unpacked[path] = value

    def __delitem__(self, path: str) -> None:
        self._packed.unpack(path)
        del self._unpacked[path]

    def __iter__(self) -> Iterator[str]:
        yield from list(self._unpacked)
        yield from (path for path, _ in self._packed.entries(self._table))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return True  # There are tables only in a run that has many units.
