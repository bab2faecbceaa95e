import asyncio
import itertools
import json
import os
import signal
import sys
import urllib.request
from pathlib import Path

import anthropic
import openai
import pytest

import headway
from headway import insight
from headway.core.kept import calls_inside_steps
from headway.core.log import Entry
from headway.core.spec import Call, StageSpec
from headway.execution.step_programs import defines_steps
from headway.store import open_store
from headway.views.replay_differences import first_difference
from tests.calls.replies import answer
from tests.cli import shell
from tests.models.pipelines import run
from tests.models.provider import hang, refuse
from tests.service.serving import eventually
from tests.steps.conftest import outage_until, pipeline  # noqa: F401


@pytest.fixture(autouse=True)
def counting_model(provider):
    """Its replies are "1", "2" and so on."""
    numbers = itertools.count(1)
    provider.on("*", answer(lambda _: str(next(numbers))))


def post(text, client="test", **fields):
    body = {"model": "gpt-4o", "messages": [{"role": "user", "content": text}], **fields}
    headers = {"content-type": "application/json", "user-agent": client}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    with urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)) as reply:
        return json.load(reply)["choices"][0]["message"]["content"]


async def governed(text, model="gpt-4o", **fields):
    client = headway.govern(openai.AsyncOpenAI(), attempts=2, base="1ms")
    reply = await client.chat.completions.create(
        model=model, messages=[{"role": "user", "content": text}], **fields
    )
    return reply.choices[0].message.content


async def streamed(text, model="claude-haiku-4-5"):
    client = headway.govern(anthropic.AsyncAnthropic(), attempts=2, base="1ms")
    async with client.messages.stream(
        model=model, max_tokens=9, messages=[{"role": "user", "content": text}]
    ) as reply:
        return "".join([piece async for piece in reply.text_stream])


async def chained(text, model="gpt-4o"):
    return (await headway.Models(f"openai/{model}", attempts=2, base="1ms").aask(text)).text


EACH_FRONT = pytest.mark.parametrize("ask", [governed, streamed, chained])


def run_task(work, **options):
    tasks = headway.Pipeline("agent", deadline="2m", retry={"base": "1ms"}, isolation="task", **options)

    @tasks.stage
    async def agent():
        return await work(headway.current().attempt)

    return tasks.run()


def test_each_front_replays_in_each_isolation_and_store(pipeline):  # noqa: F811
    @pipeline.stage
    async def agent():
        replies = [await ask("q") for ask in (governed, streamed, chained)]
        outage_until(2)
        return replies

    record = pipeline.run()
    assert record.output == ["1", "2", "3"] and record.stages["agent"].attempts[1].calls == []
    assert record.cost_usd == pytest.approx(0.0085)
    shown = shell.ask("calls", "last", "agent", "--attempt", "2")
    assert [(call["replayed"], call["cost_usd"], bool(call["reply"])) for call in shown] == [
        (True, 0, True)
    ] * 3


@EACH_FRONT
def test_a_request_is_known_by_its_content_and_count(ask):
    async def work(attempt):
        replies = [await ask(text) for text in (["a", "a", "b"], ["b", "new", "a", "a", "a"])[attempt - 1]]
        outage_until(2)
        return replies

    assert run_task(work).output == ["3", "4", "1", "2", "5"]


def test_only_fields_that_shape_the_answer_count_and_the_first_difference_is_named():
    async def work(attempt):
        first = await governed("a", prompt_cache_key=str(attempt))
        replies = [first, await governed(f"It is 12:0{attempt}."), await governed("b", temperature=attempt)]
        outage_until(2)
        return replies

    record = run_task(work)
    assert record.output == ["1", "4", "5"]
    assert first_difference(open_store().db, record.state.run.number, "agent", 2, 1) == (
        "The replay first differed at model call 2 (openai/gpt-4o): "
        'messages[0].content was "It is 12:01.", and is now "It is 12:02.".'
    )


