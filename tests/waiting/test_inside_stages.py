"""`headway.wait_for` in real workers: the attempt is stopped while it waits, and replayed afterwards."""

import asyncio
import os
import textwrap
import threading

import psutil
import pytest

import headway
from tests.cluster.servers import until
from tests.models.provider import Provider, say
from tests.waiting.conftest import everywhere
from tests.waiting.test_wait_stages import left_waiting

HEAD = """
import asyncio, os, time
from typing import Literal

import pydantic

import headway

job = headway.Pipeline("job", deadline="1h", retry={"base": "1ms"})


def note(label):
    with open(os.path.join(os.path.dirname(__file__), "trace"), "a") as trace:
        print(label, os.getpid(), file=trace)


async def until_file(name):
    while not os.path.exists(os.path.join(os.path.dirname(__file__), name)):
        await asyncio.sleep(0.01)
"""


def load(site, code):
    site.write(HEAD + textwrap.dedent(code), "job.py")
    return site.load("job.py")


def statuses(record):
    return [attempt.status for attempt in record.stages["agent"].attempts]


@everywhere
def test_the_process_is_gone_while_it_waits_and_a_class_checks_the_answer(site):
    job = load(
        site,
        """
        class Choice(pydantic.BaseModel):
            plan: Literal["a", "b"]
            seats: int = 1

            @pydantic.model_validator(mode="after")
            def has_room(self):
                assert self.seats < 5, "there are only 4 seats"
                return self

        @headway.step
        def look_up():
            note("look_up")

        @job.stage(retry={"attempts": 1}, reset=lambda: note("reset"))
        def agent() -> str:
            look_up()
            return repr(headway.wait_for("plan", "Which plan?", schema=Choice))
        """,
    )
    run = job.start()
    until(lambda: job.record(run).stages["agent"].status == "WAITING")
    [wait] = left_waiting(site).waits
    assert (wait.name, wait.path, wait.question) == ("plan", "agent/plan", "Which plan?")
    assert not psutil.pid_exists(int(site.lines()[0][1]))
    for bad, reason in (({"plan": "c"}, "'c' is not one of"), ({"plan": "a", "seats": 9}, "only 4 seats")):
        with pytest.raises(headway.UsageError, match=reason):
            job.answer(run, "plan", bad)
    job.answer(run, "plan", {"plan": "b"})
    record = job.wait(run)
    assert (record.output, site.labels) == ("Choice(plan='b', seats=1)", ["look_up"])
    assert set(statuses(record)[:-1]) == {"WAITING"}
    assert [(step.name, step.status) for step in record.stages["agent"].steps][-1] == ("plan", "SUCCEEDED")
    assert record.stages["agent"].steps[-1].output == {"plan": "b"}


def test_a_running_step_finishes_first_and_an_answer_meanwhile_needs_no_replay(site):
    job = load(
        site,
        """
        @headway.step
        async def slow():
            note("slow")
            await until_file("go")

        @headway.step
        async def ask(name):
            note(await headway.await_for(name, "Well?"))

        @job.stage
        async def agent():
            await asyncio.gather(ask("first"), ask("second"), slow())
        """,
    )
    run = job.start()
    until(lambda: len(job.record(run).waits) == 2 and "slow" in site.labels)
    job.answer(run, "first", "one")
    until(lambda: "one" in site.labels)
    assert statuses(job.record(run)) == ["RUNNING"]
    site.touch("go")
    left_waiting(site)
    job.answer(run, "second", "two")
    assert statuses(job.wait(run)) == ["WAITING", "SUCCEEDED"]
    assert site.labels == ["slow", "one", "two"]


def test_a_loop_asks_again_and_a_second_answer_to_one_asking_is_refused(site):
    job = load(
        site,
        """
        @job.stage
        async def agent():
            await until_file("go")
            return list(iter(lambda: headway.wait_for("word", "Next?", schema={"type": "string"}), "stop"))
        """,
    )
    run = job.start()
    job.answer(run, "word", "early")
    site.touch("go")
    assert left_waiting(site).waits[0].asking == 2
    with pytest.raises(headway.UsageError, match="already answered"):
        job.answer(run, "word", "again", asking=1)
    assert f"headway answer {run.run_id} agent/word --asking 2 VALUE" in job.record(run).next_steps
    job.answer(run, "word", "stop", asking=3)
    site.headway("answer", run.run_id, "agent/word", "--asking", "2", "late")
    assert job.wait(run).output == ["early", "late"]


def test_new_code_that_asks_another_question_does_not_get_the_old_answer(site):
    code = "@job.stage\ndef agent():\n    return headway.wait_for('ok', %r)"
    site.write(HEAD + code % "Refund $5?", "job.py")
    site.headway("run", "job.py", "--detach")
    left_waiting(site)
    site.write(HEAD + code % "Refund $500?", "job.py")
    site.headway("answer", "last", "ok", "yes")
    until(lambda: [wait.question for wait in site.record().waits] == ["Refund $500?"])
    site.headway("cancel", "last")


