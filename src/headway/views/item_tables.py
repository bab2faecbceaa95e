"""Writes the items of a fan-out, one to a row, as JSON Lines or as CSV that is safe in a spreadsheet."""

from __future__ import annotations

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from msgspec.json import encode

Row = dict[str, Any]

_SPREAD = ("item", "output", "output_hex")
_MOST_COLUMNS = 500
_FORMULA = re.compile(r"[\t\r\n]|[\s\0]*[-=+@＝＋－＠]")  # noqa: RUF001
_NUMBER = re.compile(r"[-+]?[0-9]+([.,][0-9]+)?([eE][-+]?[0-9]+)?")


def json_lines(rows: Iterable[Row]) -> Iterator[bytes]:
    return (encode(row) + b"\n" for row in rows)


def csv_lines(read_rows: Callable[[], Iterable[Row]]) -> Iterator[bytes]:
    """The rows are read twice, since the header needs the fields of them all."""
    fields: dict[str, dict[str, None]] = {name: {} for name in _SPREAD}
    is_ascii = True
    for row in read_rows():
        is_ascii = is_ascii and encode(row).isascii()
        for name, found in fields.items():
            if len(found) <= _MOST_COLUMNS:
                found |= dict.fromkeys(_cells(name, row.get(name)))
    spread = {name for name, found in fields.items() if len(found) <= _MOST_COLUMNS}
    columns = [column for name in _SPREAD for column in (fields[name] if name in spread else [name])]
    header = ["index", "status", *columns, "kind", "error"]
    if not is_ascii:
        yield codecs.BOM_UTF8  # Without it, Excel reads the file in the machine's code page.
    yield _line(header)
    for row in read_rows():
        cells = dict(row)
        for name in spread:
            cells |= _cells(name, cells.pop(name, None))
        yield _line(cells.get(column) for column in header)


def _cells(name: str, value: Any) -> Row:
    if isinstance(value, dict):
        return {f"{name}.{field}": member for field, member in value.items()}
    return {} if value is None else {name: value}


def _line(values: Iterable[Any]) -> bytes:
    line = io.StringIO()
    # Every cell is quoted, so that a spreadsheet that splits at semicolons starts no cell inside a text.
    csv.writer(line, quoting=csv.QUOTE_ALL).writerow(map(_as_text, values))
    return line.getvalue().encode()


def _as_text(value: Any) -> str:
    text = value if isinstance(value, str) else "" if value is None else encode(value).decode()
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
