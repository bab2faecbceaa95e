"""This module checks what a stage's prompts, expressions and parameters refer to, once all are known."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from importlib.machinery import PathFinder

from msgspec.structs import replace

from headway.authoring.control_flow import expressions_of
from headway.authoring.namespaces import Namespace
from headway.authoring.signatures import Signature
from headway.core.errors import UsageError
from headway.core.program import Program
from headway.core.spec import (
    INDEX,
    INPUT,
    ITEM,
    PREVIOUS,
    Call,
    Expression,
    Group,
    PipelineSpec,
    Prompt,
    StageSpec,
    Wait,
)
from headway.core.suggestions import did_you_mean
from headway.runtime.option_errors import OptionError, keys_to, under


def check_references(program: Program, names: Namespace, signatures: Mapping[str, Signature]) -> None:
    stage, inputs = program.spec.by_name[names.name], program.spec.inputs
    for key, template in _templates(stage, names):
        from headway.models import templates

        known = {INPUT, *program.graph.visible(stage.name), *names.values, *((INDEX,) if names.batch else ())}
        with under(key):
            templates.check(template, known, inputs, "question" if key == "wait_for" else "prompt")
            _check_previous(program, names, templates.fields_in(template, PREVIOUS))
    for keys, expression in expressions_of(stage):
        from headway.runtime.expressions import fields_in

        with under(*keys):
            for name in sorted(fields_in(expression.text, INPUT) - inputs.keys()):
                advice = did_you_mean(name, inputs) or " Add it to inputs."
                raise UsageError(f'the expression uses "input.{name}", which is not an input.{advice}')
            _check_previous(program, names.at(str(keys[0])), fields_in(expression.text, PREVIOUS))
    for key, signature in signatures.items():
        _check_parameters(program, names, key, signature)


def check_modules(spec: PipelineSpec) -> None:
    """Refuse two folders' modules of one name, since a process can import only one of them."""
    folders: dict[str, str] = {}
    for stage in spec.stages if len(spec.folders) > 1 else ():
        for call in (action for action in stage.actions if isinstance(action, Call) and not action.inline):
            module, folder = re.split("[.:]", call.target)[0], spec.folder_of(stage)
            if PathFinder.find_spec(module, [folder]) and folders.setdefault(module, folder) != folder:
                message = f'{folders[module]} and {folder} each have a module "{module}". Rename one.'
                raise OptionError(message, *keys_to(stage.name))


def with_columns(stages: list[StageSpec], written: Mapping[str, Namespace]) -> tuple[StageSpec, ...]:
    """Give each fan-out over a file the columns that its prompts and expressions ask of a row."""
    columns = {
        stage.name: set(stage.fan_out.columns) for stage in stages if stage.fan_out and stage.fan_out.file
    }
    for stage in stages if columns else ():
        if (names := written.get(stage.name)) and names.batch in columns:
            columns[names.batch] |= _fields_read(stage, names, ITEM)
    return tuple(
        replace(stage, fan_out=replace(stage.fan_out, columns=tuple(sorted(columns[stage.name]))))
        if stage.fan_out and stage.fan_out.file
        else stage
        for stage in stages
    )


def _fields_read(stage: StageSpec, names: Namespace, name: str) -> set[str]:
    fields: set[str] = set()
    for _, template in _templates(stage, names):
        from headway.models import templates

        fields |= templates.fields_in(template, name)
    for _, expression in expressions_of(stage):
        from headway.runtime import expressions

        fields |= expressions.fields_in(expression.text, name)
    return fields


def _templates(stage: StageSpec, names: Namespace) -> Iterator[tuple[str, str]]:
    if isinstance(prompt := stage.action, Prompt):
        yield "prompt" if "prompt" in names.options else "prompt_file", prompt.template
        if prompt.system is not None:
            yield "system", prompt.system
        yield from (("attach", each.path) for each in prompt.attach)
    elif isinstance(stage.action, Wait) and stage.action.has_template_marks:
        yield "wait_for", stage.action.question


def _check_previous(program: Program, names: Namespace, fields: set[str]) -> None:
    members = [stage.short_name.replace("-", "_") for stage in program.spec.members(names.loop or "")]
    for field in sorted(fields - set(members)) if names.loop and members else ():
        advice = did_you_mean(field, members) or f" It has: {', '.join(members[:20])}."
        raise UsageError(f'"previous" is the last round of {names.loop}, which has no "{field}".{advice}')


def _check_parameters(program: Program, names: Namespace, key: str, signature: Signature) -> None:
    """Refuse a parameter that would be given None, and whose annotation does not allow that."""
    at = () if key == "call" and callable(names.options["call"]) else (key,)
    seen = names.at(key, [stage.name for stage in program.spec.members(names.name)])
    for parameter in signature.parameters:
        if parameter.allows_none:
            continue
        source = seen.stage_called(parameter.name)
        if parameter.name == PREVIOUS and seen.loop:
            reason = "there is no round before the first"
        elif source not in (None, names.name) and _may_lack(program, names, str(source), key):
            reason = f'"{source}" may be skipped by a "when"'
        else:
            continue
        advice = f'Allow None, as in "{parameter.name}: ... | None".'
        raise OptionError(f'the parameter "{parameter.name}" may get None, since {reason}. {advice}', *at)


def _may_lack(program: Program, names: Namespace, source: str, key: str) -> bool:
    """A stage whose own `when` is the same as its source's, or asks about it, has seen to the matter."""
    stages = program.spec.by_name
    guarded = (each for each in names.around() if not (key == "when" and each is names))
    for condition in filter(None, (stages[each.name].when for each in guarded)):
        if _subject(program, condition) == _subject(program, stages[source].when):
            return False
        named = condition.reads if isinstance(condition, Expression) else condition.parameters
        if source in named or stages[source].short_name in named:
            return False
    return _may_be_skipped(program, stages[source])


def _subject(program: Program, condition: Expression | Call | None) -> object:
    return program.functions[condition.target] if isinstance(condition, Call) else condition


def _may_be_skipped(program: Program, stage: StageSpec) -> bool:
    if stage.fan_out is not None:
        return stage.when is not None and not stage.fan_out.filters
    if stage.when is not None or not isinstance(stage.action, Group):
        return stage.when is not None
    # Without `output`, a group's branches may between them cover every case, which cannot be told here.
    members = program.spec.members(stage.name)
    output = program.spec.by_name.get(stage.action.output or "", members[0] if len(members) == 1 else None)
    return output is not None and _may_be_skipped(program, output)
