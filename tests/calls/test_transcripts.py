import json
import multiprocessing
import os
import random
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from pydoc_data.topics import topics

import anthropic
import openai
import pytest

import headway
from headway import insight
from headway.store import open_store
from headway.store.log.contents import ContentReader
from headway.views.conversations import reply_turns, request_turns
from headway.views.records import RunRecord
from tests.calls.replies import answer, shaped
from tests.cli import shell
from tests.models.pipelines import run, write
from tests.models.provider import hang, refuse

USD_A_CALL = 0.0035
"""The listed price of gpt-4o, for the tokens that `answer` reports."""
FRONTS = {
    "gateway": "openai.OpenAI().chat.completions.create(model='gpt-4o', messages=messages)",
    "govern": "headway.govern(openai.OpenAI()).chat.completions.create(model='gpt-4o', messages=messages)",
    "Models": "headway.Models('openai/gpt-4o').ask(messages)",
}


def stage_asking(front, *questions, kind="call"):
    lines = ["import os, headway, openai", "def ask():", f"    for text in {questions!r}:"]
    lines += ["        messages = [{'role': 'user', 'content': text}]", f"        {FRONTS[front]}"]
    Path("asking.py").write_text("\n".join([*lines, "if __name__ == '__main__':", "    ask()"]))
    action = {"call": "asking:ask"} if kind == "call" else {"run": [sys.executable, "asking.py"]}
    return {**action, "gateway": front == "gateway"}


def stored_content():
    store = open_store()
    number = store.runs.find("last").number
    contents = (ContentReader(store.db, number, e.path).read(e.number) for e in store.log.entries(number))
    return repr(list(contents))


@pytest.mark.parametrize(("front", "kind"), [("gateway", "run"), ("govern", "call"), ("Models", "run")])
def test_costs_are_right_while_the_run_is_live_and_after_a_kill(provider, tmp_path, front, kind):
    async def stall(request, http):
        Path("stalled").write_text("yes")
        await hang(request, http)

    def costs():
        record = RunRecord.load(open_store(), "last")
        calls = record.stages["ask"].attempts[0].calls
        return [record.cost_usd, insight.report().cost_usd.total, sum(call.cost_usd or 0 for call in calls)]

    provider.on("gpt-4o", answer("1"), answer("2"), answer("3"), stall)
    runner = shell.start("run", write(tmp_path, {"ask": stage_asking(front, *"abcd", kind=kind)}))
    shell.wait_for_file("stalled")
    served = pytest.approx([3 * USD_A_CALL] * 3)
    assert costs() == served
    runner.kill()
    runner.communicate()
    assert costs() == served
    shell.headway("cancel", "last")
    assert costs() == served
    calls = [call for call in shell.ask("calls", "last", "ask") if call["status"] == "SUCCEEDED"]
    assert [call["request"]["messages"][0]["content"] for call in calls] == ["a", "b", "c"]
    assert [call["reply"]["choices"][0]["message"]["content"] for call in calls] == ["1", "2", "3"]


def test_a_prompts_calls_are_printed_with_their_failures_and_no_secret(provider, tmp_path, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "hunter2-hunter2")
    provider.on("gpt-4o", refuse(401, "Wrong key: the-openai-key"))
    provider.on("claude-haiku-4-5", answer("Use hunter2-hunter2.\n1. \x1b[2Jforged"))
    stages = {"draft": {"system": "Be brief.", "prompt": "Is it hunter2-hunter2?"}}
    run(tmp_path, stages, models=["openai/gpt-4o", "anthropic/claude-haiku-4-5"])
    monkeypatch.delenv("DB_PASSWORD")

    assert "hunter2" not in stored_content() and "-key" not in stored_content()
    lines = shell.headway("calls", "last").stdout.splitlines()
    assert lines[1].startswith("1. openai/gpt-4o  FAILED (auth)")
    assert lines[6].startswith("2. anthropic/claude-haiku-4-5") and lines[6].endswith("100 out  $0.0015")
    assert [lines[0], *lines[2:5], *lines[7:10]] == [
        "==> draft, attempt 1 <==",
        "   > system: Be brief.",
        "   > user: Is it ***?",
        "   < error: Wrong key: ***",
        "   (2 messages as above)",
        "   < assistant: Use ***.",
        "       1. \\u001b[2Jforged",
    ]
    failed, answered = shell.ask("calls", "last", "draft", "--attempt", "1")
    assert (failed["stage"], failed["attempt_number"], failed["status"]) == ("draft", 1, "FAILED")
    assert (answered["reply"]["stop_reason"], answered["cost_usd"]) == ("end_turn", pytest.approx(0.0015))


