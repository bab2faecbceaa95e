"""The `cancel`, `approve`, `reject` and `answer` commands send a request to a run from outside."""

from __future__ import annotations

import asyncio
from typing import BinaryIO

import click

from headway.cli.narration import ending_lines, step_lines
from headway.cli.options import json_option, optional_stage_argument, run_argument
from headway.cli.output import note, print_lines, print_record
from headway.core.errors import UsageError
from headway.core.state import Run
from headway.core.status import RunStatus
from headway.engines import open_engine
from headway.engines.handover import hand_over
from headway.engines.signals import CarryOn
from headway.runtime.clock import steady
from headway.store import Store
from headway.store.shared import WATCHED_PIPELINES
from headway.views.records import RunRecord

_WATCHERS_TURN_SECONDS = 3.0


@click.command()
@run_argument
@click.option("--no-wait", is_flag=True, help="Return once the request is stored.")
@json_option
def cancel(run: str, no_wait: bool, as_json: bool) -> None:
    """Stop a run, and wait until it has stopped.

    Its cleanup stages and compensations still run. Cancel it again to stop the cleanup stages too.
    """
    record = asyncio.run(open_engine().cancel(run, wait=not no_wait))
    if as_json:
        print_record(record)
    else:
        print_lines(ending_lines(record) if record.finished_at else [f"Asked run {record.run_id} to stop."])


def _carrier(store: Store) -> CarryOn:
    """A live program that looks after the pipeline has the first turn, since it has its keys and values."""
    turn_ends_at = steady() + _WATCHERS_TURN_SECONDS

    async def carry_on(run: Run) -> None:
        if steady() < turn_ends_at and store.shared.get(WATCHED_PIPELINES, run.pipeline, bool):
            await asyncio.sleep(0.05)
        else:
            hand_over(store, [run.run_id])

    return carry_on


def _verdict_command(*, approved: bool, summary: str) -> click.Command:
    @click.command("approve" if approved else "reject", help=f"{summary} Name STAGE if several are waiting.")
    @run_argument
    @optional_stage_argument
    @click.option("--digest", help="What you reviewed. The verdict is refused if that has changed.")
    @click.option("--note", "reason", default="", help="Kept with the verdict; a redo gets it as feedback.")
    @click.option(
        "--use",
        type=click.Choice(["earlier", "new"]),
        hidden=not approved,
        help="For a replay that strayed: use the earlier call, or run the new one too.",
    )
    @json_option
    def decide(
        run: str, stage: str | None, digest: str | None, reason: str, use: str | None, as_json: bool
    ) -> None:
        engine = open_engine()
        verdict = engine.decide(
            run,
            approved=approved,
            by="",
            stage=stage,
            digest=digest,
            note=reason,
            use=use,
            carry_on=_carrier(engine.store),
        )
        record = asyncio.run(verdict)
        if as_json:
            print_record(record)
        else:
            what = f"{stage} of run" if stage else "the waiting stage of run"
            print_lines([f"{'Approved' if approved else 'Rejected'} {what} {record.run_id}."])
        _note_if_stuck(record)

    return decide


@click.command()
@run_argument
@click.argument("name")
@click.argument("value", required=False)
@click.option("--file", type=click.File("rb"), metavar="F", help="Read the answer from a file; - is stdin.")
@click.option(
    "--asking",
    type=click.IntRange(min=1),
    metavar="N",
    help="Which time of asking you mean. The answer is refused if that one is over.",
)
@json_option
def answer(
    run: str, name: str, value: str | None, file: BinaryIO | None, asking: int | None, as_json: bool
) -> None:
    """Answer the wait called NAME, and carry the run on in the background.

    VALUE is text, or JSON if the wait has a schema. An answer that comes before its wait is kept.
    """
    from headway.execution.answers import MAX_ANSWER_BYTES

    if (value is None) == (file is None):
        raise UsageError("Give the answer either as VALUE or with --file.")
    engine, given = open_engine(), value if file is None else file.read(MAX_ANSWER_BYTES + 1)
    record = asyncio.run(engine.answer(run, name, given, asking=asking, carry_on=_carrier(engine.store)))
    if as_json:
        print_record(record)
    elif any(kept.name == name for kept in record.state.run.early_answers):
        print_lines([f'Run {record.run_id} has not asked for "{name}" yet, so the answer is kept.'])
        print_lines(step_lines(record.next_steps))
    else:
        print_lines([f"Answered {name} of run {record.run_id}."])
    _note_if_stuck(record)


def _note_if_stuck(record: RunRecord) -> None:
    if record.status is RunStatus.INTERRUPTED:
        note(f"Nothing is driving the run. Next:\n  headway resume {record.run_id}")


approve = _verdict_command(approved=True, summary="Let a stage or step with `approved_by: human` go ahead.")
reject = _verdict_command(approved=False, summary="Refuse a stage or step with `approved_by: human`.")
