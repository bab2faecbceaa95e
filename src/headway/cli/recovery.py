"""The `resume`, `retry` and `reconcile` commands go on with a run that stopped."""

from __future__ import annotations

from operator import methodcaller
from typing import Any, BinaryIO

import click

from headway.cli.driving import drive
from headway.cli.options import (
    detach_option,
    item_option,
    json_option,
    quiet_option,
    retry_options,
    run_argument,
    stage_argument,
)
from headway.core.errors import UsageError

MAX_OUTPUT_BYTES = 16 * 2**20


@click.command()
@run_argument
@click.argument("more", nargs=-1, metavar="")
@detach_option
@quiet_option
@json_option
def resume(run: str, more: tuple[str, ...], detach: bool, quiet: bool, as_json: bool) -> None:
    """Go on with an interrupted run, under the deadline that it had.

    Finished stages are not redone. Past the deadline it only puts things right.
    With --detach, it takes several runs.
    """
    if detach:
        from headway.cli import detaching

        detaching.detach([methodcaller("carry_on", each) for each in (run, *more)], as_json)
    if more:
        raise UsageError("Give one run, or add --detach to resume several in the background.")
    drive(lambda engine, watch: engine.resume(run, watch=watch), quiet, as_json)


@click.command()
@run_argument
@retry_options
def retry(run: str, quiet: bool, as_json: bool, **options: Any) -> None:
    """Give an ended run a fresh deadline, under the same id.

    The pipeline is read again, and validated artifacts are kept.
    """
    drive(lambda engine, watch: engine.retry(run, watch=watch, **options), quiet, as_json)


@click.command()
@run_argument
@stage_argument
@item_option
@click.option(
    "--attempt",
    type=click.IntRange(min=1),
    metavar="N",
    help="The attempt that you checked. The answer is refused if there has been another.",
)
@click.option("--happened", is_flag=True, help="It took place, and is not run again.")
@click.option("--not-happened", is_flag=True, help="It did not, and no request of it can still land.")
@click.option("--undone", is_flag=True, help="It counts as having happened, but does not stand now.")
@click.option("--output", type=click.File("rb"), help="With --happened: its artifact; - is stdin.")
@click.option("--fresh-deadline", is_flag=True, help="Give the rest of the run a new deadline and budgets.")
@click.option("--allow-timeout", is_flag=True, help="Take the answer even if the run then has no time left.")
@quiet_option
@json_option
def reconcile(
    run: str, not_happened: bool, output: BinaryIO | None, quiet: bool, as_json: bool, **answer: Any
) -> None:
    """Say whether an effect in doubt happened, and go on with the run."""
    if answer["happened"] == (not_happened or answer["undone"]):
        raise UsageError("Look at the outside system, then give either --happened or --not-happened.")
    if output is not None and not answer["happened"]:
        raise UsageError("An effect that did not happen has no output. Leave out --output.")
    data = None if output is None else _read_artifact(output)
    drive(lambda engine, watch: engine.reconcile(run, output=data, watch=watch, **answer), quiet, as_json)


def _read_artifact(file: BinaryIO) -> bytes:
    data = file.read(MAX_OUTPUT_BYTES + 1)
    if len(data) > MAX_OUTPUT_BYTES:
        raise UsageError(
            f"{file.name} is over 16 MiB, the limit for --output. Give an output that points to it."
        )
    return data
