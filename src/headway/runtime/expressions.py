"""This module checks and evaluates the sandboxed Jinja expressions of `when`, `until` and `with`.

They are stricter than plain Jinja, so that a mistake is an error and never passes for false.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, reduce
from typing import Any

from jinja2 import StrictUndefined, Template, TemplateSyntaxError, Undefined, meta, nodes
from jinja2.compiler import operators
from jinja2.runtime import Context
from jinja2.tests import TESTS
from jinja2.visitor import NodeTransformer

from headway.core.errors import UsageError
from headway.runtime.jinja_data import DataEnvironment, no_field, to_json
from headway.runtime.json_data import describe
from headway.runtime.strict_operators import COMPARISONS, FILTERS

_SYNTAX_ADVICE = {
    r"\{\{": " Write it without {{ and }}.",
    r"&&|\|\||!(?!=)": ' Write "and", "or" and "not" as words.',
    r"^[\w./:@-]+$": " For text, put it in both kinds of quotes, as in \"'007'\".",
}


class _Method(StrictUndefined):
    """`label.title` finds a method where a field was meant. It can be called, and is undefined otherwise."""

    __slots__ = ("method",)
    method: Callable[..., Any]


class _Environment(DataEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        return _guarded(super().getattr(obj, attribute), obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        return _guarded(super().getitem(obj, argument), obj, argument)

    def call(self, context: Context, called: Any, /, *args: Any, **kwargs: Any) -> Any:
        function = called.method if isinstance(called, _Method) else called
        return super().call(context, function, *args, **kwargs)


def _guarded(found: Any, owner: Any, name: object) -> Any:
    if isinstance(found, Undefined):
        return StrictUndefined(no_field(owner, name))
    if not callable(found):
        return found
    guarded = _Method(no_field(owner, name))
    guarded.method = found
    return guarded


class _StrictOperators(NodeTransformer):
    """Replaces comparisons with tests, and checks each value that is taken as true or false."""

    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:
        self.generic_visit(node)
        lefts = [node.expr, *(each.expr for each in node.ops)]
        pairs: list[nodes.Expr] = [
            nodes.Test(left, operators[each.op], [each.expr], [], None, None)
            for left, each in zip(lefts, node.ops, strict=False)
        ]
        return reduce(nodes.And, pairs)

    def _check_truth(self, node: nodes.Node) -> nodes.Node:
        self.generic_visit(node)
        tested = node.fields[0]
        setattr(node, tested, nodes.Filter(getattr(node, tested), "truth", [], [], None, None))
        return node

    visit_Not = visit_And = visit_Or = visit_CondExpr = _check_truth


_environment = _Environment(undefined=StrictUndefined)
_environment.filters |= {"tojson": to_json, **FILTERS}
# Jinja has several names for each comparison, as in `selectattr("n", "equalto", 3)`.
_strict = {TESTS[sign]: test for sign, test in COMPARISONS.items() if sign in TESTS}
_environment.tests = {name: _strict.get(test, test) for name, test in TESTS.items()} | COMPARISONS
_environment.globals.clear()


def parse(text: str) -> nodes.Template:
    """Return a template that sets `result`. Raise `UsageError` unless `text` is one valid expression."""
    try:
        tree = _environment.parse(f"{{% set result = {text} %}}")
        if len(tree.body) != 1:
            raise TemplateSyntaxError("it is not one expression", 1)
        meta.find_undeclared_variables(tree)  # This finds unknown filters and tests.
    except (TemplateSyntaxError, RecursionError) as error:
        advice = next((said for pattern, said in _SYNTAX_ADVICE.items() if re.search(pattern, text)), "")
        reason = str(error).rstrip(".")
        reason = re.sub(r"(token )?'end of statement block'", "its end", reason)
        raise UsageError(f"{describe(text)} is not a valid expression: {reason}.{advice}") from None
    return tree


@lru_cache(maxsize=2048)
def names_in(text: str) -> frozenset[str]:
    return frozenset(meta.find_undeclared_variables(parse(text)))


def fields_in(text: str, name: str) -> set[str]:
    """Return each FIELD of `name.FIELD` that must exist. Behind a test or a default, any may be absent."""
    tree = parse(text)
    has_default = any(each.name in ("default", "d") for each in tree.find_all(nodes.Filter))
    if has_default or tree.find(nodes.Test) or any("in" in each.op for each in tree.find_all(nodes.Operand)):
        return set()
    called = [call.node for call in tree.find_all(nodes.Call)]
    return {
        node.attr
        for node in tree.find_all(nodes.Getattr)
        if isinstance(node.node, nodes.Name) and node.node.name == name and node not in called
    }


def literal_in(text: str) -> Any:
    """Return the value of an expression that is only a text, number or boolean. Otherwise return None."""
    node = next(parse(text).find_all(nodes.Assign)).node
    return node.value if isinstance(node, nodes.Const) else None


def holds(text: str, value_of: Callable[[str], Any]) -> bool:
    return as_verdict(evaluate(text, value_of), describe(text))


def as_verdict(value: object, subject: str) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"{subject} gave {describe(value)}, not true or false. Compare it with something.")
    return value


def evaluate(text: str, value_of: Callable[[str], Any]) -> Any:
    """Return an expression's value, which is None for an `if` with no `else`. Raise `UsageError`."""
    values = {name: _trimmed(value_of(name)) for name in names_in(text)}
    try:
        return _as_data(vars(_compiled(text).make_module(values))["result"])
    except Exception as error:
        raise UsageError(f"{describe(text)} cannot be worked out: {str(error).rstrip('.')}.") from None


def _trimmed(value: Any) -> Any:
    """Take off the last line ending, which commands print, as `$(...)` does."""
    return value.rstrip("\r\n") if isinstance(value, str) else value


def _as_data(value: Any) -> Any:
    if isinstance(value, Undefined):
        return bool(value) or None  # A strict one raises its error here.
    if isinstance(value, Mapping):
        return {key: _as_data(member) for key, member in value.items()}
    if isinstance(value, list | tuple | Iterator):
        return [_as_data(member) for member in value]
    return value


@lru_cache(maxsize=2048)
def _compiled(text: str) -> Template:
    tree = _StrictOperators().visit(parse(text))
    return _environment.from_string(tree.set_lineno(1).set_environment(_environment))
