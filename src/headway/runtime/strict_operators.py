"""These stand in for Jinja's operators and filters where those would turn a mistake into false or zero.

CSV cells and the output of commands are text, so most such mistakes take text for a number or a boolean.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from jinja2 import filters

from headway.runtime.json_data import describe

_CONVERT = 'convert it with "| int" or "| float"'


def _is_number(value: Any) -> bool:
    try:
        return math.isfinite(float(value))
    except (TypeError, ValueError):
        return False
    except OverflowError:
        return True


def _to_number(name: str, value: Any, default: Any = ..., *more: Any, **options: Any) -> Any:
    number = filters.FILTERS[name](value, None, *more, **options)
    if _is_number(number):
        return number
    if default is ...:
        raise ValueError(
            f'{describe(value)} is not a number (take out other marks with "| replace", '
            f'or give a value for such cases, as in "| {name}(0)")'
        )
    return default


def _mismatch(left: Any, right: Any) -> str | None:
    for text, other in ((left, right), (right, left)):
        if isinstance(text, str) and isinstance(other, int | float):
            advice = "compare it with text" + ("" if isinstance(other, bool) else f", or {_CONVERT}")
            return f"the text {describe(text)} can never equal {describe(other)} ({advice})"
    return None


def _equals(left: Any, right: Any) -> bool:
    if mismatch := _mismatch(left, right):
        raise TypeError(mismatch)
    return bool(left == right)


def _is_in(value: Any, members: Any) -> bool:
    members = list(members) if isinstance(members, Iterator) else members
    if value in members:
        return True
    if members and not isinstance(members, str) and all(_mismatch(value, each) for each in members):
        raise TypeError(_mismatch(value, next(iter(members))))
    return False


def _in_order(compare: Callable[[Any, Any], bool], left: Any, right: Any) -> bool:
    texts = [each for each in (left, right) if isinstance(each, str)]
    if texts and _is_number(left) and _is_number(right):
        raise TypeError(f"{describe(texts[0])} is text, which does not sort as a number does ({_CONVERT})")
    return compare(left, right)


def _truth(value: Any) -> Any:
    if isinstance(value, str) and value.strip().lower() == "false":
        raise TypeError(f"the text {describe(value)} would count as true (compare it with text)")
    return value


COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": _equals,
    "!=": lambda left, right: not _equals(left, right),
    "in": _is_in,
    "not in": lambda value, members: not _is_in(value, members),
    "<": partial(_in_order, operator.lt),
    "<=": partial(_in_order, operator.le),
    ">": partial(_in_order, operator.gt),
    ">=": partial(_in_order, operator.ge),
}
FILTERS: dict[str, Callable[..., Any]] = {
    "int": partial(_to_number, "int"),
    "float": partial(_to_number, "float"),
    "truth": _truth,
}
