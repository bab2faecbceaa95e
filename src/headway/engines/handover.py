"""Hands runs to a detached process, for a caller that is about to exit."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Iterable

from headway.core.errors import UsageError
from headway.store import Store


def hand_over(store: Store, run_ids: Iterable[str]) -> None:
    """Return once that process has them. Raise `UsageError` with its reason if it refuses one."""
    command = [sys.executable, "-P", "-m", "headway", "resume", "--detach", *run_ids]
    environment = {**os.environ, "HEADWAY_HOME": str(store.home), "HEADWAY_STORE": store.url or ""}
    ended = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    if ended.returncode and ended.stderr:
        raise UsageError(ended.stderr.decode(errors="replace").strip())
