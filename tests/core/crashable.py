"""A simulation whose runner can be killed."""

from copy import copy

from headway.core.run_state import RunState
from headway.engines.simulated import Simulation


class CrashableSimulation(Simulation):
    """Keeps what was committed apart from what is in memory, so that the runner can be killed."""

    def __init__(self, graph, world, run_id, input_bytes=0):
        super().__init__(graph, world, run_id, input_bytes)
        self.stored = copy_of(self.state)

    @property
    def has_owner(self):
        return self._coordinator is not None

    def commit(self, decision):
        stored = self.stored
        if decision.run_changed:
            stored.run = copy(self.state.run)
        for unit in decision.units.values():
            stored.put(copy(unit))
        for attempt in decision.attempts.values():
            rows = stored.attempts.setdefault(attempt.path, [])
            rows[attempt.sequence : attempt.sequence + 1] = [copy(attempt)]

    def crash(self):
        """Its attempts die with it, and whatever was not committed is forgotten."""
        self._coordinator = None
        self._running.clear()
        self.state = copy_of(self.stored)


def copy_of(state):
    return RunState(
        copy(state.run),
        state.input,
        {name: copy(unit) for name, unit in state.stages.items()},
        {name: {index: copy(unit) for index, unit in units.items()} for name, units in state.items.items()},
        {key: [copy(attempt) for attempt in attempts] for key, attempts in state.attempts.items()},
        {parent: {path: copy(unit) for path, unit in units.items()} for parent, units in state.inner.items()},
    )


def every_unit(state):
    """Those in packed rows too."""
    return [unit for top in state.stages.values() for unit in (top, *state.below(top.path))]
