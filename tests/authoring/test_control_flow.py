"""What `when`, groups, `uses` and `until` are read as, and how each mistake in them is reported."""

from textwrap import dedent, indent
from typing import Any, Optional

import pytest

import headway
from headway import PipelineError
from headway.authoring import load
from headway.authoring.signatures import allows_none
from headway.core.spec import MAX_DEPTH, Expression
from headway.runtime.expressions import evaluate

REFUND = """
    name: refund
    deadline: 2m
    spend: {run: 0.5}
    inputs: {order: , reason: none given}
    stages:
      look: {run: look}
      pay: {run: pay, when: look.ok, approved_by: look}
"""
TICKETS = """
    deadline: 1h
    inputs: {rows: }
    models: [openai/gpt-4o]
    stages:
      policy: {run: cat policy.txt}
      tickets:
        for_each: {file: input.rows}
        needs: []
        stages:
          classify: {prompt: "{{ item.text }}"}
          refund: {when: classify.label == policy, uses: sub/refund.yaml, with: {order: item.order}}
          reply:
            until: review.approved
            rounds: 3
            stages:
              draft: {prompt: "{{ policy }} {{ previous.review.notes if previous }}"}
              review: {prompt: "{{ draft }} {{ classify }}"}
            output: draft
"""


def pipeline(stages):
    return "deadline: 1h\ninputs: {n: 1}\nmodels: [openai/gpt-4o]\nstages:\n" + indent(
        dedent(stages).strip(), "  "
    )


def test_a_nested_pipeline_is_read_with_full_names(write, spec_of, tmp_path):
    write("sub/refund.yaml", REFUND)
    spec = spec_of(TICKETS)
    stages = spec.by_name
    assert {name: stage.needs for name, stage in stages.items()} == {
        "policy": (),
        "tickets": (),
        "tickets/classify": (),
        "tickets/refund": ("tickets/classify", "policy"),
        "tickets/refund/look": (),
        "tickets/refund/pay": ("tickets/refund/look",),
        "tickets/reply": ("tickets/refund",),
        "tickets/reply/draft": (),
        "tickets/reply/review": ("tickets/reply/draft",),
    }
    refund, pay = stages["tickets/refund"], stages["tickets/refund/pay"]
    assert (refund.budget[0].seconds, refund.spend) == (120, 0.5)
    assert (pay.approver, pay.when) == (
        "tickets/refund/look",
        Expression("look.ok", ("tickets/refund/look",)),
    )
    assert spec.folder_of(pay) == str(tmp_path / "sub")
    assert stages["tickets/reply"].action.output == "tickets/reply/draft"
    assert stages["tickets"].fan_out.columns == ("order", "text")


