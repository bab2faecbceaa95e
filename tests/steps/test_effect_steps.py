import asyncio
import contextlib
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import headway
from headway import testing
from tests.cli import shell
from tests.steps.conftest import failed, outage_until


def test_an_effect_happens_once_and_has_a_key_of_its_own(pipeline, trace):
    @headway.step(effect=True)
    def charge(amount: int) -> dict:
        trace("charge", amount, headway.current().key)
        return {"receipt": amount}

    @headway.step(effect=True)
    async def mail(to: str):
        trace("mail", to, headway.current().key)

    @headway.step
    def check_out():
        return charge(5)

    @pipeline.stage
    async def agent():
        receipts = [check_out(), await asyncio.to_thread(charge, 5)]
        await asyncio.gather(mail("ann"), mail("bob"))
        outage_until(3)
        return receipts

    run = pipeline.run()
    assert run.output == [{"receipt": 5}] * 2
    assert len({line.split()[-1] for line in trace.lines}) == len(trace.lines) == 4
    step = run.stage("agent").steps[1]
    assert (step.path, step.status, step.replayed) == ("agent/@charge-2", "SUCCEEDED", True)
    assert (step.arguments, step.output) == ({"amount": 5}, {"receipt": 5})


@pytest.mark.parametrize("idempotent", [False, True])
def test_a_step_that_is_tried_again_does_not_repeat_the_effects_inside_it(pipeline, trace, idempotent):
    charge = headway.step(name="charge", effect=True)(lambda: trace("charge"))

    @headway.step(retry={"attempts": 2, "base": 0}, idempotent=idempotent)
    def check_out():
        charge(), trace("print the receipt")
        if len(trace.lines) == 2:
            raise ConnectionResetError

    @pipeline.stage
    async def agent():
        check_out()

    pipeline.run()
    assert trace.lines == ["charge", "print the receipt", "print the receipt"]


@pytest.mark.parametrize("ending", ["error", "cancel"])
def test_a_step_that_fails_after_an_effect_inside_it_gives_its_caller_no_second_try(pipeline, trace, ending):
    charge = headway.step(name="charge", effect=True)(lambda: trace("charge"))

    @headway.step
    async def check_out():
        charge()
        if headway.current().attempt > 1:
            return "receipt"
        if ending == "cancel":
            asyncio.current_task().cancel()
            await asyncio.Event().wait()
        raise ConnectionResetError

    @pipeline.stage
    async def agent():
        while True:
            (result,) = await asyncio.gather(check_out(), return_exceptions=True)
            if result == "receipt":
                return result

    run = pipeline.run()
    assert (run.output, trace.lines) == ("receipt", ["charge"])
    assert 'step "check_out", after an effect inside it' in run.stage("agent").attempts[0].error


def test_an_effect_with_another_inside_it_cannot_say_that_it_did_nothing(pipeline, trace):
    charge = headway.step(name="charge", compensate=f"echo undo >> {trace.path}")(lambda: trace("charge"))

    @headway.step(effect=True)
    def check_out():
        charge()
        raise headway.PermanentError("Out of stock.")

    @pipeline.stage
    async def agent():
        for _ in range(2):
            with contextlib.suppress(Exception):
                check_out()

    assert "Out of stock." in failed(pipeline.run).error
    assert trace.lines == ["charge", "undo"]


def test_a_step_around_an_effect_that_did_nothing_gives_its_caller_the_error(pipeline):
    @headway.step(effect=True)
    def charge():
        raise headway.PermanentError("Declined.")

    check_out = headway.step(name="check_out")(lambda: charge())

    @pipeline.stage
    async def agent():
        try:
            check_out()
        except headway.PermanentError as error:
            said = str(error)
        outage_until(2)
        return said

    assert pipeline.run().output == "Declined."


def test_a_stages_own_error_keeps_only_what_led_to_its_last_effect(pipeline, trace):
    read = headway.step(name="read")(lambda what: trace("read", what))
    pay = headway.step(name="pay", effect=True)(lambda: trace("pay"))

    @pipeline.stage
    async def agent():
        read("order"), pay(), read("balance")
        if headway.current().attempt == 1:
            raise ValueError("a bad reply")

    run = pipeline.run()
    assert trace.lines == ["read order", "pay", "read balance", "read balance"]
    pipeline.retry(run, from_stage="agent")
    assert trace.lines[4:] == ["read order", "read balance"]
    pipeline.retry(run, from_stage="agent", repeat_effects=True)
    assert trace.lines[6:] == ["read order", "pay", "read balance"]