@pytest.mark.parametrize("setting", [{"replay": False}, {"transcripts": False}])
def test_it_can_be_turned_off(setting):
    async def work(_):
        reply = await governed("a")
        outage_until(2)
        return reply

    assert run_task(work, **setting).output == "2"


@EACH_FRONT
@pytest.mark.parametrize("status", [400, 500])
def test_an_error_that_was_caught_is_raised_again(provider, ask, status):
    provider.on("flaky", *[refuse(status, "It broke.")] * (1 + (status == 500)), answer("recovered"))
    seen = []

    async def work(_):
        try:
            return await ask("a", model="flaky")
        except Exception as error:
            seen.append((type(error), str(error), headway.classify(error).kind))
            reply = await ask("instead")
        outage_until(2)
        return reply

    record = run_task(work)
    assert record.output == "1" and seen[0] == seen[1]
    assert [len(each.calls) for each in record.stages["agent"].attempts] == [len(provider.requests), 0]


@EACH_FRONT
def test_a_request_that_the_program_gave_up_on_takes_no_place(provider, ask):
    asked = []

    async def stall(request, http):
        asked[0].call_soon_threadsafe(asked[1].cancel)
        await hang(request, http)

    provider.on("slow", stall, answer("second try"), answer("asked again"))

    async def work(_):
        asked[:] = asyncio.get_running_loop(), asyncio.create_task(ask("a", model="slow"))
        await asyncio.wait([asked[1]])
        reply = await ask("a", model="slow") if asked[1].cancelled() else asked[1].result()
        outage_until(2)
        return reply

    assert run_task(work).output == "second try"


@pytest.mark.parametrize("ask", [governed, chained])
def test_a_caps_refusal_is_never_kept(provider, ask):
    async def work(attempt):
        headway.current().spend_run = 1e-9 if attempt == 1 else None
        try:
            first = await ask("a")
        except (headway.PermanentError, headway.AllModelsFailed):
            first = "refused"
        headway.current().spend_run = None
        await ask("b")
        outage_until(2)
        return first

    assert run_task(work).output == "2"


def test_a_secret_in_a_reply_comes_back_though_it_is_stored_masked(provider, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "hunter2-hunter2")
    provider.on("*", answer("a * hunter2-hunter2"), answer("a * hunter2-hunter2"), refuse(400))

    async def work(_):
        replies = [await streamed("a"), await governed("a")]
        outage_until(2)
        return replies

    assert run_task(work).output == ["a * hunter2-hunter2"] * 2


def test_a_repaired_answer_is_replayed_without_its_bad_first_reply(provider):
    provider.on("gpt-4o", answer("seven"), answer('{"n": 7}'), refuse(400))

    async def work(_):
        reply = await headway.Models("openai/gpt-4o").aask("How many?", schema=dict[str, int])
        outage_until(2)
        return reply.value

    assert run_task(work).output == {"n": 7}


def test_a_bad_reply_is_asked_afresh(tmp_path):
    async def work(_):
        if (reply := await governed("a")) == "1":
            raise ValueError("That will not do.")
        return reply

    assert run_task(work).output == "2"
    stages = {"draft": {"prompt": "a", "gate": {"contains": "4", "repairs": 0}}}
    assert run(tmp_path, stages, models=["openai/gpt-4o"]).status == "FAILED"
    assert shell.headway("retry", "last").stdout.strip() == "4"


def test_a_prompt_is_not_asked_again_after_a_crash_in_its_gate(provider):
    gate = "test $HEADWAY_ATTEMPT = 2 || { echo yes > judging; sleep 60; }"
    runner = shell.start(
        "run", shell.pipeline(f"draft: {{prompt: a, models: [openai/gpt-4o], gate: {{run: '{gate}'}}}}")
    )
    shell.wait_for_file("judging")
    runner.kill()
    runner.communicate()
    assert shell.headway("resume", "last").stdout.strip() == "1" and len(provider.requests) == 1


