"""What every terminal view draws with. Only this module and the views import rich."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import ceil, floor
from typing import NamedTuple, TextIO

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from headway.cli.output import one_line, writing_to


class Look(NamedTuple):
    mark: str
    style: str


_LOOKS = {
    status: look
    for statuses, look in {
        "SUCCEEDED RESOLVED CLOSED": Look("✓", "green"),
        "RUNNING RETRYING": Look("●", "cyan"),
        "STOPPING BACKING_OFF RESETTING RECONCILING COMPENSATING HALF_OPEN INVESTIGATING": Look(
            "↻", "yellow"
        ),
        "WAITING": Look("?", "magenta"),
        "FAILED TIMED_OUT BUDGET_EXHAUSTED OPEN": Look("✗", "red"),
        "NEEDS_ATTENTION IN_DOUBT COMPENSATION_FAILED INTERRUPTED": Look("!", "bold magenta"),
        "REJECTED CANCELLED MISSED": Look("✗", "yellow"),
        "COMPENSATED": Look("↩", "blue"),
    }.items()
    for status in statuses.split()
}
_MAX_NAME_SHARE = 0.25


class Span(NamedTuple):
    """Part of a bar, from and to a share of its width."""

    start: float
    end: float
    character: str
    style: str


def look_of(status: str) -> Look:
    return _LOOKS.get(status.upper(), Look("·", "dim"))


def console_on(stream: TextIO) -> Console:
    return Console(file=stream, markup=False, emoji=False, highlight=False)


def draw(console: Console, lines: Iterable[Text]) -> None:
    """Lines are cut at the edge of the screen."""
    with console.capture() as captured:
        console.print(Text("\n").join(lines), no_wrap=True, overflow="ellipsis")
    with writing_to(console.file):  # type: ignore[arg-type]
        console.file.write(captured.get())


def cell(text: str, width: int, style: str = "") -> Text:
    fitted = Text(one_line(text), style)
    fitted.truncate(width, overflow="ellipsis", pad=True)
    return fitted


def name_width(names: Iterable[str], screen_width: int) -> int:
    return min(max(map(cell_len, names)), max(8, int(screen_width * _MAX_NAME_SHARE)))


def bar(width: int, spans: Sequence[Span], track: str = " ") -> Text:
    """Later spans cover earlier ones. However short, a span takes a cell."""
    cells = [(track, "bright_black")] * width
    for span in spans if width else ():
        first = min(max(floor(span.start * width + 0.5), 0), width - 1)
        last = min(max(ceil(span.end * width - 0.5), first + 1), width)
        cells[first:last] = [(span.character, span.style)] * (last - first)
    text, start = Text(), 0
    for end in range(1, width + 1):
        if end == width or cells[end] != cells[start]:
            text.append(cells[start][0] * (end - start), cells[start][1])
            start = end
    return text


def axis(indent: int, width: int, left: str, right: str) -> Text:
    return Text(" " * indent + left + right.rjust(width - len(left)), "dim")
