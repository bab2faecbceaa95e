"""Agent entries, on stand-in executables that print the documented records."""

import json
import os
import sys

import psutil
import pytest

from headway import AllModelsFailed, Models
from headway.models.prices import Tariff
from tests.models.pipelines import calls_of, run

STAND_IN = """#!{python}
import json, os, subprocess, sys, time
script = json.load(open({script!r}))
seen = {{"argv": sys.argv[1:], "stdin": sys.stdin.read(), "env": dict(os.environ)}}
if "--output-schema" in sys.argv:
    seen["schema"] = json.load(open(sys.argv[sys.argv.index("--output-schema") + 1]))
if script["hangs"]:
    seen["child"] = subprocess.Popen(["sleep", "600"], start_new_session=True).pid
with open({log!r}, "a") as log:
    print(json.dumps(seen), file=log)
print(script["stdout"], end="", flush=True)
time.sleep(600 * script["hangs"])
sys.exit(script["code"])
"""
HELLO = {"prompt": "Hello"}
USAGE = {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 5}
RESULT = {"type": "result", "subtype": "success", "is_error": False, "result": "done", "usage": USAGE}
RESULT["total_cost_usd"] = 0.25
OVERLOADED = {**RESULT, "is_error": True, "api_error_status": 529, "result": "API Error: 529 Overloaded"}
TURN = [
    {"type": "error", "message": "Reconnecting... 1/5"},
    {"type": "item.completed", "item": {"type": "agent_message", "text": "thinking aloud"}},
    {"type": "item.completed", "item": {"type": "agent_message", "text": "done"}},
    {"type": "turn.completed", "usage": {"input_tokens": 100, "cached_input_tokens": 90, "output_tokens": 5}},
]


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Both names are always stood in for, so that no real CLI can be reached."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("CODEX_HOME", str(folder))

    def install(name, *records, code=0, hangs=False, indent=None):
        script, log = folder / f"{name}.json", folder / f"{name}.log"
        stdout = "".join(json.dumps(record, indent=indent) + "\n" for record in records)
        script.write_text(json.dumps({"stdout": stdout, "code": code, "hangs": hangs}))
        (folder / name).write_text(STAND_IN.format(python=sys.executable, script=str(script), log=str(log)))
        (folder / name).chmod(0o755)
        log.touch()
        return lambda: [json.loads(line) for line in log.read_text().splitlines()]

    install("claude", code=127)
    install("codex", code=127)
    return install


def value_after(argv, flag):
    return argv[argv.index(flag) + 1]


@pytest.mark.parametrize("indent", [None, 2])
def test_claude_gets_the_prompt_on_stdin_what_is_left_to_spend_and_no_retries(install, tmp_path, indent):
    runs = install("claude", RESULT, indent=indent)
    stages = {"first": {"prompt": "$(a prompt)", "system": "Be brief."}, "second": HELLO}

    record = run(
        tmp_path, stages, models=[{"agent": "claude", "args": ["--max-turns", "3"]}], spend={"run": 2}
    )

    first, second = runs()
    assert (record.output, record.cost_usd) == ("done", 0.5)
    assert first["stdin"] == "Be brief.\n\n$(a prompt)" and "prompt" not in " ".join(first["argv"])
    assert (value_after(first["argv"], "--max-turns"), first["env"]["CLAUDE_CODE_MAX_RETRIES"]) == ("3", "0")
    assert [value_after(seen["argv"], "--max-budget-usd") for seen in (first, second)] == ["2", "1.75"]


def test_codex_answers_with_its_last_message_and_is_priced_by_its_tokens(install):
    install("codex", *TURN)

    answer = Models([{"agent": "codex", "price": {"input": 1000, "output": 2000}}]).ask("Hello")

    assert (answer.text, answer.model, answer.cost_usd) == ("done", "codex", pytest.approx(0.11))
    assert Models([{"agent": "codex"}]).ask("Hello").cost_usd is None


