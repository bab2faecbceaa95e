"""Caps, outages and crashes, as an unedited program meets them."""

from pathlib import Path

import pytest

from headway import Pipeline
from tests.cli import shell
from tests.gateway.stages import ONE_CALL_USD, script
from tests.models.pipelines import calls_of, run, write
from tests.models.provider import drip, fail_in_mid_stream, refuse, say

ASKS_UNTIL_REFUSED = """
    while post("/chat/completions", {"model": "gpt-4o", "messages": [], "max_tokens": 100})[0] == 200:
        pass
    print("did what I could", end="")
"""


def serve_longest_replies(provider):
    """Returns a list that gets the cost of each reply."""

    async def behave(request, http):
        limit = request.body["max_tokens"]
        served.append(10 * 2.5e-6 + limit * 10e-6)
        return await say("hi", tokens=(10, limit), delay=0.05)(request, http)

    served = []
    provider.on("*", behave)
    return served


def test_a_stage_that_is_refused_and_fails_has_the_kind_spend(provider, tmp_path):
    stage = run(tmp_path, {"ask": script()}, spend={"run": 1e-6}).stages["ask"]

    assert (stage.failure_kind, stage.failure_class, len(stage.attempts)) == ("spend", "permanent", 1)
    assert "The run's spend cap" in stage.error and provider.requests == []


def test_a_stage_that_is_refused_and_exits_0_says_so(provider):
    serve_longest_replies(provider)
    command = script(ASKS_UNTIL_REFUSED)["run"]

    ended = shell.headway("exec", "--deadline", "1m", "--spend", "0.005", *command)

    record = shell.ask("show", "last")
    assert ended.stdout == "did what I could"
    for said in (ended.stderr, record["warning"], record["stages"]["command"]["attempts"][0]["warning"]):
        assert "A spend cap refused at least one of its requests" in said
    assert 0.003 < record["cost_usd"] <= 0.005


def test_a_run_from_python_logs_that_too(caplog):
    pipeline = Pipeline("quiet", deadline="1m", spend={"run": 1e-6})
    pipeline.add("ask", **script(ASKS_UNTIL_REFUSED), cwd=Path.cwd())

    assert pipeline.run().output == "did what I could"
    assert "ask: A spend cap refused" in caplog.text


def test_exec_falls_back_to_its_models(provider):
    provider.on("gpt-4o", refuse(500))
    provider.on("gpt-4.1", say("from the spare"))

    ended = shell.headway("exec", "--deadline", "1m", "--model", "openai/gpt-4.1", *script()["run"])

    assert (ended.stdout, ended.stderr) == ("from the spare", "")


def test_exec_retries_a_request_though_it_runs_its_command_once(provider):
    provider.on("*", refuse(429, headers={"retry-after-ms": "1"}), say("at last"))

    ended = shell.headway("exec", "--deadline", "1m", "--spend", "1", *script()["run"])

    assert (ended.stdout, ended.stderr) == ("at last", "")


@pytest.mark.parametrize(("options", "sent"), [((), 3), (("--attempts", "1"), 1), (("--attempts", "2"), 2)])
def test_in_an_outage_exec_sends_as_many_requests_as_an_sdk_or_as_it_is_told(provider, options, sent):
    provider.on("*", refuse(500, headers={"retry-after-ms": "1"}))
    command = script("post('/chat/completions', {'model': 'gpt-4o', 'messages': []})\nsys.exit(1)")["run"]

    shell.headway("exec", "--deadline", "1m", "--gateway", *options, *command, code=1)

    assert len(provider.requests) == sent


def test_exec_takes_the_price_of_an_unlisted_model(provider):
    entry = "{model: openai/our-own, price: {input: 1000, output: 1000}}"
    command = script("post('/chat/completions', {'model': 'our-own', 'messages': []})")["run"]

    shell.headway("exec", "--deadline", "1m", "--spend", "5", "--model", entry, *command)

    assert shell.ask("show", "last")["cost_usd"] == pytest.approx(0.015)


@pytest.mark.parametrize(("settings", "answers"), [({}, 66), ({"retry_quota": 1}, 56)])
def test_rare_errors_among_many_calls_use_up_only_a_quota_that_was_set(provider, tmp_path, settings, answers):
    provider.on("*", *[*[say("fine")] * 5, refuse(500, headers={"retry-after-ms": "1"})] * 11, say("fine"))
    code = """
        body = lambda n: {"model": "gpt-4o", "messages": [], "user": str(n)}
        print(sum(post("/chat/completions", body(n))[0] == 200 for n in range(66)), end="")
    """

    record = run(tmp_path, {"ask": script(code, gateway=True)}, **settings)

    assert int(record.output) == answers


