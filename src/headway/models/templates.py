"""This module checks and renders prompts as sandboxed Jinja. A value is never read as a template."""

from __future__ import annotations

from collections.abc import Collection, ItemsView, Iterator, KeysView, Mapping, ValuesView
from functools import lru_cache
from typing import Any

from jinja2 import StrictUndefined, Template, TemplateSyntaxError, Undefined, meta, nodes

from headway.core.errors import PermanentError, UsageError
from headway.core.paths import variable_for as variable_for
from headway.core.spec import INPUT
from headway.core.suggestions import did_you_mean
from headway.models import template_text
from headway.runtime.jinja_data import DataEnvironment, ParsedText, no_field, to_json


def _as_text(value: object) -> object:
    # Filters such as `map` give an iterator, which would print as its address. Jinja's `loop` is one too.
    if isinstance(value, Iterator | KeysView | ValuesView | ItemsView) and not callable(value):
        value = list(value)
    if isinstance(value, dict | list | tuple | bool) and not isinstance(value, ParsedText):
        return to_json(value)
    if callable(value) and not isinstance(value, Undefined):
        raise TypeError(no_field(getattr(value, "__self__", None), getattr(value, "__name__", value)))
    return "" if value is None else value


_environment = DataEnvironment(
    undefined=StrictUndefined,
    finalize=_as_text,
    keep_trailing_newline=True,
    comment_start_string=template_text.COMMENT_START,
    comment_end_string=template_text.COMMENT_END,
)
_environment.filters["tojson"] = to_json


def check(
    template: str, known_names: Collection[str], inputs: Collection[str] | None = None, noun: str = "prompt"
) -> set[str]:
    """Check a template, and return the names it uses. Each `input.NAME` must be in `inputs`, if given."""
    try:
        used = names_in(template)
        template_text.refuse_pasted_syntax(template_text.parse(_environment, template))
    except TemplateSyntaxError as error:
        raise UsageError(
            f"The {noun} is not valid Jinja at its line {error.lineno}: {error.message}"
        ) from None
    known = {variable_for(name): name for name in known_names}
    for name in sorted(used - known.keys()):
        advice = did_you_mean(name, known) or f" It can use: {', '.join(sorted(known)[:20])}."
        raise UsageError(f'The {noun} uses "{name}", which is not defined here.{advice}')
    if inputs is not None and INPUT in used:
        for name in sorted(fields_in(template, INPUT) - set(inputs)):
            advice = did_you_mean(name, inputs) or " Add it to inputs."
            raise UsageError(f'The {noun} uses "input.{name}", which is not an input.{advice}')
    return {known[name] for name in used}


@lru_cache(maxsize=2048)
def names_in(template: str) -> frozenset[str]:
    return frozenset(meta.find_undeclared_variables(template_text.parse(_environment, template)))


def render(template: str, values: Mapping[str, Any], noun: str = "prompt") -> str:
    try:
        return _compiled(template).render(values)
    except Exception as error:
        raise PermanentError(
            f"The {noun} cannot be filled in: {error}. Fix the template or its data."
        ) from None


@lru_cache(maxsize=2048)
def _compiled(template: str) -> Template:
    return _environment.from_string(template_text.parse(_environment, template))


def fields_in(template: str, name: str) -> set[str]:
    """Return the fields of `name` that are printed directly. One behind a test or filter may be absent."""
    tree = template_text.parse(_environment, template)
    printed = (node for output in tree.body if isinstance(output, nodes.Output) for node in output.nodes)
    return {
        node.attr
        for node in printed
        if isinstance(node, nodes.Getattr) and isinstance(node.node, nodes.Name) and node.node.name == name
    }