def test_a_tool_that_charges_and_raises_stops_an_agent_that_swallows_errors(pipeline, trace):
    @headway.step(effect=True)
    async def charge(wording: int):
        trace("charge")
        raise KeyError("receipt")

    @pipeline.stage
    async def agent():
        for wording in range(3):
            try:
                return await charge(wording if headway.current().attempt > 2 else 0)
            except Exception:
                trace("swallowed")

    run = failed(pipeline.run)
    assert (run.status, trace.lines) == ("FAILED", ["charge"])
    assert "agent/@charge-1" in run.error and "may be half done" in run.error
    with pytest.raises(headway.UsageError, match="--repeat-effects"):
        pipeline.retry(run)
    assert pipeline.reconcile(run, "agent/@charge-1", happened=True, output="r1").output == "r1"
    assert trace.lines == ["charge"]


def test_an_effect_that_did_nothing_is_retried_and_then_its_error_is_handed_on(pipeline, trace):
    @headway.step(effect=True, retry={"attempts": 3, "base": "1ms"})
    def book(seat: str):
        trace(seat)
        raise headway.TransientError("busy") if seat == "1A" else headway.Rejected("taken")

    @pipeline.stage
    async def agent():
        heard = []
        for seat in ("1A", "1B"):
            try:
                book(seat)
            except Exception as error:
                heard.append(type(error).__name__)
        headway.step(name="note")(lambda: None)()
        outage_until(2)
        return heard

    assert pipeline.run().output == ["TransientError", "Rejected"]
    assert trace.lines == ["1A", "1A", "1A", "1B"]


@pytest.mark.parametrize("happened", [True, False])
def test_a_kill_inside_an_effect_leaves_doubt_that_a_person_settles(trace, happened):
    pipeline = headway.Pipeline("agent", deadline="1m", retry={"attempts": 1})

    @headway.step(effect=True)
    def refund(order: int) -> str:
        trace("refund")
        if headway.current().attempt == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return "second"

    @pipeline.stage
    def agent():
        return refund(7)

    @pipeline.stage
    def report(agent):
        return agent

    run = failed(pipeline.run)
    assert (run.status, run.stage("agent").status) == ("NEEDS_ATTENTION", "IN_DOUBT")
    assert run.stage("agent/@refund-1").question == "Did this happen? refund(order=7)"
    assert f"headway reconcile {run.run_id} agent/@refund-1 --attempt 1 --happened" in run.next_steps
    run = pipeline.reconcile(run, "agent/@refund-1", happened=happened, output="first" if happened else None)
    assert (run.output, len(trace.lines)) == (("first", 1) if happened else ("second", 2))


def test_doubt_is_settled_by_reconcile_or_by_repeating_an_idempotent_step(pipeline, trace):
    def was_sent(to: str):
        return {"happened": f"send {to} {headway.current().key}" in trace.lines, "output": {"id": 4}}

    @headway.step(reconcile=was_sent, settle="0s")
    def send(to: str, text: str) -> dict:
        trace("send", to, headway.current().key)
        raise ConnectionResetError

    @headway.step(idempotent=True)
    def upsert():
        trace("upsert", headway.current().key)
        if len(trace.lines) < 3:
            raise ConnectionResetError

    @pipeline.stage
    async def agent():
        return [send("ann", "hello"), upsert()]

    assert pipeline.run().output == [{"id": 4}, None]
    assert len(trace.lines) == 3 and trace.lines[1] == trace.lines[2]


def test_a_framework_that_times_a_tool_out_cannot_go_on_to_repeat_it(pipeline, trace):
    @headway.step(effect=True)
    async def charge(wording: int):
        trace("charge")
        await asyncio.sleep(60)

    @pipeline.stage
    async def agent():
        for wording in range(2):
            call = asyncio.create_task(charge(wording))
            while not trace.lines:
                await asyncio.sleep(0.001)
            await asyncio.sleep(0.05)
            call.cancel()
            await asyncio.wait([call])

    assert failed(pipeline.run).status == "NEEDS_ATTENTION"
    assert trace.lines == ["charge"]


