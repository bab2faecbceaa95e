"""`report`, `simulate`, `advise` and `drill` on nested pipelines, against answers worked out by hand."""

import pytest

from headway import Pipeline
from headway.authoring import load
from headway.insight import advise, drill, report, simulate

NESTED = """\
name: nested
deadline: {deadline}
grace: 1s
stages:
  first: {{run: echo 1}}
  rows:
    for_each: [0, 1, 2, 3]
    concurrency: 2
    {limit}
    stages:
      polish:
        until: "true"
        rounds: 3
        stages:
          draft:
            run: echo '{{}}'
            gate: {{json: true}}
      send: {{run: echo 2}}
  last: {{run: echo 3}}
"""


@pytest.fixture
def nested(tmp_path):
    """Every attempt takes 10 s, and with no history every round runs, so the rows take 2 × (3 + 1) × 10 s."""

    def write(deadline, limit=""):
        (tmp_path / "ten.csv").write_text("seconds\n" + "10\n" * 40)
        (tmp_path / "p.yaml").write_text(NESTED.format(deadline=deadline, limit=limit))
        return {"pipeline": tmp_path / "p.yaml", "latencies": tmp_path / "ten.csv", "home": tmp_path / "home"}

    return write


def test_a_simulation_adds_up_rows_and_rounds(nested):
    found = simulate(**nested("10m"), runs=5)
    assert {name: latency.p50 for name, latency in found.stage_latency_seconds.items()} == {
        "first": 10,
        "rows": 80,
        "rows/polish": 30,
        "rows/polish/draft": 10,
        "rows/send": 10,
        "last": 10,
    }
    assert found.stages["rows/polish/draft"].completion_by_budget == [(10, 1)]
    assert any("every round" in note for note in found.notes)
    assert simulate(**nested("10m", "budget: 70s"), runs=5).end_to_end_completion_ratio == 0


def test_advice_raises_a_groups_budget_and_is_written_at_each_depth(nested, tmp_path, monkeypatch):
    monkeypatch.setattr("headway.insight.advising.runs_within", lambda *_: 5)  # Every run is the same.
    advice = advise(**nested("10m", "budget: 70s"), write=tmp_path / "new.yaml")
    assert (advice.held_out.before.completion, advice.held_out.after.completion) == (0, 1)
    stages = load(tmp_path / "new.yaml").spec.by_name
    assert stages["rows"].budget[0].seconds >= 80 and stages["rows"].reserve >= 80
    assert (
        10
        < stages["rows/polish/draft"].budget[0].seconds
        == advice.stages["rows/polish/draft"].recommended.budget
    )


def test_a_drill_reaches_every_inner_stage_and_sees_a_batch_that_is_left_too_little(nested):
    found = drill(**nested("2m"))
    assert found.trials == 4 * 5
    verdicts = {name: condition.verdict for name, condition in found.conditions.items()}
    assert {
        verdicts[name] for name in ("stops_on_time", "budget_shared", "no_partial_leak", "runs_isolated")
    } == {"pass"}
    assert verdicts["downstream_reserved"] == "fail"
    assert "After a slow first, rows is left" in str(found.conditions["downstream_reserved"])


def test_history_gives_the_branches_and_the_rounds(tmp_path):
    pipeline = Pipeline("p", deadline="10m", home=tmp_path, isolation="task")
    rows = pipeline.group("rows", for_each=list(range(40)))

    async def work(item: int) -> int:
        return item

    async def review(item: int, previous: dict | None) -> dict:
        return {"approved": item % 2 == 0 or previous is not None}

    rows.add("rare", call=work, when="item % 4 == 0")
    rows.add("usual", call=work, when="item % 4 != 0")
    rows.add("never", call=work, when="item < 0")
    rows.group("loop", until="review.approved", rounds=5).stage(review)
    rows.add("send", call=work, approved_by="loop")
    pipeline.run()

    seen = report(pipeline)
    assert (seen.partial_artifact_leak_ratio, seen.publisher_safety_violation) == (0, 0)
    assert [seen.stages[f"rows/{name}"].attempts for name in ("rare", "usual", "loop/review")] == [10, 30, 60]

    attempts = {name: stage.attempts for name, stage in simulate(pipeline, runs=25).stages.items()}
    assert attempts["rows/rare"] + attempts["rows/usual"] == 25 * 40
    assert attempts["rows/rare"] == pytest.approx(250, rel=0.2)
    assert attempts["rows/loop/review"] == pytest.approx(1500, rel=0.05)
    assert attempts["rows/never"] == 0