@everywhere
def test_a_step_that_needs_approval_holds_no_process_either(site):
    job = load(
        site,
        """
        @headway.step(effect=True, approved_by="human")
        def refund(order: int):
            note("refund")

        @job.stage
        def agent():
            note("agent")
            refund(7)
        """,
    )
    run = job.start()
    until(lambda: job.record(run).stages["agent"].status == "WAITING")
    assert not psutil.pid_exists(pid := int(site.lines()[0][1])) and pid != os.getpid()
    asked = next(event for event in job.events(run) if event.kind == "wait")
    assert (asked.status, asked.text) == ("APPROVAL", "May this run? refund(order=7)")
    job.approve(run, asked.name)
    assert (job.wait(run).status, site.labels) == ("SUCCEEDED", ["agent", "agent", "refund"])


@pytest.mark.parametrize(
    "ask",
    ["headway.Models('openai/m').aask('Hi')", "openai.AsyncOpenAI().responses.create(model='m', input='Hi')"],
)
def test_a_model_call_under_way_finishes_first_and_is_paid_for_once(site, monkeypatch, ask):
    async def slowly(request, http):
        await asyncio.to_thread(until, lambda: site.record().waits)
        return await say("Hello.", delay=0.3)(request, http)

    with Provider() as provider:
        provider.on("m", slowly)
        monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "test")
        job = load(
            site,
            f"""
            import openai

            async def confirm():
                await until_file("go")
                return await headway.await_for("ok", "Well?")

            @job.stage(gateway=True)
            async def agent():
                return (await asyncio.gather({ask}, confirm()))[1]
            """,
        )
        run = job.start()
        until(lambda: provider.requests)
        site.touch("go")
        job.answer(left_waiting(site), "ok", "yes")
        assert statuses(job.wait(run)) == ["WAITING", "SUCCEEDED"]
        assert len(provider.requests) == 1


@everywhere
@pytest.mark.parametrize(
    "stage",
    [
        "@job.stage(isolation='task')\nasync def agent():\n    return await headway.await_for('ok', 'Well?')",
        "@job.stage(isolation='task')\nasync def agent():\n    return headway.wait_for('ok', 'Well?')",
        "@job.stage\nasync def agent():\n    return headway.wait_for('ok', 'Well?')",
        "job.add('agent', run=['python', '-c',\n"
        '\'import headway; print(end=headway.wait_for("ok", "Well?"))\'])',
    ],
    ids=["task", "blocking a task's loop", "blocking a worker's loop", "command"],
)
def test_every_kind_of_stage_can_wait(site, stage):
    job = load(site, stage)
    run = job.start()
    until(lambda: job.record(run).stages["agent"].status == "WAITING")
    job.answer(run, "ok", "yes")
    record = job.wait(run)
    assert (record.output, statuses(record)) == ("yes", ["WAITING", "SUCCEEDED"])


@everywhere
def test_items_wait_side_by_side(site):
    job = load(
        site,
        "@job.stage(for_each=[0, 1, 2])\ndef agent(item):\n    return headway.wait_for('ok', f'{item}?')",
    )
    if site.engine == "temporal":
        site.workers(file="job.py")
    run = job.start()
    for wait in until(lambda: (record := job.record(run)).state.run.idle_until and record.waits):
        job.answer(run, wait.path, wait.question)
    assert [result["output"] for result in job.wait(run).output["results"]] == ["0?", "1?", "2?"]


def test_drain_lets_a_running_effect_step_finish(site):
    job = load(
        site,
        """
        @headway.step(effect=True)
        async def pay():
            note("pay")
            await until_file("go")

        @job.stage
        async def agent():
            await pay()
            await until_file("done")
        """,
    )
    run = job.start()
    until(lambda: site.labels)
    threading.Timer(0.3, site.touch, ["go"]).start()
    job.drain()
    assert job.record(run).status == "INTERRUPTED"
    site.touch("done")
    assert (job.wait(run).status, site.labels) == ("SUCCEEDED", ["pay"])


def test_an_answer_that_cannot_be_carried_on_yet_costs_the_stage_no_budget(site):
    site.write(
        code := HEAD + "@job.stage(budget='1m')\ndef agent():\n    return headway.wait_for('ok', 'Well?')",
        "job.py",
    )
    site.headway("run", "job.py", "--detach")
    stopped_at = left_waiting(site).state.stages["agent"].wait.since
    site.write("raise ImportError('half deployed')", "job.py")
    said = site.headway("answer", "last", "ok", "yes").said
    assert "half deployed" in said and "headway resume" in said
    assert site.record().state.stages["agent"].wait.since == stopped_at
    site.write(code, "job.py")
    assert site.headway("resume", "last").printed == "yes"
