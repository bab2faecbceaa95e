"""The artifacts that the attempts of one stage, or of one round, are allowed to see."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import msgspec

from headway.core.artifacts import Artifact
from headway.core.graph import Graph
from headway.core.spec import PREVIOUS
from headway.core.state import Unit
from headway.store.scopes import Scopes


class StageInputs(msgspec.Struct, eq=False, dict=True, weakref=True):
    """Gives an attempt its artifacts, by short name. It can get only the validated ones of its ancestors."""

    _graph: Graph
    _scopes: Scopes
    unit: Unit
    """This is a stage, whose items all see the same, or else a round."""
    compensating: bool
    users: int = 0
    _cleanups: list[Callable[[], object]] = []

    def get(self, stage: str) -> Artifact | None:
        path = self.unit.path
        if stage == PREVIOUS and self._is_in_a_loop:
            return self._previous
        is_needed = self.unit.is_top and stage in self._graph.nodes[path].needs
        name = stage if is_needed else self._visible.get(stage)
        # A compensation that is tried again needs what its effect saw, though that has been withdrawn.
        return None if name is None else self._scopes.artifact(path, name, or_withdrawn=self.compensating)

    def all(self) -> dict[str, Artifact]:
        return self._all

    def on_close(self, cleanup: Callable[[], object]) -> None:
        self._cleanups.append(cleanup)

    def close(self) -> None:
        while self._cleanups:
            self._cleanups.pop()()

    @cached_property
    def _all(self) -> dict[str, Artifact]:
        names = sorted({*self._visible, PREVIOUS} if self._is_in_a_loop else self._visible)
        return {name: artifact for name in names if (artifact := self.get(name))}

    @cached_property
    def _visible(self) -> dict[str, str]:
        return self._graph.visible(self.unit.stage)

    @cached_property
    def _is_in_a_loop(self) -> bool:
        return self._graph.place(self.unit.path).round is not None

    @cached_property
    def _previous(self) -> Artifact | None:
        return self._scopes.previous(self.unit.path)
