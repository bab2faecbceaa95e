"""Gives a test run its verdicts and answers, in place of a person."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from headway.core import waits
from headway.core.errors import UsageError
from headway.core.state import Unit
from headway.engines.engine import Engine
from headway.engines.updates import Update


class Person:
    """Watches a run. A list in `approvals` or `answers` has one for each time of asking; its last repeats."""

    def __init__(
        self,
        engine: Engine,
        approvals: Mapping[str, Any],
        answers: Mapping[str, Any],
        note_omission: Callable[[str], object],
    ) -> None:
        self._engine = engine
        self._approvals, self._answers = _plans(approvals), _plans(answers)
        self._note_omission = note_omission
        self._times_asked: Counter[str] = Counter()
        self._replying: dict[object, asyncio.Task[None]] = {}
        for name, plan in self._approvals.items():
            if not plan or not all(isinstance(verdict, bool | str) for verdict in plan):
                raise UsageError(
                    f'approvals["{name}"] takes True, False, a reason to reject, or a list of those.'
                )
        if empty := [name for name, plan in self._answers.items() if not plan]:
            raise UsageError(
                f'answers["{empty[0]}"] has no answer. To answer with a list, put it in another.'
            )

    def __call__(self, update: Update) -> None:
        for unit in update.units:
            if waits.needs_verdict(unit):
                plans, turn = self._approvals, (unit.path, len(unit.approval.verdicts))
            elif waits.needs_answer(unit):
                plans, turn = self._answers, (unit.path, len(unit.wait.answers))
            else:
                continue
            name = next((name for name in plans if waits.is_named(unit, name)), None)
            if name is None or turn in self._replying:
                continue
            if unit.wait.latest is not None and self._times_asked[name] >= len(plans[name]):
                self._note_omission(f'answers["{name}"] was refused: {unit.wait.latest.refusal}')
                continue
            reply = self._decide if plans is self._approvals else self._answer
            self._replying[turn] = asyncio.create_task(reply(update.record.run_id, unit, name))

    async def finish(self) -> None:
        await asyncio.gather(*self._replying.values(), return_exceptions=True)

    async def _decide(self, run: str, unit: Unit, name: str) -> None:
        verdict = self._next(self._approvals[name], name)
        note = verdict if isinstance(verdict, str) else ""
        await self._engine.decide(run, approved=verdict is True, by="test", stage=unit.path, note=note)

    async def _answer(self, run: str, unit: Unit, name: str) -> None:
        """A person whose answer is refused gives the next one."""
        plan, answered = self._answers[name], len(unit.wait.answers)
        while True:
            try:
                await self._engine.answer(run, unit.path, self._next(plan, name), by="test")
                return
            except UsageError as refusal:
                if len(unit.wait.answers) > answered or not waits.needs_answer(unit):
                    return  # The run itself refused it, and so asks again.
                if self._times_asked[name] >= len(plan):
                    self._note_omission(f'answers["{name}"] was refused: {refusal}')
                    return

    def _next(self, plan: list[Any], name: str) -> Any:
        self._times_asked[name] += 1
        return plan[min(self._times_asked[name], len(plan)) - 1]


def _plans(given: Mapping[str, Any]) -> dict[str, list[Any]]:
    return {name: list(plan) if isinstance(plan, list | tuple) else [plan] for name, plan in given.items()}