def test_a_program_with_steps_replays_through_the_gateway_and_each_step_gets_its_own_reply():
    sampling = headway.Pipeline("sampling", deadline="2m", retry={"base": "1ms"})

    @headway.step
    def sample(number: int):
        reply = post("the same")
        if number == 2 and headway.current().attempt == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return reply

    @sampling.stage
    def agent():
        return [post("plan"), post("a", client="claude-cli/2.1"), *map(sample, range(4))]

    assert sampling.run().output == ["1", "6", "3", "4", "5", "7"]


def test_a_request_past_the_limit_is_refused_unsent(provider, tmp_path, monkeypatch):
    monkeypatch.setattr("headway.policies.replay.MAX_ENTRIES", 1)
    record = run(tmp_path, {"ask": {"run": f"{ASK} >/dev/null; {ASK}", "replay": True}})
    assert (
        "which is the limit" in json.loads(record.output)["error"]["message"] and len(provider.requests) == 1
    )


def test_a_call_during_parallel_steps_is_withheld_only_if_it_could_be_taken_for_another():
    def call(identity, start, end, **fields):
        return Entry("call", "m", start, end, identity=identity, **fields)

    alone, beside = (
        Entry("step", "s", 1, 4, identity="s"),
        Entry("step", "t", 5, 9, identity="t", overlapped=True),
    )
    calls = [
        call("before", 0, 2),
        call("in", 2, 3),
        call("across", 3, 6),
        call("after", 8, 10, has_twin=True),
    ]
    calls += [call("maybe", 6, 7), call("twin", 6, 7, has_twin=True)]
    assert calls_inside_steps([alone, beside, *calls]) == {"in", "twin"}


ASK = (
    """curl -s "$OPENAI_BASE_URL/chat/completions" -H content-type:application/json -d '{"model":"gpt-4o"}'"""
)


@pytest.mark.parametrize(("flag", "requests"), [("--gateway", 2), ("--replay", 1)])
def test_a_command_replays_only_if_asked_to(provider, flag, requests):
    script = f"{ASK}; test $HEADWAY_ATTEMPT = 2 || kill -9 $$"
    shell.headway("exec", "--deadline", "1m", "--attempts", "2", flag, "--", "sh", "-c", script)
    assert len(provider.requests) == requests


def test_a_commands_processes_count_their_requests_together(tmp_path):
    ask = f"""{sys.executable} -c "import headway; print(headway.Models('openai/gpt-4o').ask('a'))" """
    script = f"{ask}; test $HEADWAY_ATTEMPT = 2 || kill -9 $$; {ask}"
    assert run(tmp_path, {"ask": {"run": script, "replay": True}}).output.split() == ["1", "2"]


@pytest.mark.parametrize(
    ("tools", "found"),
    [
        ("import headway\n@headway.step\ndef f(): ...", True),
        ("import headway as hw\n@hw.step\ndef f(): ...", True),
        ("from headway import (\n    current,\n    step as durable,\n)", True),
        ("from workflows import step\n@step\ndef f(): ...", False),
    ],
)
def test_steps_are_found_in_the_modules_that_a_named_function_imports(tmp_path, tools, found):
    Path("shop").mkdir()
    Path("main.py").write_text("import os\nfrom shop import (\n    agent,\n)")
    Path("shop/agent.py").write_text("def run():\n    from .tools import f")
    Path("shop/tools.py").write_text(tools)
    assert defines_steps(StageSpec("a", Call("main:run")), str(tmp_path)) is found


def test_calls_on_both_sides_of_a_wait_are_no_repeats_in_a_report(provider):
    asking = headway.Pipeline("asking", deadline="2m", gateway=True)

    @asking.stage
    def agent():
        return [post("plan"), headway.wait_for("go", "Go on?"), post("act")]

    run = asking.start()
    eventually(lambda: asking.record(run.run_id).stages["agent"].status == "WAITING")
    asking.answer(run, "go", "yes")
    assert asking.wait(run).output == ["1", "yes", "2"]
    asking.drain()
    assert insight.report("asking").retry_amplification == 1
