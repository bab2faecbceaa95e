"""Engines feed the coordinator events, commit its decisions, and only then carry them out."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from headway.engines.engine import Engine


def open_engine(home: str | os.PathLike[str] | None = None, store: str | None = None) -> Engine:
    """The engine that the arguments and the environment ask for. Keep it: opening takes some work."""
    from headway.store import open_store

    opened = open_store(home, store)
    if not os.environ.get("HEADWAY_TEMPORAL"):
        from headway.engines.local import LocalEngine

        return LocalEngine(opened)
    from headway.engines import temporal

    address = temporal.address(opened)
    from headway.engines.temporal.client import TemporalEngine

    return TemporalEngine(opened, address)
