"""The `step` command makes a step of a command, for stages that are shell scripts or in other languages."""

from __future__ import annotations

import sys
from typing import Any

import click


@click.command(context_settings={"allow_interspersed_args": True})
@click.argument("name")
@click.argument("command", nargs=-1, required=True, metavar="-- CMD...")
@click.option("--effect", is_flag=True, default=None, help="It changes the outside world.")
@click.option("--key", help="What tells this call from others, in place of the command's words.")
@click.option("--idempotent", is_flag=True, default=None, help="It is safe to repeat with $HEADWAY_KEY.")
@click.option("--approved-by", metavar="human", help="Wait for a person's approval.")
@click.option("--reconcile", metavar="TEXT", help="A shell command that says whether it happened.")
@click.option("--settle", metavar="DURATION", help="How long its request may still land.")
@click.option("--compensate", metavar="TEXT", help="A shell command that undoes it.")
def step(name: str, command: tuple[str, ...], key: str | None, **options: Any) -> int:
    """Run CMD as a step of the stage around it, and print its stdout.

    When the stage runs again, a step that finished prints the same without running. Outside a stage,
    CMD is simply run.
    """
    from headway.execution.steps.commands import run_as_step

    given = {option: value for option, value in options.items() if value is not None}
    code, stdout = run_as_step(name, list(command), key, given)
    sys.stdout.buffer.write(stdout)
    sys.stdout.buffer.flush()
    return code
