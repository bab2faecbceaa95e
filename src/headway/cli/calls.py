"""The `calls` command prints what a run asked its models, and what they replied."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from textwrap import indent

import click
import msgspec

from headway.cli.options import (
    attempt_option,
    item_option,
    json_option,
    optional_stage_argument,
    run_argument,
)
from headway.cli.output import note, one_line, print_bytes, print_lines
from headway.core.quantities import format_duration
from headway.core.state import Attempt
from headway.store import open_store
from headway.views.conversations import Turn, reply_turns, request_turns
from headway.views.log_records import StepRecord, calls_of
from headway.views.phrasing import counted
from headway.views.queries import attempt_label, choose_attempts
from headway.views.record_json import list_chunks
from headway.views.records import RunRecord


@click.command()
@run_argument
@optional_stage_argument
@item_option
@attempt_option
@json_option
def calls(run: str, stage: str | None, item: int | None, attempt: int | None, as_json: bool) -> None:
    """Print the model requests and replies of a run, or of STAGE.

    A conversation's messages are printed once. With --json, each request is whole.
    """
    record = RunRecord.load(open_store(), run)
    found = calls_of(record, choose_attempts(record, stage, item=item, attempt=attempt))
    if as_json:
        print_bytes(list_chunks([msgspec.json.encode(call.to_transcript(row))] for row, call in found))
    elif (first := next(found, None)) is None:
        note("No model calls were seen. A script's calls are seen only through govern or the gateway.")
    else:
        print_lines(_lines(chain([first], found)))


def _lines(found: Iterable[tuple[Attempt, StepRecord]]) -> Iterator[str]:
    for label, group in groupby(found, key=lambda pair: attempt_label(pair[0])):
        yield f"==> {label} <=="
        shown: set[int] = set()
        for position, (_, call) in enumerate(group, 1):
            yield f"{position}. {_heading(call)}"
            asked, replied = request_turns(call.arguments), reply_turns(call.output)
            openings = list(_openings(asked + replied))
            old = next((at for at in range(len(asked)) if openings[at] not in shown), len(asked))
            shown.update(openings)
            if old:
                yield f"   ({counted(old, 'message')} as above)"
            if call.error and not any(turn.speaker == "error" for turn in replied):
                replied.append(Turn("error", call.error))
            yield from (_turn(turn, ">") for turn in asked[old:])
            yield from (_turn(turn, "<") for turn in replied)
            yield ""


def _openings(turns: list[Turn]) -> Iterator[int]:
    """Yield a hash of the first turn, of the first two, and so on."""
    so_far = 0
    for turn in turns:
        yield (so_far := hash((so_far, turn)))


def _heading(call: StepRecord) -> str:
    entry = call.row
    facts = [one_line(call.name), f"FAILED ({call.failure_kind or 'stopped'})" * (call.status == "FAILED")]
    if call.replayed:
        facts.append("replayed")
    elif entry.finished_at > entry.started_at:
        facts.append(format_duration(entry.finished_at - entry.started_at))
    if entry.input_tokens is not None:
        facts.append(f"{entry.input_tokens:,} tokens in, {entry.output_tokens or 0:,} out")
    if entry.cost_usd is not None:
        facts.append(f"${entry.cost_usd:.4f}")
    facts += ["hedged" * entry.hedged, "no transcript" * (entry.sizes is None)]
    return "  ".join(filter(None, facts))


def _turn(turn: Turn, direction: str) -> str:
    """Indent the text, so that no line of it can pass for a heading or another turn."""
    return f"   {direction} {one_line(turn.speaker)}: {indent(turn.text, ' ' * 7).lstrip(' ')}"
