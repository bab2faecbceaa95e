"""This module reads the expressions of `when`, `until` and `with`, and the source of `for_each`."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from headway.authoring.namespaces import Namespace
from headway.core.errors import UsageError
from headway.core.paths import variable_for
from headway.core.spec import INDEX, INPUT, ITEM, PREVIOUS, Call, Expression, FanOut, StageSpec
from headway.core.suggestions import did_you_mean
from headway.runtime.json_data import as_json, python_types
from headway.runtime.option_errors import KeyPath

ROW_FILE_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json")
_ADVICE = {
    **dict.fromkeys((ITEM, INDEX), ' Only a stage with "for_each", or inside one, has it.'),
    PREVIOUS: ' Only a stage with "until", or inside one, has it, and not in its own "when".',
    **dict.fromkeys(("null", "nil", "NULL"), ' Write "none", as in "x is not none".'),
}


def expression(text: str, names: Namespace, *, sees_itself: bool = False) -> Expression:
    """Check that an expression names only what the stage can see, and find the stages among those names."""
    from headway.runtime.expressions import names_in

    values = {INPUT, *names.values, *((INDEX,) if names.batch else ())}
    stages = {
        short.replace("-", "_"): full
        for short, full in names.stages.items()
        if sees_itself or full != names.name
    }
    used = sorted(names_in(text) - values)
    for name in used:
        if name not in stages:
            known = sorted({*values, *stages})
            advice = _ADVICE.get(name) or _inside_a_group(name, names) or did_you_mean(name, known)
            if not advice:
                meant = text if re.fullmatch(r"[\w.@/-]+", text) else name
                advice = f""" It can use: {", ".join(known[:20])}. For text, write "'{meant}'"."""
            raise UsageError(f'the expression uses "{name}", which is not defined here.{advice}')
    return Expression(text, tuple(stages[name] for name in used))


def _inside_a_group(name: str, names: Namespace) -> str:
    for full in names.everywhere:
        group, _, short = full.rpartition("/")
        if group and variable_for(short) == name and short not in names.stages:
            return (
                f' It is inside the group "{group}", and only that group\'s artifact is seen from outside. '
                f'Name the group, and give it "output: {short}".'
            )
    return ""


def expressions_of(stage: StageSpec) -> Iterator[tuple[KeyPath, Expression]]:
    """Yield each of a stage's expressions, with the keys under which it is written."""
    for key, condition in (("when", stage.when), ("until", stage.loop and stage.loop.until)):
        if isinstance(condition, Expression):
            yield (key,), condition
    if stage.used:
        yield from ((("with", name), each) for name, each in stage.used.arguments.items())


def fan_out(
    names: Namespace, when: Expression | Call | None, folder: Path, inputs: Collection[str]
) -> FanOut:
    options, written = names.options, names.options["for_each"]
    rules = {key: options[key] for key in ("strategy", "quorum", "concurrency", "rate") if key in options}
    rules["filters"] = when is not None and not {ITEM, INDEX}.isdisjoint(_names_in(when))
    if isinstance(written, tuple):
        return FanOut(items=tuple(as_json(written)), item_types=python_types([*written]), **rules)
    if isinstance(written, dict):
        return _over_file(written["file"], names, folder, inputs, rules)
    written = names.written_name(written)
    source, *path = written.split(".")
    if written.endswith(ROW_FILE_SUFFIXES) and source not in (INPUT, ITEM, *names.stages):
        raise UsageError(f"for the rows of a file, write {{file: {written}}}.")
    if "" in path or (source == INPUT and not path) or any(mark in source for mark in "{[ "):
        raise UsageError("write stage.path, input.path or a list, such as planner.questions.")
    special = (INPUT, ITEM) if names.outer and names.outer.batch else (INPUT,)
    return FanOut(names.existing(source, *special), tuple(path), **rules)


def _names_in(condition: Expression | Call) -> Collection[str]:
    if isinstance(condition, Call):
        return condition.parameters
    from headway.runtime.expressions import names_in

    return names_in(condition.text)


def _over_file(
    file: str, names: Namespace, folder: Path, inputs: Collection[str], rules: dict[str, Any]
) -> FanOut:
    source, _, name = file.partition(".")
    if source == INPUT and (name in inputs or not file.endswith(ROW_FILE_SUFFIXES)):
        return FanOut(INPUT, (name,), file=True, **rules)
    is_a_value = source in (*names.stages, *names.values) and not file.endswith(ROW_FILE_SUFFIXES)
    if is_a_value and not (folder / file).exists():
        raise UsageError(
            f'a file of rows is read when the run starts, so it cannot come from "{source}". '
            "Have a stage print a JSON list, and name that stage."
        )
    if "{{" in file:
        raise UsageError("write a path, or an input that holds one, such as {file: input.rows}.")
    return FanOut(items=(path_from(folder, file),), file=True, **rules)


def path_from(folder: str | Path, written: str) -> str:
    return os.path.normpath(os.path.join(folder, os.path.expanduser(written)))