def test_a_stream_is_held_until_it_is_whole(provider, tmp_path):
    provider.on("*", fail_in_mid_stream, say("ab"))
    code = "print(post('/chat/completions', {'model': 'gpt-4o', 'messages': [], 'stream': True})[1])"

    printed = run(tmp_path, {"ask": script(code, gateway=True)}).output

    assert printed.count("[DONE]") == 1 and "Half" not in printed


def test_a_live_stream_is_passed_on_as_it_comes(provider, tmp_path):
    provider.on("*", drip)
    code = """
        from urllib.request import Request, urlopen
        body = json.dumps({"model": "gpt-4o", "messages": [], "stream": True}).encode()
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        print(urlopen(Request(url, body, {"content-type": "application/json"})).readline())
    """

    assert "chat.completion.chunk" in run(tmp_path, {"ask": script(code, gateway="live")}).output


def test_in_an_outage_neither_the_client_nor_the_stage_retries(provider, tmp_path):
    provider.on("*", refuse(500))
    stubborn = (
        "for _ in range(30): post('/chat/completions', {'model': 'gpt-4o', 'messages': []})\nsys.exit(1)"
    )

    stage = run(tmp_path, {"ask": script(stubborn, gateway=True)}).stages["ask"]

    assert len(provider.requests) == 3
    assert (stage.failure_kind, calls_of(stage)) == (
        "server_error",
        [[("openai/gpt-4o", "server_error")] * 3],
    )


def test_200_calls_at_once_from_several_processes_do_not_pass_a_cap(provider, tmp_path):
    served = serve_longest_replies(provider)
    code = """
        from concurrent.futures import ThreadPoolExecutor
        body = lambda n: {"model": "gpt-4o", "messages": [{"role": "user", "content": f"{os.getpid()} {n}"}]}
        with ThreadPoolExecutor(25) as pool:
            pool.map(lambda n: post("/chat/completions", body(n) | {"max_tokens": 500}), range(25))
    """
    stages = {"ask": script(code, for_each=[1, 2, 3, 4])}
    path = write(tmp_path, stages, spend={"day": 0.25})

    runners = [shell.start("run", path, "--json") for _ in range(2)]
    ends = [runner.communicate() for runner in runners]

    assert 0.2 < sum(served) <= 0.25, ends
    shown = [shell.ask("show", each["run_id"])["cost_usd"] or 0 for each in shell.ask("runs")]
    assert sum(shown) == pytest.approx(sum(served))


def test_after_a_kill_the_cost_shown_is_the_cost_served(provider, tmp_path):
    code = (
        "for n in range(14): ask(prompt=str(n))\nopen('asked', 'w').write('!')\n__import__('time').sleep(600)"
    )
    runner = shell.start("run", write(tmp_path, {"ask": script(code)}, spend={"run": 1}))
    shell.wait_for_file("asked")

    runner.kill()
    runner.communicate()

    assert len(provider.requests) == 14
    assert shell.ask("show", "last")["cost_usd"] == pytest.approx(14 * ONE_CALL_USD)


@pytest.mark.parametrize(
    ("line", "more"),
    [
        ({"cost_usd": ONE_CALL_USD}, 0),
        ({"cost_usd": ONE_CALL_USD + 0.25}, 0.25),
        ({"tool": "search", "cost_usd": 0.25}, 0.25),
    ],
)
def test_a_call_that_the_program_reports_too_is_counted_once(tmp_path, line, more):
    code = f"ask()\nopen(os.environ['HEADWAY_USAGE'], 'a').write(json.dumps({line}))"

    assert run(tmp_path, {"ask": script(code)}, spend={"run": 1}).cost_usd == pytest.approx(
        ONE_CALL_USD + more
    )


@pytest.mark.local_model
def test_a_real_model_answers_through_it(local_model, tmp_path):
    code = """
        import openai
        messages = [{"role": "user", "content": "Say hello."}]
        request = {"model": os.environ["LOCAL_MODEL"], "messages": messages}
        stream = openai.OpenAI().chat.completions.create(**request, stream=True, max_tokens=20, temperature=0)
        print("".join(chunk.choices[0].delta.content or "" for chunk in stream))
    """

    record = run(tmp_path, {"ask": script(code, gateway=True, env={"OPENAI_BASE_URL": f"{local_model}/v1"})})

    [call] = record.stages["ask"].attempts[0].calls
    assert "hello" in record.output.lower()
    assert call.input_tokens > 0 and 0 < call.output_tokens <= 20
