"""This module reads codex's session files, since a resumed session reports the usage of all its turns."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from headway.models.agents.dialect import Record, records_in


def home_of(environment: Mapping[str, str]) -> Path:
    return Path(environment.get("CODEX_HOME") or Path(environment.get("HOME") or Path.home(), ".codex"))


def usage_of_last_turn(total: Record, thread: str, environment: Mapping[str, str]) -> Record | None:
    """Return the last turn's part of a session's `total`, or None if its file does not show that."""
    with suppress(OSError, LookupError, TypeError):
        path = sorted((home_of(environment) / "sessions").rglob(f"rollout-*{thread}*.jsonl"))[-1]
        with path.open("rb") as file:
            lines = [line for line in file if b'"type":"token_usage_record"' in line]
        last = records_in(lines[-1])[0]["payload"]
        since = {name: count - last["thread_token_usage"][name] for name, count in total.items()}
        # With `--ephemeral` the turn is not written, so the file ends where the turn began.
        return since if any(since.values()) else dict(last["turn_token_usage"])
    return None
