"""Runs logic that is written once, as a generator, for both sync and async callers."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Generator
from typing import Any, TypeVar

_T = TypeVar("_T")
Operation = tuple[Callable[..., Any], Callable[..., Awaitable[Any]], tuple[Any, ...]]
"""A flow yields a blocking function, its async counterpart, and the arguments for whichever is used."""
Flow = Generator[Operation, Any, _T]


def run_flow(flow: Flow[_T]) -> _T:
    resume: Callable[[Any], Operation] = flow.send
    value = None
    while True:
        try:
            function, _, arguments = resume(value)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            resume, value = flow.send, function(*arguments)
        except BaseException as error:
            resume, value = flow.throw, error


async def run_flow_async(flow: Flow[_T]) -> _T:
    resume: Callable[[Any], Operation] = flow.send
    value = None
    while True:
        try:
            _, function, arguments = resume(value)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            resume, value = flow.send, await function(*arguments)
        except BaseException as error:
            resume, value = flow.throw, error
