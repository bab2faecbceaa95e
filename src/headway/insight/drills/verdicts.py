"""The record that `drill` returns, and how observations become its verdicts."""

from __future__ import annotations

from collections import defaultdict
from typing import Literal, get_args

from msgspec import Struct

from headway.insight.slis import Record

Name = Literal[
    "normal_runs_fit",
    "stops_on_time",
    "budget_shared",
    "no_partial_leak",
    "downstream_reserved",
    "amplification_measured",
    "runs_isolated",
]
Verdict = Literal["pass", "fail", "unknown"]
_WORST_FIRST: tuple[Verdict, ...] = ("fail", "unknown", "pass")
_MOST_LINES = 6


class Observation(Struct, frozen=True):
    condition: Name
    verdict: Verdict
    what: str


class Condition(Struct):
    verdict: Verdict
    evidence: str
    """A line for each observation."""


class Drill(Record):
    pipeline: str
    passed: bool
    """No condition failed."""
    conditions: dict[str, Condition]
    trials: int
    notes: list[str]


def conditions_from(observations: list[Observation]) -> dict[str, Condition]:
    """The worst observation decides. A failure shows only what failed."""
    seen: defaultdict[str, list[Observation]] = defaultdict(list)
    for observation in dict.fromkeys(observations):
        seen[observation.condition].append(observation)
    conditions = {}
    for name in get_args(Name):
        own = sorted(seen[name], key=lambda observation: _WORST_FIRST.index(observation.verdict))
        verdict = own[0].verdict if own else "unknown"
        lines = [found.what for found in own if verdict != "fail" or found.verdict == "fail"]
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES - 1 :] = [f"And {len(lines) - _MOST_LINES + 1:,} more."]
        conditions[name] = Condition(verdict, "\n".join(lines) or "No trial reached it.")
    return conditions
