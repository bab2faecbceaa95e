import contextlib

from msgspec.structs import replace

import headway
from headway import insight
from headway.insight import audits
from tests.chaos.agents.trial import AgentTrial
from tests.steps.conftest import outage_until


def test_a_report_counts_effect_steps_apart_from_their_stage():
    shop = headway.Pipeline("shop", deadline="2m", retry={"base": "1ms"}, isolation="task")

    @headway.step(effect=True)
    def pay(order: int):
        if order < 0:
            raise headway.PermanentError("Declined.")

    @shop.stage
    async def agent():
        pay(1), pay(2)
        outage_until(2)
        with contextlib.suppress(headway.PermanentError):
            pay(-1)
        return "done"

    shop.run()
    report = insight.report("shop")
    summary = report.steps["pay"]
    assert (summary.count, summary.failed, summary.replayed) == (3, 1, 2)
    assert (report.retry_amplification, report.publisher_safety_violation) == (2, 0)


def test_the_audit_passes_simulated_agents_and_finds_their_steps_made_unsafe():
    found = set()
    for seed in range(40):
        state = AgentTrial(seed).play()
        units, attempts = list(state.units()), [each for own in state.attempts.values() for each in own]
        assert audits.unsafe_steps(units, attempts) == []
        for changed in ([replace(a, approval=None) for a in attempts], attempts * 2):
            found |= {what for _, what in audits.unsafe_steps(units, changed)}
    assert found == {"started without its approval", "was repeated while its outcome was unknown"}
