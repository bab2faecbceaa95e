"""The `logs` and `artifact` commands print what stages wrote."""

from __future__ import annotations

import functools
from pathlib import Path

import click

from headway.cli.log_view import print_logs, print_logs_as_json
from headway.cli.options import (
    attempt_option,
    item_option,
    json_option,
    optional_stage_argument,
    run_argument,
)
from headway.cli.output import note, print_bytes, print_json
from headway.cli.tables import print_table
from headway.core.artifacts import Blob
from headway.core.errors import UsageError
from headway.core.paths import path_of
from headway.core.quantities import format_size
from headway.core.status import ArtifactState
from headway.store import open_store
from headway.views.hidden_secrets import secrets_to_hide
from headway.views.item_rows import item_rows
from headway.views.item_tables import csv_lines, json_lines
from headway.views.phrasing import counted
from headway.views.queries import choose_artifact, choose_file, verified_chunks
from headway.views.records import RunRecord


@click.command()
@run_argument
@optional_stage_argument
@item_option
@attempt_option
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the run ends.")
@json_option
def logs(
    run: str, stage: str | None, item: int | None, attempt: int | None, follow: bool, as_json: bool
) -> None:
    """Print what a run's stages, or STAGE, wrote to stderr."""
    if follow and as_json:
        raise UsageError("--json prints the logs as they are now. Leave out --follow.")
    if as_json:
        print_logs_as_json(run, stage, item=item, attempt=attempt)
    else:
        print_logs(run, stage, item=item, attempt=attempt, follow=follow)


@click.command()
@run_argument
@optional_stage_argument
@item_option
@click.option("--partial", is_flag=True, help="Output that was set aside unverified, the latest first.")
@attempt_option
@click.option("--files", "list_files", is_flag=True, help="List the files that it left in HEADWAY_OUT.")
@click.option("--file", metavar="NAME", help="Print one of those files.")
@click.option("--save-files", type=click.Path(path_type=Path), metavar="FOLDER", help="Copy them all there.")
@click.option(
    "--format",
    "table",
    type=click.Choice(["jsonl", "csv"]),
    help="A fan-out's items, one to a row, failures included.",
)
@click.option("--json", "as_json", is_flag=True, help="Print its digest, size and files.")
def artifact(
    run: str,
    stage: str | None,
    item: int | None,
    partial: bool,
    attempt: int | None,
    list_files: bool,
    file: str | None,
    save_files: Path | None,
    table: str | None,
    as_json: bool,
) -> None:
    """Print a stage's validated output, byte for byte. Without STAGE, the run's output.

    With --attempt, what that attempt gave, even if it has been redone, rejected or compensated since.
    """
    if sum((list_files or as_json, file is not None, save_files is not None)) > 1:
        raise UsageError("Give only one of --files (or --json), --file and --save-files.")
    record = RunRecord.load(open_store(), run)
    stage = stage or record.output_stage.path
    if table is not None:
        if any((partial, attempt, list_files, as_json, file, save_files)):
            raise UsageError("--format prints every item as it stands now. Leave out the other options.")
        rows = functools.partial(item_rows, record, path_of(stage, item))
        return print_bytes(csv_lines(rows) if table == "csv" else json_lines(rows()))
    chosen = choose_artifact(record, stage, item=item, partial=partial, attempt=attempt)
    files = dict(sorted((chosen.files or {}).items()))
    if as_json:
        print_json(
            {
                "artifact_state": ArtifactState.PARTIAL_UNVERIFIED if partial else ArtifactState.VALIDATED,
                "format": chosen.format,
                **_described(chosen.body),
                "files": {name: _described(blob) for name, blob in files.items()},
            }
        )
    elif list_files:
        print_table(["FILE", "SIZE"], [[name, format_size(blob.size)] for name, blob in files.items()])
    elif save_files is not None:
        _save(record, files, save_files)
    else:
        chunks = verified_chunks(record, chosen.body if file is None else choose_file(chosen, file))
        if partial and chosen.secrets_at:
            secrets = secrets_to_hide(record.state.run, record.artifacts, chosen)
            chunks = iter([secrets.mask_bytes(b"".join(chunks))])
        print_bytes(chunks)


def _described(blob: Blob) -> dict[str, object]:
    return {"digest": blob.digest, "bytes": blob.size}


def _save(record: RunRecord, files: dict[str, Blob], folder: Path) -> None:
    for name in files:
        if (folder / name).exists():
            raise UsageError(f"{folder / name} exists, so nothing was saved. Choose an empty folder.")
    for name, blob in files.items():
        chunks = verified_chunks(record, blob)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("xb") as file:
            file.writelines(chunks)
    note(f"Saved {counted(len(files), 'file')} in {folder}.")
