"""Stubs, replies, faults and approvals, and what a test is kept from touching."""

import gc
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from unittest.mock import Mock

import pytest

import headway
from headway import Pipeline, UsageError, testing

BLOG = """
name: blog
deadline: 1h
inputs: {topic: }
alerts: ["${UNSET_HOOK}"]
models: [{model: anthropic/claude-sonnet-4-5, base_url: "${UNSET_URL}", timeout: 10m}, openai/gpt-4o]
stages:
  planner:
    prompt: "Plan {{ input.topic }}."
    gate: {schema: {type: object, required: [questions]}}
  researcher:
    for_each: planner.questions
    strategy: best_effort
    run: echo "on $HEADWAY_ITEM"
    gate: {contains: "on "}
  publisher:
    run: touch published
    env: {TOKEN: "${UNSET_TOKEN}"}
    approved_by: human
    on_reject: {redo: planner}
    reconcile: touch reconciled
    settle: 10m
    compensate: touch compensated
  announcer: {run: echo announced}
"""
PLAN = {"questions": ["a", "b"]}
FIRST, SECOND = "anthropic/claude-sonnet-4-5", "openai/gpt-4o"


@dataclass
class Plan:
    questions: list[str]


@pytest.fixture
def blog(tmp_path):
    folder = tmp_path / "blog"
    folder.mkdir()
    (folder / "blog.yaml").write_text(BLOG)

    def run(stubs=(), **changes):
        usual = {"replies": {"planner": PLAN}, "approvals": {"publisher": True}}
        stubs = {"publisher": "url", **dict(stubs)} if stubs is not None else None
        return testing.run(folder / "blog.yaml", {"topic": "tides"}, stubs=stubs, **usual | changes)

    yield run
    assert os.listdir(folder) == ["blog.yaml"]


def kinds(stage):
    return [attempt.failure_kind for attempt in stage.attempts]


def test_a_file_runs_with_no_key_no_secret_and_no_home(blog, home):
    run = blog()
    assert (run.status, run.output) == ("SUCCEEDED", "announced\n")
    assert [result["output"] for result in run.stages["researcher"].output["results"]] == ["on a\n", "on b\n"]
    assert not home.exists()


def test_a_reply_goes_through_the_gate_and_is_repaired_with_feedback(blog):
    prompts = []
    run = blog(replies=["not JSON", lambda request: prompts.append(request.prompt) or Plan(["a"])])
    assert kinds(run.stages["planner"]) == ["gate", None]
    assert prompts[0].startswith("Plan tides.")
    assert "JSON" in prompts[0]


def test_a_stub_goes_through_the_gate(blog):
    run = blog({"researcher": lambda item, topic: f"on {topic}" if item == "a" else "nothing"})
    assert run.stages["researcher"].output["results"] == [{"index": 0, "item": "a", "output": "on tides"}]
    assert run.stages["researcher"].output["failures"] == [{"index": 1, "item": "b", "kind": "gate"}]


@pytest.mark.parametrize(("fault", "kind"), [("overloaded", "overloaded"), ("hang", "timeout")])
def test_a_fault_in_one_model_falls_back_to_the_next(blog, fault, kind):
    (attempt,) = blog(faults={FIRST: fault}).stages["planner"].attempts
    assert [(call.model, call.failure_kind) for call in attempt.calls] == [(FIRST, kind), (SECOND, None)]


def test_faults_by_attempt_and_by_item(blog):
    run = blog(faults={"planner": ["rate_limit", ConnectionResetError, "crash"], "researcher[1]": "auth"})
    assert kinds(run.stages["planner"]) == ["rate_limit", "network", "unknown", None]
    assert [item.status for item in run.stages["researcher"].items] == ["SUCCEEDED", "FAILED"]


def test_a_prompt_without_a_reply_fails_the_test(blog):
    with pytest.raises(UsageError, match=r'Add replies=\{"planner"'):
        blog(replies=None)


def test_an_effects_commands_are_not_run_unasked(blog):
    with pytest.raises(UsageError, match=r'Add stubs=\{"publisher":'):
        blog(None)
    with pytest.raises(UsageError, match=r'Add stubs=\{"publisher.reconcile":'):
        blog(faults={"publisher": "network"})


def test_a_real_effect_can_be_asked_for(tmp_path):
    pipeline = Pipeline("p", deadline="1h")
    pipeline.add("post", run="touch posted", cwd=tmp_path, effect=True)
    testing.run(pipeline, stubs={"post": testing.REAL})
    assert (tmp_path / "posted").exists()


@pytest.mark.parametrize(
    ("answer", "status", "output"),
    [
        ({"happened": True, "output": "found"}, "SUCCEEDED", "found"),
        ({"happened": False}, "SUCCEEDED", "url"),
        ("no idea", "IN_DOUBT", None),
    ],
)
def test_doubt_is_reconciled(blog, answer, status, output):
    publisher = blog({"publisher.reconcile": answer}, faults={"publisher": ["network"]}).stages["publisher"]
    assert (publisher.status, publisher.output) == (status, output)


def test_compensation(blog):
    assert blog(faults={"announcer": "auth"}).stages["publisher"].status == "COMPENSATED"
    undone = []
    blog({"publisher.compensate": lambda publisher: undone.append(publisher)}, faults={"announcer": "auth"})
    assert undone == ["url"]
    run = blog(faults={"announcer": "auth", "publisher.compensate": "server_error"})
    assert (run.status, run.stages["publisher"].status) == ("NEEDS_ATTENTION", "COMPENSATION_FAILED")