@pytest.mark.parametrize(
    ("stages", "line", "cause"),
    [
        ("plan: {run: x}\nb: {run: x, when: plna.ok}", 6, 'Did you mean "plan"?'),
        ("a: {run: x, when: input.m > 1}", 5, '"input.m", which is not an input'),
        ("a: {run: x, when: item.ok}", 5, 'Only a stage with "for_each"'),
        ("a: {run: x, when: previous, until: a.ok, rounds: 2}", 5, 'not in its own "when"'),
        ("a: {run: x, when: '{{ input.n }}'}", 5, "without {{ and }}"),
        ("a: {run: x, when: a.ok}", 5, "not defined here"),
        ("a: {run: x, when: input.n != null}", 5, 'Write "none"'),
        ("a: {run: x}\nb: {run: x, for_each: {file: a.path}}", 6, 'cannot come from "a"'),
        ("a: {run: x, until: a.ok}", 5, 'requires "rounds"'),
        ("a: {run: x, rounds: 2}", 5, 'nothing without "until"'),
        ("a: {run: x, until: a.ok, rounds: 1001}", 5, "1 to 1,000"),
        ("g:\n  stages:\n    a: {run: x}\n    b: {run: x, budgt: 1}", 8, 'stage "g/b": unknown key'),
        ("g:\n  stages:\n    a: {run: x}\n  retry: {attempts: 2}", 8, "a group does not take this"),
        ("g:\n  stages:\n    draft: {run: x}\n  output: drafts", 8, 'Did you mean "draft"?'),
        ("g:\n  stages: {}", 6, "the group is empty"),
        ("g:\n  stages:\n    a: {run: x}\nb: {run: x, when: a.ok}", 8, "not defined here"),
        ("g:\n  stages:\n    a: {run: x}\nb: {run: x, needs: g/a}", 8, "is a path"),
        ("g:\n  stages:\n    a: {prompt: '{{ z }}'}\nz: {run: x}", 7, "not defined here"),
        ("g:\n  until: a.ok\n  rounds: 2\n  stages:\n    a: {prompt: '{{ previous.b }}'}", 9, 'has no "b"'),
        ("g:\n  budget: 1m\n  stages:\n    a: {run: x}\n    b: {run: x, reserve: 2m}", 9, "cannot fit"),
        ("a: {uses: p.yaml}", 5, "cannot use itself"),
        ("a: {uses: refnd.yaml}", 5, 'Did you mean "refund.yaml"?'),
        ("a: {uses: refund.yaml}", 5, 'refund needs the input "order"'),
        ("a:\n  uses: refund.yaml\n  with:\n    order: 1\n    reson: 2", 9, 'Did you mean "reason"?'),
        ("a:\n  uses: refund.yaml\n  with:\n    order: late", 8, """For text, write "'late'"."""),
        ("a:\n  uses: refund.yaml\n  with:\n    order: A-100", 8, """For text, write "'A-100'"."""),
        ("a:\n  uses: refund.yaml\n  with:\n    order: 10 - 12", 8, """For text, write "'10 - 12'","""),
        ("g:\n  stages:\n    a: {run: x}\nb: {run: x, when: a.ok}", 8, 'It is inside the group "g"'),
        ("a: {run: x, when: input.n > 1}\nb: {call: 'steps:strict'}", 6, 'the parameter "a" may get None'),
    ],
)
def test_a_mistake_is_reported_with_its_line_and_cause(write, refusal, stages, line, cause):
    write("refund.yaml", REFUND)
    write("steps.py", "def strict(a: list[str | None]): ...")
    message = refusal(pipeline(stages))
    assert message.startswith(f"p.yaml:{line}: ")
    assert cause in message


def test_a_circle_through_another_file_names_both(write, refusal):
    write("q.yaml", pipeline("x: {run: x}\nback: {uses: p.yaml}"))
    message = refusal(pipeline("a: {uses: q.yaml}"))
    assert message.startswith('p.yaml:5: stage "a", uses: ')
    assert 'q.yaml:6: stage "back", uses: a pipeline cannot use itself' in message


def test_limits_on_depth_and_stages_hold_through_used_pipelines(write, refusal):
    write("0.yaml", pipeline("a: {run: x}"))
    for depth in range(1, MAX_DEPTH + 2):
        write(f"{depth}.yaml", pipeline(f"a: {{uses: {depth - 1}.yaml}}"))
    assert len(load(f"{MAX_DEPTH}.yaml").spec.stages) == MAX_DEPTH + 1
    assert f"up to {MAX_DEPTH} deep" in refusal(pipeline(f"a: {{uses: {MAX_DEPTH}.yaml}}"))
    write("wide.yaml", pipeline("\n".join(f"s{n}: {{run: x}}" for n in range(400))))
    assert "up to 1,000 stages" in refusal(pipeline("\n".join(f"{n}: {{uses: wide.yaml}}" for n in "abc")))


def test_a_cap_covers_the_models_of_a_used_pipeline(write, refusal):
    write("q.yaml", "deadline: 1m\nstages: {ask: {prompt: hi, models: [openai/unheard-of]}}")
    assert "no known price" in refusal(pipeline("a: {uses: q.yaml, spend: 1}"))


def test_two_folders_cannot_give_modules_of_one_name(write, refusal):
    for folder in (".", "sub"):
        write(f"{folder}/steps.py", "def f(): ...")
    write("sub/q.yaml", pipeline("a: {call: 'steps:f'}"))
    assert 'each have a module "steps"' in refusal(pipeline("a: {call: 'steps:f'}\nb: {uses: sub/q.yaml}"))


def test_a_used_pipeline_gets_its_file_from_the_runs_input(write, spec_of, refusal):
    write("q.yaml", "deadline: 1m\ninputs: [rows]\nstages: {a: {run: x, for_each: {file: input.rows}}}")
    assert spec_of(pipeline("g: {uses: q.yaml, with: {rows: input.n}}")).by_name["g/a"].fan_out.path == ("n",)
    assert "when the run starts" in refusal(pipeline("a: {run: x}\ng: {uses: q.yaml, with: {rows: a}}"))


