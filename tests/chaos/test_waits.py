"""The seeded simulation with waits, and proof that it notices each of their rules being broken."""

from math import inf

import pytest

from headway.core.coordinator import waiting
from tests.chaos.promises import Broken
from tests.chaos.waits import WaitingTrial


def test_runs_that_wait_keep_every_promise():
    trials = [WaitingTrial(seed) for seed in range(1000)]
    assert len({trial.play().run.status for trial in trials}) == 6
    assert sum(trial.times_let_go for trial in trials) > 200


@pytest.mark.parametrize(
    ("complaint", "rule", "sabotage"),
    [
        ("another asking", "_is_for", lambda answer, unit: True),
        ("outlasts its wait_limit", "limit_at", lambda work, unit: inf),
        ("idle run has", "idle_until", lambda work: work.next_due() if work.waiting else None),
    ],
)
def test_a_broken_rule_is_caught(complaint, rule, sabotage, monkeypatch):
    monkeypatch.setattr(waiting, rule, sabotage)

    def caught(seed):
        try:
            WaitingTrial(seed).play()
        except Broken as broken:
            return complaint in str(broken)

    assert any(map(caught, range(2000)))