@pytest.mark.parametrize("args", [["--profile", "work"], ["--oss"], ["-c", "model_provider=ollama"]])
def test_codex_keeps_the_provider_that_the_user_may_have_chosen(install, args):
    runs = install("codex", *TURN)

    Models([{"agent": "codex", "args": args}]).ask("Hello")

    assert "headway" not in " ".join(runs()[0]["argv"])


def test_each_agent_is_given_the_schema(install):
    schema = {
        "type": "object",
        "properties": {"a": {"type": "integer"}},
        "required": ["a"],
        "additionalProperties": False,
    }
    claude = install("claude", {**RESULT, "structured_output": {"a": 1}})
    codex = install(
        "codex", {"type": "item.completed", "item": {"type": "agent_message", "text": '{"a": 1}'}}, TURN[-1]
    )

    for agent in ("claude", "codex"):
        assert Models([{"agent": agent}]).ask("Hello", schema=schema).value == {"a": 1}
    assert json.loads(value_after(claude()[0]["argv"], "--json-schema")) == codex()[0]["schema"] == schema


@pytest.mark.parametrize(
    ("agent", "records", "code", "kind"),
    [
        ("claude", [OVERLOADED], 0, "overloaded"),
        ("claude", [OVERLOADED], 1, "overloaded"),
        ("claude", [{"type": "result", "subtype": "error_max_turns", "errors": []}], 0, "unknown"),
        ("claude", [{"type": "result", "subtype": "error_max_budget_usd", "is_error": True}], 1, "spend"),
        ("claude", [{**RESULT, "result": ""}], 0, "server_error"),
        ("claude", [{**RESULT, "stop_reason": "max_tokens"}], 0, "context_length"),
        ("claude", [{**RESULT, "stop_reason": "refusal"}], 0, "content_policy"),
        ("claude", [{"type": "assistant", "message": "It says 401 Unauthorized"}], 0, "unknown"),
        ("codex", [*TURN[:3], {"type": "turn.failed", "error": {"message": "Quota exceeded."}}], 0, "quota"),
        ("codex", [{"type": "error", "message": "unexpected status 401 Unauthorized"}], 0, "auth"),
        ("codex", TURN[:3], 0, "unknown"),
    ],
)
def test_an_error_record_is_a_failure_whatever_the_exit_code(install, provider, agent, records, code, kind):
    install(agent, *records, code=code)

    answer = Models([{"agent": agent}, provider.entry("openai/spare")]).ask("Hello")

    assert [call.failure_kind for call in answer.calls] == [kind, None]


def test_a_missing_agent_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))

    with pytest.raises(AllModelsFailed, match="npm install -g @anthropic-ai/claude-code"):
        Models([{"agent": "claude"}]).ask("Hello")


@pytest.mark.parametrize("in_pipeline", [True, False])
def test_a_hung_agent_is_dead_with_its_children_before_the_next_entry_answers(install, tmp_path, in_pipeline):
    runs = install("claude", hangs=True)
    install("codex", *TURN)
    chain = [{"agent": "claude", "timeout": "2s"}, {"agent": "codex"}]

    text = (
        run(tmp_path, {"ask": HELLO}, models=chain).output if in_pipeline else Models(chain).ask("Hello").text
    )

    assert text == "done"
    assert not psutil.pid_exists(runs()[0]["child"])


def test_a_stopped_agent_leaves_the_next_entry_room_under_a_cap(install, provider, tmp_path):
    install("claude", {"type": "system", "subtype": "init", "model": "claude-sonnet-4-5"}, hangs=True)
    chain = [{"agent": "claude", "timeout": "2s"}, provider.entry("openai/gpt-4o")]

    assert run(tmp_path, {"ask": HELLO}, models=chain, spend={"day": 20}).status == "SUCCEEDED"


@pytest.mark.parametrize(("reset", "status"), [("echo reset >> order", "SUCCEEDED"), ("exit 1", "FAILED")])
def test_reset_comes_between_entries_and_its_failure_stops_the_chain(install, tmp_path, reset, status):
    install("claude", OVERLOADED)
    spare = install("codex", *TURN)

    record = run(
        tmp_path, {"ask": {**HELLO, "reset": reset}}, models=[{"agent": "claude"}, {"agent": "codex"}]
    )

    assert (record.status, len(spare())) == (status, status == "SUCCEEDED")
    assert status == "FAILED" or (tmp_path / "order").read_text() == "reset\n"


