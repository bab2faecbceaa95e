"""Reads the file given to `--latencies`, which is a CSV file with a row for each attempt."""

from __future__ import annotations

import re
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path

from headway.authoring.tables import Table
from headway.authoring.text_files import open_text
from headway.core.errors import UsageError
from headway.core.failures import Failure, FailureKind, class_of
from headway.core.quantities import MAX_SECONDS, parse_duration, parse_size
from headway.core.suggestions import did_you_mean
from headway.insight.samples import Sample

MAX_BYTES = 20 * 10**6
_COLUMNS = ("seconds", "status", "input_bytes")
_FAILURES = {kind.value: Failure(class_of(kind), kind, f"It failed with {kind}.") for kind in FailureKind}
_STATUSES = ("ok", *_FAILURES)
_NUMBER = re.compile(r"\+?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?", re.IGNORECASE)
_GROUPED = {
    point: re.compile(rf"[1-9]\d{{0,2}}([{group}'’\s]\d{{3}})+({re.escape(point)}\d*)?")
    for point, group in (".,", ",.")
}
_SUMMARY = re.compile(r"(grand_|sub_?)?totals?:?|(sum|average|avg|mean|median|min|max|count):?")
_COULD_BE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


def read_latencies(path: Path) -> list[Sample]:
    """Return the samples in file order. Anything that could be read in two ways is a `UsageError`."""
    with open_text(path, MAX_BYTES) as text:
        table = Table(text, path, ["seconds"], _normalize)
        for name in _COLUMNS:
            if name not in table.columns and (near := get_close_matches(name, table.columns, 1, 0.7)):
                raise table.header_error(f'is "{near[0]}" meant to be "{name}"? Rename it.')
        rows = list(_attempts(table, path))
    if not rows:
        raise UsageError(f"{path} has no rows under its header. Add one for each attempt.")
    point = _decimal_point([(line, row["seconds"]) for line, row in rows], table.separator, path)
    samples = []
    for line, row in rows:
        try:
            samples.append(_parse_sample(row, point))
        except UsageError as error:
            raise UsageError(f"{path}:{line}: {error}") from None
    return samples


def _normalize(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.strip().lower())


def _attempts(table: Table, path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    for line, written in table:
        row = {name: cell.strip() for name, cell in written.items()}
        label = next(filter(None, row.values()))
        if label.startswith("# ") or _normalize(label) == "seconds":
            continue
        if _SUMMARY.fullmatch(_normalize(label)):
            raise UsageError(
                f'{path}:{line}: "{label}" looks like a summary, not an attempt. Take the row out.'
            )
        yield line, row | {"seconds": row["seconds"].strip(",;")}


def _decimal_point(values: list[tuple[int, str]], separator: str, path: Path) -> str:
    """Infer the decimal mark from the whole column: 1,5 shows a comma, but 1,234 alone shows nothing."""
    shown: dict[str, tuple[int, str]] = {}
    unclear: dict[str, tuple[int, str]] = {}
    for line, value in values:
        if (mark := value[max(value.rfind("."), value.rfind(","))] if value else "") in (".", ","):
            grouping = _COULD_BE_THOUSANDS.fullmatch(value) or value.count(mark) > 1
            (unclear if grouping else shown).setdefault(mark, (line, value))
    if len(shown) == 1:
        return next(iter(shown))
    if shown or "," in unclear or (unclear and separator == ";"):
        line, value = max((shown or unclear).values())
        raise UsageError(
            f'{path}:{line}: in "{value}" it is not clear which mark is the decimal point. Save the file '
            "with commas between columns, a point before decimals and nothing between thousands."
        )
    return "."


def _parse_sample(row: dict[str, str], point: str) -> Sample:
    status = _normalize(row.get("status", "")) or "ok"
    if status not in _STATUSES:
        advice = did_you_mean(status, _STATUSES) or f" Use one of: {', '.join(_STATUSES)}."
        raise UsageError(f'"{row["status"][:40]}" is not a status.{advice}')
    failure = None if status in ("ok", "timeout") else _FAILURES[status]
    size = _parse_bytes(row["input_bytes"], point) if row.get("input_bytes") else None
    return Sample(_parse_seconds(row["seconds"], point), status == "timeout", failure, size)


def _plain_number(value: str, point: str) -> str:
    if _GROUPED[point].fullmatch(value):
        value = re.sub(rf"[^\d{point}]", "", value)
    return value.replace(point, ".")


def _parse_seconds(value: str, point: str) -> float:
    plain = _plain_number(value, point)
    if _NUMBER.fullmatch(plain) and float(plain) <= MAX_SECONDS:
        return float(plain)
    try:
        return parse_duration(plain)
    except UsageError:
        raise UsageError(
            f'"{value[:40]}" is not a number of seconds. Write one such as 12.5, or take the row out.'
        ) from None


def _parse_bytes(value: str, point: str) -> int:
    # No size has a fraction of a byte, so in 1.234 and 1,234 the mark can only be between thousands.
    thousands = re.fullmatch(r"[1-9]\d{0,2}([.,]\d{3})+", value) and not value.endswith(f"{point}000")
    plain = re.sub(r"\D", "", value) if thousands else _plain_number(value, point)
    if _NUMBER.fullmatch(plain) and float(plain) < 1e18:
        return round(float(plain))
    return parse_size(plain)
