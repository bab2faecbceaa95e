"""The `init`, `check` and `schema` commands help to write a pipeline file."""

from __future__ import annotations

import shlex
import sys
from importlib.resources import files
from pathlib import Path

import click

from headway.authoring import json_schema, load
from headway.cli.options import file_argument, json_option
from headway.cli.output import is_terminal, print_json, print_lines
from headway.cli.plan import Plan, plan_of, stage_notes
from headway.cli.tables import print_table
from headway.core.errors import UsageError
from headway.core.graph import Graph
from headway.core.quantities import format_duration
from headway.views.phrasing import counted
from headway.views.spend_notes import UNSEEN, is_capped

_STARTER = "pipeline.yaml"


@click.command()
@click.argument("file", type=click.Path(path_type=Path, readable=False), default=_STARTER)
def init(file: Path) -> None:
    """Write a starter pipeline to FILE (pipeline.yaml). It never overwrites one."""
    path = file / _STARTER if file.is_dir() else file
    if path.suffix == ".py":
        raise UsageError(f"The starter is YAML, so it cannot be {path}. Give a name that ends in .yaml.")
    starter = files("headway.cli").joinpath("starter.yaml").read_text(encoding="utf-8")
    try:
        created = path.open("x", encoding="utf-8")
    except FileExistsError:
        raise UsageError(f"{path} exists, and was left as it is. Name another: headway init FILE") from None
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Name another: headway init FILE") from None
    try:
        with created:
            created.write(starter.replace(_STARTER, path.name))
    except OSError as error:
        path.unlink()
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
    quoted = shlex.quote(str(path))
    print_lines([f"Wrote {path}. Next:", f"  headway check {quoted}", f"  headway run {quoted}"])


@click.command()
@file_argument
@json_option
def check(file: str, as_json: bool) -> None:
    """Validate the pipeline in FILE, and show how its deadline is shared out. No stage runs."""
    program = load(file)
    plan = plan_of(program)
    if as_json:
        print_json(plan)
    else:
        _print_plan(program.graph, plan)


def _print_plan(graph: Graph, plan: Plan) -> None:
    count = counted(len(plan.stages), "stage")
    deadline, grace = map(format_duration, (plan.deadline_seconds, plan.termination_grace_seconds))
    print_lines([f"{plan.pipeline} is valid: {count}, deadline {deadline}, grace {grace}.", ""])
    if is_terminal(sys.stdout):
        from headway.cli.timelines import draw_plan

        draw_plan(plan)
    else:
        rows = []
        for stage in plan.stages:
            figures = (
                *(stage.budget_seconds, stage.reserve_seconds, stage.reserved_downstream_seconds),
                *(stage.at_least_seconds, stage.at_most_seconds, stage.ends_by_seconds),
            )
            rows.append([stage.name, *("-" if at is None else format_duration(at) for at in figures)])
        print_table(["STAGE", "BUDGET", "RESERVE", "LEAVES", "AT LEAST", "AT MOST", "ENDS BY"], rows)
    details = ((stage, stage_notes(graph, stage)) for stage in plan.stages)
    if lines := [f"{stage.name}: {', '.join(parts)}" for stage, parts in details if parts]:
        print_lines(["", *lines])
    if any(stage.gateway and is_capped(graph.spec, graph.nodes[stage.name].spec) for stage in plan.stages):
        print_lines(["", f"A spend cap cannot see {UNSEEN}."])


@click.command()
@click.option("--json", is_flag=True, hidden=True, expose_value=False)
def schema() -> None:
    """Print the JSON Schema of pipeline files, for editors."""
    print_json(json_schema())
