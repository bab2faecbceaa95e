"""This module reads the file of `for_each: {file: ...}`, which is CSV or JSON Lines, one row at a time."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO

import msgspec

from headway.authoring.tables import Table
from headway.authoring.text_files import open_text
from headway.core.errors import UsageError
from headway.core.spec import MAX_ARTIFACT_BYTES, MAX_ITEMS

_JSON_LINES_SUFFIXES = (".jsonl", ".ndjson", ".json")
_TOTAL = re.compile(r"((grand )?totals?|sum|합계|총계):?", re.IGNORECASE)


def read_rows(path: Path, columns: Collection[str] = ()) -> Iterator[bytes]:
    """Yield each row as a line of JSON. A CSV file must have `columns`, and its cells stay text."""
    with open_text(path, MAX_ARTIFACT_BYTES) as text:
        if path.suffix.lower() in _JSON_LINES_SUFFIXES or text.read(1) == "{":
            rows = _json_lines(text, path)
        else:
            rows = _csv_rows(Table(text, path, columns), path)
        for count, row in enumerate(rows, 1):
            if count > MAX_ITEMS:
                raise UsageError(f"{path} has more than {MAX_ITEMS:,} rows, which is the limit. Split it.")
            yield row + b"\n"


def _csv_rows(table: Table, path: Path) -> Iterator[bytes]:
    last = None
    for last in table:
        yield msgspec.json.encode(last[1])
    if last is not None:
        line, row = last
        label = next(filter(None, row.values())).strip()
        if "" in row.values() and _TOTAL.fullmatch(label):
            raise UsageError(
                f'{path}:{line}: "{label}" looks like a sum of the rows above. Take the row out.'
            )


def _json_lines(text: IO[str], path: Path) -> Iterator[bytes]:
    text.seek(0)
    for number, line in enumerate(text, 1):
        if row := line.strip().encode():
            try:
                value = msgspec.json.decode(row)
            except (msgspec.DecodeError, RecursionError) as error:
                cause = str(error)
                if "truncated" in cause:
                    cause = f"this {'list' if row.startswith(b'[') else 'value'} does not end on its line"
                advice = "Write one JSON value on each line."
                if row.startswith(b"["):
                    advice += " To convert a list: jq -c '.[]' FILE > rows.jsonl"
                raise UsageError(f"{path}:{number}: {cause}. {advice}") from None
            if isinstance(value, list) and path.suffix.lower() == ".json":
                raise UsageError(f"{path}:{number}: this is a list. Write each item on a line of its own.")
            yield row
