"""The `cancel`, `approve` and `reject` commands send a request to a run from outside."""

from __future__ import annotations

import asyncio

import click

from headway.cli.narration import ending_lines
from headway.cli.options import json_option, optional_stage_argument, run_argument
from headway.cli.output import note, print_lines, print_record
from headway.core.state import Run
from headway.core.status import RunStatus
from headway.engines import open_engine
from headway.engines.handover import hand_over
from headway.engines.signals import CarryOn
from headway.runtime.clock import steady
from headway.store import Store
from headway.store.shared import WATCHED_PIPELINES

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
    @json_option
    def decide(run: str, stage: str | None, digest: str | None, reason: str, as_json: bool) -> None:
        engine = open_engine()
        verdict = engine.decide(
            run,
            approved=approved,
            by="",
            stage=stage,
            digest=digest,
            note=reason,
            carry_on=_carrier(engine.store),
        )
        record = asyncio.run(verdict)
        if as_json:
            print_record(record)
        else:
            what = f"{stage} of run" if stage else "the waiting stage of run"
            print_lines([f"{'Approved' if approved else 'Rejected'} {what} {record.run_id}."])
        if record.status is RunStatus.INTERRUPTED:
            note(f"Nothing is driving the run. Next:\n  headway resume {record.run_id}")

    return decide


approve = _verdict_command(approved=True, summary="Let a stage with `approved_by: human` go ahead.")
reject = _verdict_command(approved=False, summary="Refuse a stage with `approved_by: human`.")
