"""This module reads a CSV file as people save it: with any usual separator, a title, or empty rows."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

from headway.core.errors import UsageError
from headway.core.suggestions import did_you_mean
from headway.runtime.json_data import describe

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_ROWS = 50
_NUMBER = re.compile(r"[-+]?\d[\d.,]*")

_Rows = list[list[str]]


class _Header(NamedTuple):
    separator: str
    position: int
    """This counts the rows above it."""
    cells: list[str]


class Table:
    """Iterating gives each row's line and its cells by column. What is unclear is a `UsageError`.

    The header is the row that has the `required` columns, which are compared as `name_of` spells them.
    """

    def __init__(
        self,
        text: IO[str],
        path: Path,
        required: Collection[str] = (),
        name_of: Callable[[str], str] = str.strip,
    ) -> None:
        self._text, self._path, self._name_of = text, path, name_of
        heads = {separator: _head(text, separator) for separator in _SEPARATORS}
        # The separator that splits the most rows alike comes first.
        heads = dict(sorted(heads.items(), key=lambda each: _regularity(each[1]), reverse=True))
        self._header = self._header_with(required, heads) if required else self._header_by_shape(heads)
        self.separator = self._header.separator
        self.columns = [name_of(cell) for cell in self._header.cells[: _width(self._header.cells)]]
        for name, count in Counter(filter(None, self.columns)).items():
            if count > 1:
                raise self.header_error(f"two columns are named {describe(name)}. Rename one.")

    def __iter__(self) -> Iterator[tuple[int, dict[str, str]]]:
        columns, width = self.columns, len(self.columns)
        names = [name or f"column_{position}" for position, name in enumerate(columns, 1)]
        unnamed = [name for name, written in zip(names, columns, strict=True) if not written]
        for line, cells in self._rows_from(self._header.position + 1):
            if not any(map(str.strip, cells)) or self._repeats_header(cells):
                continue
            if len(self._header.cells) == 1:  # Here a comma separates nothing, so it belongs to the cell.
                cells = [self.separator.join(cells)]
            elif any(map(str.strip, cells[width:])):
                raise UsageError(
                    f"{self._path}:{line}: this row has more cells than the header. If a cell holds a "
                    f"{describe(self.separator)}, put it in quotes."
                )
            row = dict(zip(names, cells + [""] * (width - len(cells)), strict=False))
            for name in unnamed:
                if not row[name]:
                    del row[name]
            yield line, row

    def header_error(self, cause: str) -> UsageError:
        line, _ = next(self._rows_from(self._header.position))
        return UsageError(f"{self._path}:{line}: {cause}")

    def _rows_from(self, first: int) -> Iterator[tuple[int, list[str]]]:
        spaced, line = _is_spaced(self._text, self.separator, self._header.position), 1
        self._text.seek(0)
        reader = csv.reader(self._text, delimiter=self.separator, skipinitialspace=spaced, strict=True)
        try:
            for position, cells in enumerate(reader):
                if position >= first:
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise UsageError(
                f"{self._path}:{line}: this is not a CSV file ({error}). Check the quotes of this row. "
                f"For cells of over {csv.field_size_limit():,} characters, use JSON Lines."
            ) from None

    def _repeats_header(self, cells: list[str]) -> bool:
        """Files that were joined repeat their header. In a single column, that word may well be data."""
        if len(cells) < 2 or self._name_of(cells[0]) != self.columns[0]:
            return False
        return list(filter(None, map(self._name_of, cells))) == list(filter(None, self.columns))

    def _header_with(self, required: Collection[str], heads: dict[str, _Rows]) -> _Header:
        found = [
            _Header(separator, position, cells)
            for separator, rows in heads.items()
            for position, cells in enumerate(rows)
            if set(required) <= set(map(self._name_of, cells))
        ]
        if found:
            # A title may be the very word that a column is named by.
            return max(found, key=lambda header: _filled(header.cells) > 1)
        rows = next(iter(heads.values()))
        names = [self._name_of(cell) for cell in rows[_position_by_shape(rows)]] if any(rows) else []
        missing = next(name for name in required if name not in names)
        advice = did_you_mean(missing, names) or f" Start it with a header such as: {','.join(required)}"
        raise UsageError(f'{self._path} has no "{missing}" column.{advice}')

    def _header_by_shape(self, heads: dict[str, _Rows]) -> _Header:
        separator, rows = next(iter(heads.items()))
        if not any(map(_filled, rows)):
            raise UsageError(f"{self._path} has no header. Start it with the names of its columns.")
        position = _position_by_shape(rows)
        cells = rows[position]
        if _is_unclear(rows, position, _is_spaced(self._text, separator, position)):
            raise UsageError(
                f"{self._path}: it is not clear whether {describe(separator.join(cells))} is its header. "
                f"Start the file with the names of its columns, and put cells that hold a "
                f"{describe(separator)} in quotes."
            )
        return _Header(separator, position, cells)


def _head(text: IO[str], separator: str) -> _Rows:
    text.seek(0)
    rows: _Rows = []
    with suppress(csv.Error):  # It is reported when the rows are read, if this is the file's separator.
        for cells in islice(
            csv.reader(text, delimiter=separator, skipinitialspace=True), _HEADER_WITHIN_ROWS
        ):
            rows.append(cells)
    return rows


def _is_spaced(text: IO[str], separator: str, position: int) -> bool:
    """Return whether the header has spaces after its separators. If not, such spaces belong to the cells."""
    text.seek(0)
    header = next(islice(csv.reader(text, delimiter=separator), position, None), [])
    return any(cell.startswith(" ") for cell in header[1:])


def _filled(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _regularity(rows: _Rows) -> tuple[int, int]:
    """Return how many rows have the commonest number of cells above one, and that number."""
    widths = Counter(len(cells) for cells in rows if len(cells) > 1 and _filled(cells))
    return max(((count, width) for width, count in widths.items()), default=(0, 1))


def _width(cells: list[str]) -> int:
    return max((position for position, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _position_by_shape(rows: _Rows) -> int:
    """Return where the header is. A title is one cell, or a narrow row that an empty row sets apart."""
    widths = [_width(cells) for cells in rows]
    widest = widths.index(max(widths))
    if widest == 0 or not widths[widest - 1]:
        return widest
    return next((position for position, cells in enumerate(rows) if _filled(cells) > 1), widest)


def _is_unclear(rows: _Rows, position: int, spaced: bool) -> bool:
    """Return whether the row at `position` could as well be data, or a title, as the header."""
    header, below = rows[position], rows[position + 1 :]
    if _NUMBER.fullmatch(header[0].strip()):
        return True
    if len(header) == 1:
        return [_filled(cells) for cells in below[:3]] == [0, 1, 1]
    # Under what seems a title, this may be a single column of text that has commas in it.
    widths = {len(cells) for cells in below if _filled(cells)}
    return any(map(_filled, rows[:position])) and (spaced or not widths or 1 in widths)