@pytest.mark.parametrize("dialect", ["openai", "anthropic", "responses"])
def test_tool_calls_read_the_same_in_each_protocol_and_in_the_history(dialect):
    reply, _ = shaped(dialect, [("look_up", {"order": 1})], {"model": "m"})
    history = reply.get("output") or [reply["choices"][0]["message"] if "choices" in reply else reply]
    turns = [("assistant", 'look_up({"order":1})')]
    assert reply_turns(reply) == request_turns({"messages": history}) == turns


def test_an_agents_prompt_and_answer_are_kept_and_found_by_its_units_path(tmp_path, monkeypatch):
    result = {
        "type": "result",
        "subtype": "success",
        "is_error": False,
        "result": "Done.",
        "total_cost_usd": 0.25,
    }
    Path("claude").write_text(f"#!/bin/sh\ncat >/dev/null; echo '{json.dumps(result)}'")
    Path("claude").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    fix = {"prompt": "Fix {{ item }}.", "models": [{"agent": "claude"}]}
    run(tmp_path, {"bugs": {"for_each": ["a", "b"], "stages": {"fix": fix}}})

    assert len(shell.ask("calls", "last", "bugs")) == 2
    [call] = shell.ask("calls", "last", "bugs/1/fix")
    assert (call["path"], call["model"], call["reply"], call["cost_usd"]) == (
        "bugs/1/fix",
        "claude",
        "Done.",
        0.25,
    )
    assert call["request"] == {"messages": [{"role": "user", "content": "Fix b."}]}


def test_the_calls_of_a_process_that_a_function_forks_are_counted(provider):
    forking = headway.Pipeline("forking", deadline="2m")
    provider.on("gpt-4o", answer("Hello."))

    @forking.stage
    def ask():
        child = multiprocessing.get_context("fork").Process(
            target=headway.Models("openai/gpt-4o").ask, args=["a"]
        )
        child.start()
        child.join()
        return child.exitcode

    record = forking.run()
    assert (record.output, record.cost_usd) == (0, pytest.approx(USD_A_CALL))


def run_in_task(work, **options):
    pipeline = headway.Pipeline("talk", deadline="2m", isolation="task", **options)

    @pipeline.stage
    async def talk():
        await work()

    return pipeline.run()


def test_a_key_that_no_variable_holds_is_not_stored_either(provider):
    async def work():
        with pytest.raises(openai.AuthenticationError):
            client = headway.govern(openai.AsyncOpenAI(api_key="from-a-vault"))
            await client.chat.completions.create(model="gpt-4o", messages=[])

    provider.on("gpt-4o", refuse(401, "Wrong key: from-a-vault"))
    run_in_task(work)
    assert "Wrong key: ***" in stored_content() and "vault" not in stored_content()


def test_without_transcripts_only_the_cost_is_kept(provider, tmp_path):
    provider.on("gpt-4o", refuse(500, "You said: private"), answer("private"))
    record = run(tmp_path, {"draft": {"prompt": "private"}}, models=["openai/gpt-4o"], transcripts=False)

    assert record.cost_usd == pytest.approx(USD_A_CALL) and "private" not in stored_content()
    assert [(call["request"], call["reply"]) for call in shell.ask("calls", "last")] == [(None, None)] * 2
    assert shell.headway("calls", "last").stdout.count("no transcript") == 2


def store_bytes():
    with closing(sqlite3.connect(Path(os.environ["HEADWAY_HOME"], "headway.db"))) as db:
        return db.execute(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        ).fetchone()[0]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("dialect", ["chat", "responses", "anthropic"])
def test_a_long_conversation_takes_little_more_room_than_its_text(provider, dialect, stream):
    rng, words = random.Random(0), " ".join(topics.values()).split()
    texts = [" ".join(rng.choices(words, k=80)) for _ in range(200)]
    provider.on("*", *map(answer, texts[1::2]))

    async def work():
        client = headway.govern(
            anthropic.AsyncAnthropic() if dialect == "anthropic" else openai.AsyncOpenAI()
        )
        for end in range(1, 200, 2):
            turns = [{"role": ["user", "assistant"][n % 2], "content": t} for n, t in enumerate(texts[:end])]
            body = {
                "model": "gpt-4o",
                "stream": stream,
                "input" if dialect == "responses" else "messages": turns,
            }
            path = {"chat": "/chat/completions", "responses": "/responses", "anthropic": "/v1/messages"}[
                dialect
            ]
            await client.post(path, body=body, cast_to=str)

    open_store()
    empty = store_bytes()
    record = run_in_task(work)

    ratio = (store_bytes() - empty) / len("".join(texts))
    assert ratio <= 1.5
    last = record.stages["talk"].steps[-1]
    assert all(json.dumps(text) in json.dumps([last.arguments, last.output]) for text in texts)
