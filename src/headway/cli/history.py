"""The `runs`, `show` and `prune` commands list, show and delete stored runs."""

from __future__ import annotations

import time
from itertools import islice

import click

from headway.cli.options import DURATION, json_option, limit_option, pipeline_filter, run_argument
from headway.cli.output import note, one_line, print_bytes, print_json, print_lines, print_record
from headway.cli.run_view import print_run
from headway.cli.tables import local_time, print_table
from headway.core.quantities import format_duration
from headway.core.status import RunStatus
from headway.store import Store, open_store
from headway.store.letters import OPEN
from headway.store.prune import prune as prune_store
from headway.views.phrasing import counted
from headway.views.queries import ListedRun, list_runs
from headway.views.record_json import list_chunks, run_chunks
from headway.views.records import RunRecord
from headway.views.waits import asking_lines, waiting_state

_ASKING_CHARS = 100


@click.command()
@pipeline_filter
@click.option(
    "--status",
    type=click.Choice(RunStatus, case_sensitive=False),
    metavar="STATUS",
    help="Only runs with this status, such as failed, running or interrupted.",
)
@limit_option
@json_option
def runs(
    pipeline: str | None, named: str | None, status: RunStatus | None, limit: int, as_json: bool
) -> None:
    """List runs, newest first: all of them, or those of PIPELINE."""
    store = open_store()
    found = list_runs(store, pipeline=pipeline or named, status=status)
    listed = islice(found, limit or None)
    if as_json:
        print_bytes(list_chunks(run_chunks(RunRecord.load(store, run)) for run, _ in listed))
    elif rows := [_row(store, run) for run in listed]:
        print_table(["RUN", "PIPELINE", "STATUS", "STARTED", "TOOK", "STAGE"], rows)
    else:
        filtered = pipeline or named or status
        note("No runs match." if filtered else "No runs yet. Start one with: headway run FILE")
    if not as_json and any(row[2] is RunStatus.WAITING for row in rows):
        note("To see how to answer a waiting run: headway show RUN")
    if next(found, None):
        note(f"These are the newest {limit:,}. List more with --limit.")


def _row(store: Store, listed: ListedRun) -> list[str]:
    run, status = listed
    end = None if status is RunStatus.INTERRUPTED else run.finished_at or time.time()
    took = "" if end is None else format_duration(end - run.started_at)
    asking = asking_lines(waiting_state(store, run)) if status is RunStatus.WAITING else []
    stage = one_line(asking[0])[:_ASKING_CHARS] if asking else run.ending_stage or ""
    return [run.run_id, run.pipeline, status, local_time(run.started_at), took, stage]


@click.command()
@run_argument
@json_option
def show(run: str, as_json: bool) -> None:
    """Show how a run stands: its stages, attempts and time, and what to do next."""
    (print_record if as_json else print_run)(RunRecord.load(open_store(), run))


@click.command()
@click.option("--older-than", type=DURATION, required=True, help="Since the run ended, such as 30d.")
@click.option("--dry-run", is_flag=True, help="Only count.")
@json_option
def prune(older_than: float, dry_run: bool, as_json: bool) -> None:
    """Delete old runs with their artifacts and logs.

    Runs that have not ended, need attention or have an open dead letter are kept.
    """
    store = open_store()
    removed, kept = prune_store(store, time.time() - older_than, dry_run=dry_run)
    if as_json:
        print_json({"removed": removed, "kept": kept, "dry_run": dry_run})
        return
    text = f"{'Would delete' if dry_run else 'Deleted'} {counted(removed, 'run')}."
    print_lines([f"{text} Kept {kept:,} that a person has yet to deal with." if kept else text])
    if kept and store.letters.count(statuses=OPEN):
        print_lines(["  headway dlq list"])
    # Closing its letter does not put such a run right.
    if kept and store.runs.newest(status=RunStatus.NEEDS_ATTENTION, limit=1):
        print_lines(["  headway runs --status needs_attention"])
