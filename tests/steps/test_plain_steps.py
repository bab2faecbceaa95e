import asyncio
import inspect
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date

import pytest

import headway
from tests.steps.conftest import outage_until


@dataclass
class Order:
    number: int
    placed: date


class OutOfStock(Exception):
    def __init__(self, item, left):
        super().__init__(f"only {left} of {item}")
        self.left = left


def test_outside_a_stage_it_is_the_function_as_frameworks_expect_it():
    @headway.step
    async def look_up(order: int, note: str = "") -> str:
        """Find an order."""
        return f"order {order}"

    assert asyncio.run(look_up(3)) == "order 3"
    assert inspect.iscoroutinefunction(look_up) and look_up.__doc__ == "Find an order."
    assert list(inspect.signature(look_up).parameters) == ["order", "note"]
    with pytest.raises(headway.UsageError, match="needs approval"):
        headway.step(approved_by="human")(lambda: 1)()


def test_finished_steps_are_replayed_by_content_in_any_order(pipeline, trace):
    @headway.step
    def look_up(number: int, urgent: bool = False) -> Order:
        trace("look_up", number)
        return Order(number, date(2026, 1, number))

    @headway.step
    async def roll():
        trace("roll")
        return os.urandom(8).hex()

    @pipeline.stage
    async def agent():
        first = headway.current().attempt == 1
        orders = [look_up(1), look_up(2)] if first else [look_up(3), look_up(urgent=False, number=2)]
        threaded = await asyncio.to_thread(look_up, 1)
        trace("rolled", await roll(), await roll())
        outage_until(2)
        return [each.placed.day for each in (*orders, threaded)]

    run = pipeline.run()
    assert run.output == [3, 2, 1]
    rolled = [line for line in trace.lines if line.startswith("rolled")]
    assert rolled[0] == rolled[1] and len(set(rolled[0].split())) == 3
    assert [line for line in trace.lines if line not in rolled] == [
        *("look_up 1", "look_up 2", "look_up 1", "roll", "roll", "look_up 3")
    ]
    steps = run.stage("agent").steps
    assert [step.replayed for step in steps] == [False, True, True, True, True]
    assert steps[0].arguments == {"number": 3, "urgent": False}


def test_a_killed_worker_loses_no_finished_step_even_from_its_threads(trace):
    pipeline = headway.Pipeline("agent", deadline="1m", retry={"base": "1ms"})

    @headway.step
    def square(n: int) -> int:
        trace(n)
        return n * n

    @pipeline.stage
    def agent():
        with ThreadPoolExecutor(4) as pool:
            total = sum(pool.map(square, range(20)))
        if headway.current().attempt == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return total

    assert pipeline.run().output == 2470
    assert sorted(map(int, trace.lines)) == list(range(20))


def test_a_key_makes_one_step_and_ignored_arguments_do_not_count(pipeline, trace):
    @headway.step(key=lambda user: user)
    async def greet(user: str, wording: str) -> str:
        trace("greet")
        await asyncio.sleep(0.01)
        return wording

    @headway.step(ignore=["ctx"])
    def search(ctx, text: str):
        trace("search")
        return headway.current().key

    @pipeline.stage
    async def agent():
        said = await asyncio.gather(greet("ann", "hi"), greet("ann", "hello"))
        assert search(sys.stdout, "tides") != headway.current().key
        outage_until(2)
        return [*said, await greet("ann", "hey")]

    assert pipeline.run().output == ["hi"] * 3
    assert trace.lines == ["greet", "search"]


def test_a_caught_error_is_replayed_and_one_that_ended_the_attempt_is_not(pipeline, trace):
    @headway.step
    def reserve(item: str):
        trace("reserve")
        raise OutOfStock(item, 2)

    @headway.step
    def ship():
        trace("ship")
        outage_until(2)

    @pipeline.stage
    async def agent():
        try:
            reserve("tea")
        except OutOfStock as error:
            said = f"{error} ({error.left})"
        ship()
        return said

    assert pipeline.run().output == "only 2 of tea (2)"
    assert trace.lines == ["reserve", "ship", "ship"]


def test_inner_steps_are_replayed_when_the_outer_one_was_cut_short(pipeline, trace):
    @headway.step
    def fetch():
        trace("fetch")
        return len(trace.lines)

    @headway.step
    def research(topic: str):
        found = fetch()
        if topic == "b":
            outage_until(2)
        return found

    @pipeline.stage
    async def agent():
        return [research("a"), research("b")]

    assert pipeline.run().output == [1, 2]


def test_a_step_retries_by_its_own_policy(pipeline, trace):
    @headway.step(retry={"attempts": 3, "base": "1ms"})
    def flaky():
        trace("try")
        raise headway.TransientError("busy")

    @pipeline.stage
    async def agent():
        flaky()

    with pytest.raises(headway.RunFailed, match="busy"):
        pipeline.run()
    assert trace.lines == ["try"] * 3


def test_a_script_that_a_stage_starts_twice_makes_two_steps(trace, tmp_path):
    script = tmp_path / "tool.py"
    script.write_text("import headway, os\nprint(headway.step(name='roll')(lambda: os.urandom(4).hex())())")
    pipeline = headway.Pipeline("agent", deadline="1m", retry={"base": "1ms"})

    @pipeline.stage
    def agent():
        trace(*(subprocess.check_output([sys.executable, script], text=True).strip() for _ in range(2)))
        outage_until(2)

    pipeline.run()
    assert trace.lines[0] == trace.lines[1] and len(set(trace.lines[0].split())) == 2


@pytest.mark.parametrize(
    ("argument", "result", "said"),
    [
        (lambda: sys.stdout, 1, r'`ctx` .* is not plain data.*ignore=\["ctx"\].*key='),
        (int, "one", 'The result of step "tool" was refused: it does not match int'),
    ],
)
def test_what_cannot_be_stored_is_refused(argument, result, said):
    pipeline = headway.Pipeline("agent", deadline="1m", isolation="task")

    @headway.step
    def tool(ctx) -> int:
        return result

    @pipeline.stage
    async def agent():
        tool(argument())

    with pytest.raises(headway.RunFailed, match=said):
        pipeline.run()


def test_the_limits_are_enforced(monkeypatch):
    monkeypatch.setattr("headway.policies.replay.MAX_ENTRIES", 3)
    pipeline = headway.Pipeline("agent", deadline="1m", isolation="task")
    text = headway.step(name="text")(lambda size: "x" * size)

    @pipeline.stage
    async def agent(sizes: list[int]):
        return sum(len(text(size)) for size in sizes)

    assert pipeline.run(sizes=[1, 1, 2**25]).output == 2**25 + 2
    with pytest.raises(headway.RunFailed, match="over the limit of 32 MiB"):
        pipeline.run(sizes=[2**25 + 1])
    with pytest.raises(headway.RunFailed, match="3 steps and model calls, which is the limit"):
        pipeline.run(sizes=[1] * 4)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"ignore": ["ctxx"]}, "not one of its parameters"),
        ({"key": "order"}, "key is a function"),
        ({"budget": "1m"}, "a key of a stage, not of a step"),
        ({"reconcile": lambda: None}, 'requires "settle"'),
        ({"approved_by": "reviewer"}, "only a person"),
        ({"compensate": lambda amount: None}, 'nothing fills its parameter "amount"'),
        ({"name": "a/b"}, "cannot be a name"),
    ],
)
def test_wrong_options_are_refused_where_the_step_is_defined(options, said):
    with pytest.raises(headway.UsageError, match=said):

        @headway.step(**options)
        def refund(order): ...
