"""Drawing helpers for the terminal views. They import rich, so piped output must not import them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import groupby
from math import ceil, floor
from typing import NamedTuple, TextIO

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from headway.cli.output import one_line, writing_to


class StatusStyle(NamedTuple):
    mark: str
    style: str


_STYLES = {
    status: look
    for statuses, look in {
        "SUCCEEDED RESOLVED CLOSED": StatusStyle("✓", "green"),
        "RUNNING RETRYING": StatusStyle("●", "cyan"),
        "STOPPING BACKING_OFF RESETTING RECONCILING COMPENSATING HALF_OPEN INVESTIGATING": StatusStyle(
            "↻", "yellow"
        ),
        "WAITING": StatusStyle("?", "magenta"),
        "FAILED TIMED_OUT BUDGET_EXHAUSTED OPEN": StatusStyle("✗", "red"),
        "NEEDS_ATTENTION IN_DOUBT COMPENSATION_FAILED INTERRUPTED": StatusStyle("!", "bold magenta"),
        "REJECTED CANCELLED MISSED": StatusStyle("✗", "yellow"),
        "COMPENSATED": StatusStyle("↩", "blue"),
    }.items()
    for status in statuses.split()
}
_MAX_NAME_SHARE = 0.25


class Segment(NamedTuple):
    """One part of a bar. `start` and `end` are shares of the bar's width."""

    start: float
    end: float
    character: str
    style: str


def style_of(status: str) -> StatusStyle:
    return _STYLES.get(status.upper(), StatusStyle("·", "dim"))


def console_on(stream: TextIO) -> Console:
    return Console(file=stream, markup=False, emoji=False, highlight=False)


def draw(console: Console, lines: Iterable[Text]) -> None:
    """Print the lines, cutting them at the edge of the screen."""
    with console.capture() as captured:
        console.print(Text("\n").join(lines), no_wrap=True, overflow="ellipsis")
    with writing_to(console.file):  # type: ignore[arg-type]
        console.file.write(captured.get())


def cell(text: str, width: int, style: str = "") -> Text:
    return _fitted(Text(one_line(text), style), width)


def indented(stage: str) -> str:
    """Return a stage's short name, indented by its depth."""
    return "  " * stage.count("/") + stage.rpartition("/")[2]


def stage_cell(stage: str, width: int, style: str = "") -> Text:
    return _fitted(Text(indented(stage), style), width)


def _fitted(text: Text, width: int) -> Text:
    text.truncate(width, overflow="ellipsis", pad=True)
    return text


def name_width(names: Iterable[str], screen_width: int) -> int:
    return min(max(map(cell_len, names)), max(8, int(screen_width * _MAX_NAME_SHARE)))


def bar(width: int, segments: Sequence[Segment], track: str = " ") -> Text:
    """Draw a bar. Later segments cover earlier ones, and even the shortest takes one cell."""
    cells = [(track, "bright_black")] * width
    for segment in segments if width else ():
        first = min(max(floor(segment.start * width + 0.5), 0), width - 1)
        last = min(max(ceil(segment.end * width - 0.5), first + 1), width)
        cells[first:last] = [(segment.character, segment.style)] * (last - first)
    return Text.assemble(*((mark * len(list(same)), style) for (mark, style), same in groupby(cells)))


def axis(indent: int, width: int, left: str, right: str) -> Text:
    return Text(" " * indent + left + right.rjust(width - len(left)), "dim")