def test_steps_are_compensated_newest_first_and_then_happen_again_under_new_keys(pipeline, trace, tmp_path):
    def cancel(room: int, book):
        trace("cancel", room, book, headway.current().key)

    @headway.step(compensate=cancel)
    def book(room: int) -> str:
        trace("book", room, f"b{room}", headway.current().key)
        return f"b{room}"

    @headway.step
    def plan():
        return [book(1), book(2)]

    @pipeline.stage
    async def agent():
        return plan()

    @pipeline.stage
    async def pay(agent):
        if not (tmp_path / "funds").exists():
            raise headway.PermanentError("no funds")

    run = failed(pipeline.run)
    booked = trace.lines[:2]
    assert trace.lines[2:] == [line.replace("book", "cancel") for line in reversed(booked)]
    assert run.stage("agent").status == "COMPENSATED"
    (tmp_path / "funds").touch()
    pipeline.retry(run)
    assert len(trace.lines) == 6 and len({*booked, *trace.lines[4:]}) == 4


def test_a_task_stages_thread_without_its_context_is_refused_an_effect(trace):
    pipeline = headway.Pipeline("agent", deadline="1m", isolation="task")
    charge = headway.step(name="charge", effect=True)(lambda: trace("charge"))

    @pipeline.stage
    async def agent():
        await asyncio.get_running_loop().run_in_executor(None, charge)

    assert "asyncio.to_thread" in failed(pipeline.run).error and not trace.lines


def test_many_effects_run_side_by_side_and_are_all_replayed(pipeline, trace):
    @headway.step(effect=True)
    async def send(number: int) -> str:
        trace(number)
        return str(number) * 5_000

    @pipeline.stage
    async def agent():
        sent = await asyncio.gather(*map(send, range(100)))
        outage_until(2)
        return sent == [str(number) * 5_000 for number in range(100)]

    assert pipeline.run().output and len(trace.lines) == 100


SCRIPT = """
import dataclasses, os, signal, headway

pipeline = headway.Pipeline("shop", deadline="2m")

@dataclasses.dataclass
class Order:
    number: int

def undo(order, token, charge):
    print("undo", order, token, charge, file=open("ledger", "a"))

@headway.step(compensate=undo, reconcile=lambda order: {"happened": True, "output": order.number}, settle=0)
def charge(order: Order, token: str) -> int:
    os.kill(int(open("runner").read()), signal.SIGKILL)
    signal.pause()

@pipeline.stage
def agent():
    charge(Order(7), os.environ["SHOP_API_KEY"])
    raise headway.PermanentError("out of stock")

if __name__ == "__main__":
    print(os.getpid(), file=open("runner", "w"))
    pipeline.run()
"""


def test_a_new_process_puts_a_scripts_step_right_though_its_secret_was_not_stored(
    tmp_path, home, monkeypatch
):
    monkeypatch.setenv("SHOP_API_KEY", secret := "sk-0123456789abcdefghij")
    (tmp_path / "shop.py").write_text(SCRIPT)
    assert subprocess.run([sys.executable, "shop.py"], cwd=tmp_path).returncode == -signal.SIGKILL
    assert "out of stock" in shell.headway("resume", "last", code=1).stderr
    assert (tmp_path / "ledger").read_text() == f"undo Order(number=7) {secret} 7\n"
    assert not any(secret.encode() in file.read_bytes() for file in home.rglob("*") if file.is_file())


@pytest.mark.parametrize("is_async", [True, False])
def test_steps_work_on_the_virtual_clock(is_async):
    pipeline, tries = headway.Pipeline("agent", deadline="2d"), []

    @headway.step(effect=True, retry={"base": "1h", "cap": "1h", "jitter": False})
    def notify(who: str):
        tries.append(who)
        if len(tries) == 1:
            raise headway.TransientError("busy")

    @headway.step(approved_by="human")
    def refund(order: int):
        return order

    def act():
        notify("ann")
        try:
            return [refund(1), refund(2)]
        except headway.Rejected as refusal:
            return str(refusal)

    async def in_loop():
        await asyncio.to_thread(notify, "bob")
        return act()

    def in_threads():
        with ThreadPoolExecutor() as pool:
            pool.submit(notify, "bob").result()
        return act()

    pipeline.stage(name="agent")(in_loop if is_async else in_threads)
    run = testing.run(pipeline, approvals={"refund": [True, "too much"]})
    assert (run.output, tries) == ("test did not approve: too much", ["bob", "bob", "ann"])
    assert (run.finished_at - run.started_at).total_seconds() >= 3600
    tries.clear()
    assert testing.run(pipeline).status == "TIMED_OUT"
