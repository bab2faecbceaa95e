"""The `run` and `exec` commands start a new run."""

from __future__ import annotations

import os
from hashlib import sha256
from pathlib import Path
from typing import Any

import click

from headway.authoring import check_environment, load
from headway.cli.options import DURATION, detach_option, file_argument, json_option, quiet_option
from headway.core.errors import UsageError
from headway.core.program import Program
from headway.execution.keepers.pool import warm_up_early


def _not_empty(context: click.Context, parameter: click.Parameter, key: str | None) -> str | None:
    if key == "":
        raise UsageError(
            "--key is empty, as it is when a variable is not set. Give it a value, or leave it out."
        )
    return key


_key_option = click.option(
    "--key", metavar="K", callback=_not_empty, help="A second start with this key gives the first run."
)


@click.command()
@file_argument
@click.option("-i", "--input", "pairs", metavar="NAME=VALUE", multiple=True, help="One input; repeatable.")
@click.option(
    "--input-file",
    type=click.Path(path_type=Path, readable=False),
    metavar="F",
    help="Inputs as a JSON or YAML object.",
)
@_key_option
@detach_option
@quiet_option
@json_option
def run(
    file: str,
    pairs: tuple[str, ...],
    input_file: Path | None,
    key: str | None,
    detach: bool,
    quiet: bool,
    as_json: bool,
) -> None:
    """Run the pipeline in FILE, which is YAML or script.py[:name].

    Progress goes to stderr, and the run's output alone to stdout. Ctrl-C cancels the run.
    """
    if detach:
        from headway.cli import detaching

        detaching.detach([lambda background: background.start(*_read(file, pairs, input_file), key)], as_json)
    program, given = _read(file, pairs, input_file)
    from headway.cli.driving import drive

    drive(lambda engine, watch: engine.run(program, given, key=key, watch=watch), quiet, as_json)


def _read(file: str, pairs: tuple[str, ...], input_file: Path | None) -> tuple[Program, dict[str, Any]]:
    from headway.authoring.inputs import parse_input

    program = load(file)
    warm_up_early(program.spec)
    given = parse_input(program.spec, pairs, input_file)
    if not os.environ.get("HEADWAY_TEMPORAL"):  # With Temporal, only the workers' environment counts.
        check_environment(program)
    return program, given


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.option(
    "--deadline", type=DURATION, required=True, help="For everything, the time to stop it included."
)
@click.option(
    "--attempts",
    type=click.IntRange(min=1),
    metavar="N",
    help="Tries in all (1), and of each relayed model call (3).",
)
@click.option("--attempt-timeout", type=DURATION, help="The limit on one try.")
@click.option("--idle-timeout", type=DURATION, help="The limit on time without output.")
@click.option("--grace", type=DURATION, help="Time to stop it: SIGTERM, then SIGKILL after half.")
@click.option(
    "--overlap",
    type=click.Choice(["allow", "forbid", "replace"]),
    help="If the last run of this name is still going (allow).",
)
@click.option("--spend", type=click.FloatRange(min=0), metavar="USD", help="A cap on its model calls.")
@click.option(
    "--model",
    "models",
    metavar="NAME",
    multiple=True,
    help="A model to fall back to, or an entry in braces; repeatable.",
)
@click.option("--gateway/--no-gateway", default=None, help="Relay its model calls (with --spend or --model).")
@click.option(
    "--replay", is_flag=True, default=None, help="Replay finished model calls after an interruption."
)
@click.option("--name", help="What its runs are kept under; by default, one for this command and folder.")
@_key_option
@json_option
@click.argument("command", nargs=-1, required=True, metavar="-- CMD...")
def exec_(command: tuple[str, ...], name: str | None, key: str | None, as_json: bool, **limits: Any) -> None:
    """Run one command inside a deadline, and stop every process that it started.

    Its stderr is passed on as it comes and its stdout when it ends. Headway adds nothing unless it fails.
    """
    from headway.authoring.command import command_program
    from headway.cli import stdin

    if limits["deadline"] == 0:
        raise UsageError("--deadline must be more than 0.")
    limits["spend"] = None if limits["spend"] is None else {"run": limits["spend"]}
    limits["models"] = list(map(_entry_in, limits["models"])) or None
    stdin.check_before()
    program = command_program(command, name=name or _name_of(command), **limits)
    warm_up_early(program.spec)
    from headway.cli.driving import finish, wait_for
    from headway.cli.log_view import CommandScreen
    from headway.cli.progress import Progress

    record = wait_for(
        lambda engine, watch: engine.run(program, {}, key=key, watch=watch), Progress(screen=CommandScreen)
    )
    if record.exit_code == 0:
        stdin.check_after(record.run_id)
    finish(record, as_json=as_json, quiet=True, even_partial=True)


def _entry_in(text: str) -> object:
    """Read a model's name, or an entry such as `{model: openai/llama4, price: {input: 0, output: 0}}`."""
    if not text.lstrip().startswith("{"):
        return text
    from headway.authoring.yaml_tree import parse_yaml

    return parse_yaml(text, Path("--model"))


def _name_of(command: tuple[str, ...]) -> str:
    """Name a command after itself and its folder, so that `--overlap` never confuses two jobs."""
    digest = sha256(b"\0".join(map(os.fsencode, (os.getcwd(), *command)))).hexdigest()
    program = "".join(filter(str.isprintable, os.path.basename(command[0])))
    return f"{program[:30]}-{digest[:8]}"
