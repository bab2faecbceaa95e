"""Parameters that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import click

from headway.cli import completion
from headway.core.errors import UsageError
from headway.core.quantities import parse_duration

DEFAULT_LIMIT = 50
_Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def combine(*parameters: _Decorator) -> _Decorator:
    """Make one decorator that adds all of these parameters to a command, in this order."""
    return lambda command: reduce(lambda inner, add: add(inner), reversed(parameters), command)


def _duration(value: Any) -> float:
    try:
        return parse_duration(value)
    except UsageError as error:
        raise click.BadParameter(str(error)) from None


DURATION = click.types.FuncParamType(_duration)
"""It converts a duration such as `30d` to seconds."""
DURATION.name = "duration"

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
quiet_option = click.option("-q", "--quiet", is_flag=True, help="Say nothing unless a person is needed.")
detach_option = click.option(
    "--detach", is_flag=True, help="Print the run's id and return. The run goes on in the background."
)
item_option = click.option(
    "--item", type=click.IntRange(min=0), metavar="I", help="One item of a fan-out, counted from 0."
)
attempt_option = click.option(
    "--attempt", type=click.IntRange(min=1), metavar="N", help="One attempt, counted from 1."
)
limit_option = click.option(
    "-n",
    "--limit",
    type=click.IntRange(0, 10**9),
    default=DEFAULT_LIMIT,
    metavar="N",
    help=f"List at most this many ({DEFAULT_LIMIT}); 0 lists all.",
)
file_argument = click.argument("file", type=click.Path(readable=False))
run_argument = click.argument("run", shell_complete=completion.runs)
stage_argument = click.argument("stage", shell_complete=completion.stages)
optional_stage_argument = click.argument("stage", required=False, shell_complete=completion.stages)
files_argument = click.argument(
    "files", metavar="FILE...", nargs=-1, required=True, type=click.Path(readable=False)
)
pipeline_filter = combine(
    click.argument("pipeline", required=False),
    click.option("--pipeline", "named", metavar="NAME", help="The same as PIPELINE."),
)
retry_options = combine(
    click.option(
        "--from",
        "from_stage",
        metavar="STAGE",
        shell_complete=completion.stages,
        help="Redo from this stage on.",
    ),
    click.option(
        "--failed-items",
        is_flag=True,
        help="Run only the items that did not succeed, and what depends on them.",
    ),
    click.option(
        "--repeat-effects",
        is_flag=True,
        help="Allow an effect that happened, or may have in part, to run again.",
    ),
    click.option(
        "--revision",
        type=click.IntRange(min=1),
        metavar="N",
        help="The run's revision when you looked at it. The retry is refused if it has gone on since.",
    ),
    quiet_option,
    json_option,
)
