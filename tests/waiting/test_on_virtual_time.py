"""The rules of waiting, through `headway.testing`."""

import time

import pytest

import headway
from headway import testing


def editing(**options):
    pipeline = headway.Pipeline("editing", deadline="2d")
    pipeline.add("edit", wait_for="What should change?", **options)
    pipeline.add("final", call=lambda edit: edit, reserve="1h")
    return pipeline


def seconds(record):
    return (record.finished_at - record.started_at).total_seconds()


def test_a_refused_answer_is_followed_by_the_next_and_the_last_fails_the_test():
    def is_polite(text):
        if "please" not in text:
            raise headway.LogicalError("Say please.")

    for gate in ({"contains": "please"}, is_polite):
        assert (
            testing.run(editing(gate=gate), answers={"edit": ["less", "less, please"]}).output
            == "less, please"
        )
        with pytest.raises(headway.UsageError, match=r"answers\[.edit.\] was refused.*please"):
            testing.run(editing(gate=gate), answers={"edit": "less"})


@pytest.mark.parametrize(
    ("schema", "given", "taken"),
    [({"enum": ["a", "b"]}, "b", "b"), ({"type": "integer"}, "12", 12), ({"type": "string"}, "12", "12")],
)
def test_under_a_schema_text_is_json_or_else_a_string(schema, given, taken):
    assert (
        testing.run(editing(gate={"schema": schema}), answers={"edit": given}).stages["edit"].output == taken
    )


def test_a_wait_ignores_the_budget_and_leaves_later_stages_their_reserve():
    record = testing.run(editing(budget="1m"))
    assert record.status == record.stages["edit"].status == "TIMED_OUT"
    assert seconds(record) == pytest.approx(47 * 3600, abs=30)


def test_wait_limit_ends_it_sooner_and_an_optional_wait_blocks_nothing():
    pipeline = headway.Pipeline("editing", deadline="2d")
    pipeline.add("edit", wait_for="What should change?", wait_limit="1h", optional=True)
    pipeline.add("final", call=lambda edit: edit or "nothing")
    record = testing.run(pipeline)
    assert (record.output, seconds(record)) == ("nothing", pytest.approx(3600))


def test_a_failure_elsewhere_cancels_the_wait():
    pipeline = editing()
    pipeline.add("other", call=lambda: "", needs=[])
    record = testing.run(pipeline, faults={"other": headway.PermanentError("no")})
    assert (record.status, record.stages["edit"].status, seconds(record)) == ("FAILED", "CANCELLED", 0)


def test_each_round_of_a_loop_asks_again():
    record = testing.run(
        editing(until='edit == "done"', rounds=5), answers={"edit": ["more", "more", "done"]}
    )
    assert [each.output for each in record.stages["edit"].rounds] == ["more", "more", "done"]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"wait_for": "?", "effect": True}, "only asks"),
        ({"wait_for": "?", "gate": {"repairs": 1}}, "the wait goes on"),
        ({"wait_for": "?", "run": "true"}, "Keep one"),
        ({"run": "true", "wait_limit": "1h"}, "does nothing"),
    ],
)
def test_keys_that_make_no_sense_are_refused(options, complaint):
    with pytest.raises(headway.PipelineError, match=complaint):
        headway.Pipeline("editing", deadline="2d").add("edit", **options)


def test_a_simulation_has_every_item_answered_at_once(tmp_path):
    (tmp_path / "times.csv").write_text("seconds\n" + "1\n" * 20)
    pipeline = editing(for_each=list(range(30)))
    outcome = headway.insight.simulate(pipeline, runs=5, latencies={"final": tmp_path / "times.csv"})
    assert outcome.runs_by_status == {"SUCCEEDED": 5}
    assert "The person who answers edit is taken to do so at once." in outcome.notes


def agent_of(function, **options):
    pipeline = headway.Pipeline("agent", deadline="2d")
    pipeline.add("agent", call=function, **options)
    return pipeline


def test_a_wait_inside_a_stage_stops_its_budget_and_raises_at_its_timeout():
    def agent():
        time.sleep(20)
        try:
            return headway.wait_for("plan", "Which plan?", timeout="1h")
        except headway.DeadlineExceeded:
            return headway.remaining()

    record = testing.run(agent_of(agent, budget="1m", retry={"attempts": 1}))
    assert (record.output, seconds(record)) == (pytest.approx(20, abs=1), pytest.approx(3640, abs=1))
    assert testing.run(agent_of(agent), answers={"plan": {"plan": "b"}}).output == {"plan": "b"}


def test_a_timeout_that_is_not_caught_is_not_asked_again():
    record = testing.run(agent_of(lambda: headway.wait_for("plan", "Which plan?"), wait_limit="1h"))
    assert (record.stages["agent"].failure_kind, seconds(record)) == ("timeout", pytest.approx(3600, abs=1))


def test_an_answer_is_kept_when_the_stage_then_fails():
    async def agent():
        answer = await headway.await_for("plan", "Which plan?")
        if headway.current().attempt < 4:
            raise headway.TransientError("a blip")
        return answer

    assert testing.run(agent_of(agent), answers={"plan": ["first", "second"]}).output == "first"


def test_each_item_has_its_own_answer():
    pipeline = agent_of(lambda item: headway.wait_for("plan", f"Plan for {item}?"), for_each=["x", "y"])
    record = testing.run(pipeline, answers={"agent/0/plan": "a", "agent/1/plan": "b"})
    assert [result["output"] for result in record.output["results"]] == ["a", "b"]


def test_an_effect_cannot_wait_and_nor_can_code_outside_a_stage():
    record = testing.run(agent_of(lambda: headway.wait_for("plan", "Which plan?"), effect=True))
    assert "Move the effect into a step" in record.error
    with pytest.raises(headway.UsageError, match="only in a stage"):
        headway.wait_for("plan", "Which plan?")


def test_a_question_that_names_what_it_cannot_see_is_refused():
    with pytest.raises(headway.PipelineError, match='The question uses "item", which is not defined'):
        pipeline = headway.Pipeline("editing", deadline="2d")
        pipeline.add("edit", wait_for="Send {{ item }}?")
        testing.run(pipeline, answers={"edit": "yes"})


def test_each_round_fills_its_question_and_one_that_cannot_be_filled_fails_the_stage():
    pipeline = headway.Pipeline("editing", deadline="2d")
    question = "{{ previous.notes if previous else 'First?' }}"
    pipeline.add("edit", wait_for=question, until="edit == 'done'", rounds=3, optional=True)
    edit = testing.run(pipeline, answers={"edit": "more"}).stage("edit")
    assert [each.row.wait.question for each in edit.rounds] == ["First?", None]
    assert edit.status == "FAILED"
    assert "The question cannot be filled in" in edit.rounds[1].error
