"""What a retry or an answer may start, once effects were undone or a failure is about to be recorded."""

import pytest
from msgspec.structs import replace

from headway.core.events import Answer, Ended, Outcome, Reopen, Retry
from headway.core.failures import Failure, FailureClass, FailureKind
from headway.core.spec import Effect, FanOut, Group, RetryPolicy
from headway.engines.simulated import Behaviour
from tests.core.test_answers import BROKEN, DROPPED, HALF_DONE, PAY, UNDOABLE, ended, offered, refused, tries
from tests.core.virtual import COMMAND, fails, stage, takes

OVER_CAP = fails(Failure(FailureClass.PERMANENT, FailureKind.SPEND, "over its cap", harmless=True))
LIVES_ON = Behaviour(2, Outcome(Ended.FAILED, DROPPED.outcome.failure, confirmed_dead=False))


def group(name, needs="", **options):
    return replace(stage(name, needs, **options), action=Group())


@pytest.mark.parametrize("from_stage", [None, "report"])
def test_an_effect_that_one_retry_kept_is_not_kept_once_its_artifact_is_withdrawn(from_stage):
    run = ended(
        stage("hold", effect=UNDOABLE, optional=True),
        stage("pay", "hold", effect=Effect()),
        stage("report", "pay"),
        hold=[OVER_CAP, takes(1)],
        report=[BROKEN, BROKEN, takes(1)],
    )
    run.run(Retry("", run.graph.spec))
    assert run.state.stages["pay"].effect.outdated and run.state.stages["pay"].discarded
    assert offered(run)[-1].endswith("--repeat-effects")
    refused(run, Retry("", run.graph.spec, from_stage), "pay.* has already happened")
    run.run(Retry("", run.graph.spec, from_stage, repeat_effects=True))
    assert (run.state.run.status, tries(run, "pay")) == ("SUCCEEDED", 2)
    assert run.state.stages["pay"].is_validated


@pytest.mark.parametrize(("effect", "attempts"), [(UNDOABLE, 1), (Effect(), 2)])
def test_an_answer_repeats_a_groups_cleanup_only_while_the_groups_inputs_stand(effect, attempts):
    run = ended(
        stage("hold", effect=effect),
        group("order", "hold"),
        stage("order/release", effect=Effect(), always=True),
        stage("check", "hold"),
        check=[BROKEN],
        **{"order/release": [HALF_DONE, takes(1)]},
    )
    run.run(Answer("order/release", False))
    assert (run.state.run.status, tries(run, "order/release")) == ("FAILED", attempts)


@pytest.mark.parametrize("event", [Answer("pay", False), Reopen()])
@pytest.mark.parametrize("fan_out", [None, FanOut()])
def test_no_effect_starts_if_going_on_brings_a_failure_inside_a_group_to_light(event, fan_out):
    run = ended(
        replace(PAY, effect=Effect(idempotent=True), retry=RetryPolicy(attempts=1)),
        group("order", fan_out=fan_out),
        stage("order/hold", effect=Effect(compensate=COMMAND, compensate_in_doubt=True)),
        items=1,
        pay=[DROPPED, takes(1)],
        **{"order/hold": [LIVES_ON]},
    )
    assert run.state.run.status == "NEEDS_ATTENTION"
    run.run(event)
    assert (run.state.run.ending, tries(run, "pay")) == ("FAILED", 1)
