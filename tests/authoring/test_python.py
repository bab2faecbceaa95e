"""Defining a pipeline with decorators."""

import subprocess
import sys
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

import pytest

from headway import Pipeline, PipelineError
from headway.authoring.inputs import bind_input
from headway.core.spec import Call, FanOut, Redo


@pytest.fixture
def blog():
    return Pipeline("blog", deadline=timedelta(hours=1))


def stages_of(pipeline):
    return {stage.name: stage for stage in pipeline.program.spec.stages}


def test_a_stage_stays_a_plain_function(blog):
    def double(n: int) -> int:
        return 2 * n

    assert blog.stage(double) is double
    assert blog.stage("again", budget="1m")(double) is double
    assert blog.stage(partial(double, n=1), name="two")() == 2
    assert list(stages_of(blog)) == ["double", "again", "two"]


def test_needs_follow_the_parameters(blog):
    @blog.stage
    def plan(topic): ...

    @blog.stage
    def left(plan): ...

    @blog.stage
    def right(plan): ...

    @blog.stage
    def unrelated(topic): ...

    @blog.stage(needs=[left])
    def joined(right): ...

    @blog.stage(effect=True)
    def publish(plan): ...

    assert {name: stage.needs for name, stage in stages_of(blog).items()} == {
        "plan": (),
        "left": ("plan",),
        "right": ("plan",),
        "unrelated": ("right",),
        "joined": ("left", "right"),
        "publish": ("joined", "plan"),
    }


def test_other_parameters_are_inputs_and_keep_their_own_defaults(blog):
    @blog.stage
    def order(order, item, words=1, api_key="secret-value"): ...

    @blog.stage(for_each="input.urls")
    def fetch(item, words=2): ...

    spec = blog.program.spec
    assert {name: each.required for name, each in spec.inputs.items()} == {
        "order": True,
        "item": True,
        "words": False,
        "api_key": False,
        "urls": True,
    }
    assert "words" not in bind_input(spec, {"order": 1, "item": 2, "urls": []})
    assert b"secret-value" not in blog.program.definition


@pytest.mark.parametrize("inputs", [None, ["planer"]])
def test_a_near_miss_of_a_stage_is_refused_unless_declared(inputs):
    blog = Pipeline("blog", deadline="1h", inputs=inputs)
    blog.stage(lambda: 1, name="planner")
    blog.stage(lambda planer: 1, name="writer")
    if inputs:
        assert list(blog.program.spec.inputs) == ["planer"]
    else:
        with pytest.raises(PipelineError, match=r'test_python.py:\d+: stage "writer".* mean "planner"\?'):
            _ = blog.program


def test_functions_stand_for_stages_and_hooks(blog):
    @dataclass
    class Verdict:
        approved: bool

    def undo(publish): ...

    def check(artifact): ...

    @blog.stage(gate=check)
    def write(): ...

    @blog.stage(gate=Verdict)
    def review(write): ...

    @blog.stage(for_each=write, approved_by=review, on_reject={"redo": write}, compensate=undo)
    def publish(item): ...

    stages = stages_of(blog)
    effect = stages["publish"].effect
    assert (effect.approved_by, effect.on_reject) == ("review", Redo("write"))
    assert stages["publish"].fan_out == FanOut("write")
    assert effect.compensate == Call("publish.compensate", True, ("publish",))
    assert blog.program.functions["publish.compensate"] is undo
    assert blog.program.functions[stages["write"].gate.check.target] is check
    assert stages["review"].gate.schema["required"] == ["approved"]
    assert blog.program.spec.inputs == {}


def test_a_stage_that_a_hook_names_is_waited_for(blog):
    blog.add("order", run="x")
    blog.add("pay", run="x", needs=[], compensate=lambda pay, order: None)
    assert stages_of(blog)["pay"].needs == ("order",)


@pytest.mark.parametrize(
    ("gate", "cause"),
    [(lambda text: True, 'Add one named "write"'), (lambda result, txt: True, 'Did you mean "text"')],
)
def test_a_gate_that_would_check_the_wrong_value_is_refused(blog, gate, cause):
    blog.add("write", call=lambda text: text, gate=gate)
    with pytest.raises(PipelineError, match=cause):
        _ = blog.program


def test_a_bad_option_is_refused_where_it_is_written(blog):
    with pytest.raises(PipelineError, match='Did you mean "budget"'):
        blog.stage(budgt="1m")(test_a_bad_option_is_refused_where_it_is_written)
    with pytest.raises(PipelineError, match='Did you mean "retry_quota"'):
        Pipeline("blog", deadline=1, retry_quote=1)
    with pytest.raises(PipelineError, match="name="):
        blog.stage(lambda: 1)
    blog.add("a", run="x")
    with pytest.raises(PipelineError, match="already a stage"):
        blog.add("a", run="y")


def test_a_stage_added_later_is_in_the_program(blog):
    blog.add("a", run="x")
    first = blog.program
    assert blog.program is first
    blog.add("b", run="x")
    assert list(stages_of(blog)) == ["a", "b"]


def test_defining_a_pipeline_imports_nothing_heavy():
    script = (
        "import sys, headway\n"
        "p = headway.Pipeline('p', deadline='1h')\n"
        "p.stage(lambda topic: 1, name='a', budget='1m', gate={'json': True})\n"
        "p.program\n"
        "print(*{'pydantic', 'ruamel', 'jinja2', 'jsonschema', 'cronsim', 'rich'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "\n"
