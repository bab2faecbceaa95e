"""Engines feed the coordinator events, commit its decisions, and only then carry them out."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from headway.engines.engine import Engine


def open_engine(
    home: str | os.PathLike[str] | None = None, store: str | None = None, *, background: bool = False
) -> Engine:
    """Open the engine that the arguments and the environment ask for. This takes some work, so keep it."""
    from headway.engines.engine import Engine
    from headway.engines.run_manager import RunManager
    from headway.store import open_store

    manager = RunManager(open_store(home, store), background=background)
    if not os.environ.get("HEADWAY_TEMPORAL"):
        return Engine(manager)
    from headway.engines import temporal

    address = temporal.address(manager.store)
    from headway.engines.temporal.dispatcher import TemporalDispatcher

    return Engine(manager, TemporalDispatcher(manager, address))