def test_a_parameter_must_allow_what_a_skipped_stage_gives():
    def build(**options):
        branching = headway.Pipeline("p", deadline="1m", inputs={"n": 1})
        branching.add("a", run="x", when="input.n > 1")

        @branching.stage(**options)
        def b(a: str): ...

        return branching.program

    with pytest.raises(
        PipelineError, match=r'test_control_flow.py:\d+: stage "b": the parameter "a" may get'
    ):
        build()
    assert build(when="input.n > 1").spec.by_name["b"].needs == ("a",)
    assert build(when="a is not none").spec.by_name["b"].needs == ("a",)


@pytest.mark.parametrize("hint", [str | None, Optional[str], Any, "Optional[list[str]]", "None | a.B"])  # noqa: UP045
def test_annotations_that_allow_none(hint):
    assert allows_none(hint)


@pytest.mark.parametrize("hint", [str, list[str | None], "dict[str, Any]", "list[Optional[str]]"])
def test_annotations_that_do_not(hint):
    assert not allows_none(hint)


def test_a_python_pipeline_cannot_use_itself():
    endless = headway.Pipeline("p", deadline="1m")
    endless.group("g").add("again", uses=endless)
    with pytest.raises(PipelineError, match='stage "g/again", uses: a pipeline cannot use itself'):
        endless.run()


def test_a_group_can_be_named_by_its_object():
    outer = headway.Pipeline("p", deadline="1m")
    inner = outer.group("outer")
    (first := inner.group("first")).add("a", run="x")
    inner.add("b", run="x", needs=[])
    inner.add("c", run="x", needs=[first])
    assert outer.program.spec.by_name["outer/c"].needs == ("outer/first",)


def test_a_used_pipeline_runs_in_its_own_folder_with_its_own_inputs(write, tmp_path):
    write("sub/kid.py", "def twice(n: int, more: int = 5):\n    return 2 * n + more")
    write(
        "sub/q.yaml",
        """
        deadline: 1m
        inputs: [n]
        stages:
          twice: {call: "kid:twice"}
          say: {run: 'echo $(basename $PWD) $HEADWAY_INPUT_N $(cat $HEADWAY_IN/*) ${HEADWAY_ITEM-}'}
        """,
    )
    outer = headway.Pipeline("p", deadline="1m", inputs={"n": ["3"]}, home=tmp_path / "home")
    outer.add("first", run="echo hidden")
    outer.add("used", uses=tmp_path / "sub/q.yaml", for_each="input.n", with_={"n": "item"})
    assert outer.run().output["results"][0]["output"] == "sub 3 11\n"


def test_a_used_command_does_not_run_without_a_variable_that_it_reads(write, tmp_path):
    write("q.yaml", "deadline: 1m\ninputs: [n]\nstages: {say: {run: echo $HEADWAY_INPUT_N}}")
    outer = headway.Pipeline("p", deadline="1m", home=tmp_path / "home")
    outer.add("used", uses=tmp_path / "q.yaml", with_={"n": [1, 2]})
    with pytest.raises(headway.RunFailed, match="from the JSON file"):
        outer.run()


@pytest.mark.parametrize(
    ("written", "value"),
    [
        *((text, text) for text in ("1.10", "007", "1e3", "1-2", "2027-01-04", "1/2", "1,200", "1_000")),
        *((text, text) for text in ("1.2.3", "+4930123", "10:30", "2027-01-04T10:30:00Z", "5m")),
        *[('"12345"', "12345"), ("12", 12), ("-1.5", -1.5), ("true", True), ("[3.9, 3.10]", ["3.9", "3.10"])],
        *[("60 * 60", 3600), ("10-input.n", 7), ("input.n-1", 2)],
    ],
)
def test_a_with_value_that_is_meant_as_written_arrives_so(write, spec_of, written, value):
    write("refund.yaml", REFUND)
    used = spec_of(pipeline(f"a:\n  uses: refund.yaml\n  with:\n    order: {written}")).by_name["a"].used
    found = evaluate(used.arguments["order"].text, {"input": {"n": 3}}.get)
    assert (found, type(found)) == (value, type(value))
