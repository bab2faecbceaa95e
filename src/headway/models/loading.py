"""This module does slow first-time work, such as imports, in a thread, so that other stages go on."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Hashable
from importlib import import_module
from typing import TypeVar

_T = TypeVar("_T")
_MOST_KEPT = 4096
_done: set[Hashable] = set()


async def first_in_thread(key: Hashable, work: Callable[[], _T]) -> _T:
    """Call `work`. It runs in a thread until it has once ended for `key`, and has filled its caches."""
    if key in _done:
        return work()
    result = await asyncio.to_thread(work)
    if len(_done) >= _MOST_KEPT:
        _done.clear()
    _done.add(key)
    return result


async def load_http_client() -> None:
    await first_in_thread("aiohttp", lambda: import_module("aiohttp"))