def test_a_persons_verdicts(blog):
    prompts = []
    run = blog(
        approvals={"publisher": ["too dull", True]}, replies=lambda r: prompts.append(r.prompt) or PLAN
    )
    assert run.status == "SUCCEEDED"
    assert ["too dull" in prompt for prompt in prompts] == [False, True]
    assert blog(approvals={"publisher": False}).status == "REJECTED"
    assert blog(approvals=None).status == "TIMED_OUT"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"stubs": {"planer": 1}}, 'Did you mean "planner"'),
        ({"stubs": {"planner.compensate": 1}}, "does not fit"),
        ({"stubs": {"researcher": lambda publisher: 1}}, "It can take: index, item, planner, topic"),
        ({"replies": {"researcher": "x"}}, "does not fit"),
        ({"faults": {"openai/gpt-4": "auth"}}, 'Did you mean "openai/gpt-4o"'),
        ({"faults": {"planner[0]": "auth"}}, "does not fit"),
        ({"faults": {"planner": "ratelimit"}}, 'Did you mean "rate_limit"'),
        ({"faults": {"planner": 429}}, "takes a kind"),
        ({"approvals": {"planner": True}}, "does not fit"),
    ],
)
def test_a_mistake_in_the_test_is_refused(blog, arguments, cause):
    with pytest.raises(UsageError, match=cause):
        blog(**arguments)


@pytest.fixture
def python_blog():
    pipeline = Pipeline("blog", deadline="1h")
    models = headway.Models([FIRST, SECOND])

    @pipeline.stage
    def planner(topic: str) -> Plan:
        return models.ask(f"Plan {topic}", schema=Plan).value

    @pipeline.stage
    async def writer(planner: Plan) -> str:
        return (await models.aask(planner.questions[0])).text

    return lambda **arguments: testing.run(pipeline, {"topic": "tides"}, **arguments)


@pytest.mark.parametrize("faults", [None, {FIRST: "hang"}])
def test_models_asked_from_python_are_scripted(python_blog, faults):
    assert (
        python_blog(replies={"planner": PLAN, "writer": lambda r: r.prompt * 2}, faults=faults).output == "aa"
    )


def test_the_real_functions_annotations_hold_for_its_stub(python_blog):
    assert python_blog(stubs={"planner": {"questions": 3}}).stages["planner"].failure_kind == "gate"
    writer = Mock(return_value="text")
    assert python_blog(stubs={"planner": PLAN, "writer": writer}).output == "text"
    writer.assert_called_once_with(planner=Plan(["a", "b"]))


def test_a_files_functions_run_in_process_in_its_folder(tmp_path):
    (tmp_path / "steps.py").write_text(
        "import os\ndef where(): return [os.getpid(), os.getcwd()]\ndef check(value): assert len(value) == 2"
    )
    file = tmp_path / "p.yaml"
    file.write_text("deadline: 1h\nstages: {a: {call: 'steps:where', gate: {call: 'steps:check'}}}")
    assert testing.run(file).output == [os.getpid(), str(tmp_path)]
    assert testing.run(file, stubs={"a": [1]}).stages["a"].failure_kind == "gate"
    assert testing.run(file, stubs={"a": [1], "a.gate": True}).output == [1]


def test_a_stage_cannot_use_the_network_unless_it_is_allowed():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        pipeline = Pipeline("p", deadline="1h")
        pipeline.add("fetch", call=lambda: socket.create_connection(server.getsockname()).close())
        assert "A test has no network" in testing.run(pipeline).error
        with pytest.raises(BlockingIOError):
            server.accept()
        assert testing.run(pipeline, network=True).status == "SUCCEEDED"


def test_runs_share_nothing_and_leave_nothing():
    homes = []

    @headway.idempotent(key=lambda: "same")
    def once():
        homes.append(headway.current().home)
        return "x" * 2_000_000

    pipeline = Pipeline("p", deadline="1h")
    pipeline.add("work", call=once)
    kept = testing.run(pipeline)
    for _ in range(8):
        testing.run(pipeline)
    gc.collect()
    assert len(set(homes)) == 9
    assert len(kept.output) == 2_000_000
    assert not os.path.exists(homes[1])


def test_a_stages_threads_get_replies_and_no_network():
    pipeline = Pipeline("threads", deadline="1h")

    @pipeline.stage
    def ask():
        models = headway.Models([{"model": "openai/a", "base_url": "http://127.0.0.1:9"}])
        with ThreadPoolExecutor(2) as pool:
            assert "no network" in str(pool.submit(socket.getaddrinfo, "127.0.0.1", 9).exception())
            return [answer.text for answer in pool.map(models.ask, "ab")]

    assert testing.run(pipeline, replies="hi", faults={"openai/a": ["overloaded"]}).output == ["hi", "hi"]


def test_spend_caps_apply():
    pipeline = Pipeline("capped", deadline="1h", spend={"run": 0.00001})

    @pipeline.stage
    def ask():
        return headway.Models([{"model": "openai/a", "price": {"input": 1, "output": 1}}]).ask("Hi").text

    assert "cap of $0.00001 has" in testing.run(pipeline, replies="hi").stages["ask"].error