@pytest.mark.parametrize(
    ("first", "keys", "status", "calls"),
    [
        ({"hangs": True}, {"effect": True}, "IN_DOUBT", [("claude", "timeout")]),
        ({"code": 1}, {"effect": True}, "FAILED", [("claude", "unknown")]),
        ({"code": 75}, {"effect": True}, "SUCCEEDED", [("claude", "unknown"), ("codex", "ok")]),
        ({"hangs": True}, {"idempotent": True}, "SUCCEEDED", [("claude", "timeout"), ("codex", "ok")]),
    ],
)
def test_an_effect_falls_back_only_when_that_cannot_repeat_it(install, tmp_path, first, keys, status, calls):
    install("claude", **first)
    install("codex", *TURN)
    chain = [{"agent": "claude", "timeout": "2s" if "hangs" in first else "1m"}, {"agent": "codex"}]

    stage = run(tmp_path, {"post": {**HELLO, **keys}}, models=chain).stages["post"]

    assert (stage.status, calls_of(stage)) == (status, [calls])


@pytest.mark.parametrize(
    "cut", [{"models": [{"agent": "claude", "timeout": "3s"}]}, {"attempt_timeout": "3s"}]
)
def test_a_stopped_agent_is_charged_what_it_showed_and_a_margin(install, tmp_path, cut):
    turn = {"id": "1", "model": "claude-sonnet-4-5", "usage": {"input_tokens": 100_000, "output_tokens": 10}}
    install(
        "claude", {"type": "system", "subtype": "init"}, {"type": "assistant", "message": turn}, hangs=True
    )
    keys = {"models": [{"agent": "claude"}], "spend": {"day": 20}, "retry": {"attempts": 1}}
    run(tmp_path, {"ask": {**HELLO, **cut}}, **keys)
    runs = install("claude", RESULT)

    run(tmp_path, {"ask": HELLO}, **keys)

    assert float(value_after(runs()[-1]["argv"], "--max-budget-usd")) == pytest.approx(19.28, abs=0.01)


def test_an_agent_that_lingers_after_its_result_has_answered(install, tmp_path):
    runs = install("claude", RESULT, hangs=True)

    record = run(tmp_path, {"ask": HELLO}, models=[{"agent": "claude"}])

    assert (record.output, record.cost_usd, len(runs())) == ("done", 0.25, 1)
    assert not psutil.pid_exists(runs()[0]["child"])


def test_an_agent_whose_worker_dies_does_not_use_up_the_day(install, tmp_path):
    install("claude", {"type": "system", "subtype": "init", "model": "claude-sonnet-4-5"}, hangs=True)
    (tmp_path / "asking.py").write_text(
        "import headway\ndef ask():\n    headway.Models([{'agent': 'claude'}], attempts=1).ask('Hello')\n"
    )
    keys = {"spend": {"day": 20}, "retry": {"attempts": 1}}
    run(tmp_path, {"ask": {"call": "asking:ask", "attempt_timeout": "8s"}}, **keys)
    runs = install("claude", RESULT)

    run(tmp_path, {"ask": HELLO}, models=[{"agent": "claude"}], **keys)

    assert float(value_after(runs()[-1]["argv"], "--max-budget-usd")) > 19


def test_each_turn_of_a_long_run_is_priced_a_few_times_only(install, tmp_path, monkeypatch):
    turns = [{"type": "assistant", "message": {"id": n, "content": "x" * 9000}} for n in range(300)]
    install("claude", *turns, RESULT)
    priced, cost = [], Tariff.cost
    monkeypatch.setattr(Tariff, "cost", lambda *args: priced.append(1) or cost(*args))

    assert run(tmp_path, {"ask": HELLO}, models=[{"agent": "claude"}], spend={"run": 9}).output == "done"
    assert 300 <= len(priced) < 1000
