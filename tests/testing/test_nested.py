"""A nested pipeline under `headway.testing`, which also shows what each kind of stage sees inside a group."""

import dataclasses
import datetime

import pytest

import headway
from headway import testing
from headway.core.errors import UsageError


@dataclasses.dataclass
class Label:
    name: str
    on: datetime.date


def support():
    refund = headway.Pipeline("refund", deadline="5m")

    @refund.stage(approved_by="human")
    def pay(item: int, note: str = "no note") -> str:
        return f"paid {item + 1} with {note}"

    pipeline = headway.Pipeline("support", deadline="1h", models="openai/gpt-4o", inputs={"note": "outer"})
    pipeline.add("tone", call=lambda: "kind")
    tickets = pipeline.group("tickets", for_each=[{"order": 10}, {"order": 20}], strategy="best_effort")

    @tickets.stage
    def classify(item: dict) -> Label:
        return Label("billing" if item["order"] == 10 else "other", datetime.date(2027, 1, 4))

    def is_billing(classify: Label) -> bool:
        return classify.name == "billing" and classify.on.year == 2027

    tickets.add("refund", uses=refund, when=is_billing, with_={"item": "item.order"})
    reply = tickets.group("reply", until="review.approved", rounds=2, output="draft")
    reply.add("draft", prompt="{{ tone }} {{ index }} {{ refund }} {{ previous.review.notes if previous }}")
    reply.add("review", call=lambda draft: {"approved": "shorter" in draft, "notes": "shorter"})
    return pipeline


def run(**options):
    given = {"replies": {"tickets/reply/draft": lambda request: request.messages[-1]["content"]}}
    return testing.run(support(), **given | {"approvals": {"tickets/refund/pay": True}} | options)


def outputs(record):
    assert record.error is None
    return {row["index"]: row["output"] for row in record.output["results"]}


def test_each_stage_sees_its_row_its_round_and_its_groups_ancestors():
    assert outputs(run()) == {0: "kind 0 paid 11 with no note shorter", 1: "kind 1  shorter"}


def test_a_stub_stands_for_a_member_or_a_whole_group():
    stubs = {
        "tickets/refund": lambda item: f"stub {item['order']}",
        "tickets/reply/review": {"approved": True},
    }
    assert outputs(run(stubs=stubs)) == {0: "kind 0 stub 10 ", 1: "kind 1  "}


def test_a_fault_hits_one_row_by_its_path_or_every_row_by_its_name():
    record = run(faults={"tickets/1/classify": "invalid_request", "tickets/classify": ["rate_limit"]})
    assert [failure["index"] for failure in record.output["failures"]] == [1]
    assert [attempt.status for attempt in record.stage("tickets/0/classify").attempts] == [
        "FAILED",
        "SUCCEEDED",
    ]


def test_a_fault_at_a_path_that_no_run_can_have_is_refused():
    with pytest.raises(UsageError, match="the form tickets/ITEM/classify"):
        run(faults={"tickets/1/2/classify": "hang"})


@pytest.mark.parametrize("argument", ["stubs", "replies", "faults"])
def test_a_misspelt_member_is_not_taken_for_a_model(argument):
    with pytest.raises(UsageError, match='Did you mean "tickets/classify"'):
        run(**{argument: {"tickets/clasify": "hang"}})


@pytest.mark.parametrize(
    ("when", "cause"),
    [
        ("first.nothing", 'no field "nothing"'),
        (lambda first: first, "not true or false"),
        (lambda: 1 / 0, "ZeroDiv"),
    ],
)
def test_a_condition_that_fails_is_not_false(when, cause):
    pipeline = headway.Pipeline("p", deadline="1m")
    pipeline.add("first", call=lambda: {"ok": 1})
    pipeline.add("second", call=lambda: 2, when=when)
    record = testing.run(pipeline)
    assert record.stage("second").status == "FAILED"
    assert cause in record.error


def test_hooks_in_a_group_name_their_stage_by_its_short_name():
    undone = []
    pipeline = headway.Pipeline("p", deadline="1m")
    gate = lambda item, book: book == item.upper()  # noqa: E731
    group = pipeline.group("rows", for_each=["a"])
    group.add("book", call=lambda item: item.upper(), gate=gate, compensate=lambda book: undone.append(book))
    pipeline.add("fail", call=lambda: 1)
    testing.run(pipeline, faults={"fail": "invalid_request"})
    assert undone == ["A"]
