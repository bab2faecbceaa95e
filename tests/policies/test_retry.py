import asyncio
import inspect
import re
import subprocess
import sys
from datetime import timedelta

import cloudpickle
import pytest

import headway
from headway import DeadlineExceeded, LogicalError, PermanentError, Rejected, TransientError, UsageError
from tests.policies.scripted import Scripted


@pytest.fixture(params=["sync", "async", "returns a coroutine"])
def call(request, clock):
    def call(script, **options):
        decorate = headway.retry(**options)
        if request.param == "sync":
            return decorate(script)()
        return clock.run(decorate(script.later if request.param == "async" else lambda: script.later())())

    return call


def test_success_is_one_call_and_no_wait(call, clock):
    script = Scripted(None)
    assert (call(script), script.calls, clock.now) == (None, 1, 0)


def test_waits_grow_to_the_cap_and_none_follows_the_last_try(call, clock):
    script = Scripted(ConnectionError)
    with pytest.raises(ConnectionError):
        call(script, attempts=6, base=timedelta(seconds=1), cap="5s", jitter=False)
    assert (script.calls, clock.now) == (6, pytest.approx(1 + 2 + 4 + 5 + 5))


def test_the_last_error_is_raised_as_it_was(call):
    last = TimeoutError("second")
    with pytest.raises(TimeoutError) as raised:
        call(Scripted(ConnectionError("first"), last), attempts=2)
    assert raised.value is last and last.__context__ is None


def test_jitter_covers_the_whole_range(clock):
    with pytest.raises(ConnectionError):
        headway.retry(attempts=2000, base=8, cap=8)(Scripted(ConnectionError))()
    assert 0 <= min(clock.sleeps) < 1 and 7 < max(clock.sleeps) < 8


@pytest.mark.parametrize("error", [PermanentError, LogicalError, Rejected, UsageError, SystemExit])
def test_what_is_not_transient_fails_at_once(call, error):
    script = Scripted(error)
    with pytest.raises(error):
        call(script)
    assert script.calls == 1


def test_an_unknown_error_stops_when_it_comes_twice_running(call):
    script = Scripted(ValueError("disk"), ValueError("job 17 broke"), ValueError("job 93 broke"), "unreached")
    with pytest.raises(ValueError):
        call(script)
    assert script.calls == 3


def test_asking_for_a_retry_outright_lifts_that_rule(call):
    assert call(Scripted(*[TransientError("same")] * 4, "ok")) == "ok"


def test_a_stated_wait_outranks_the_cap(call, clock):
    assert call(Scripted(TransientError(retry_after=90), "ok"), cap=1) == "ok"
    assert clock.now == pytest.approx(90)


@pytest.mark.parametrize(("wait", "options"), [(3600, {}), (30, {"within": "20s"})])
def test_a_wait_that_cannot_be_met_is_not_begun(call, clock, wait, options):
    with pytest.raises(TransientError):
        call(Scripted(TransientError(retry_after=wait), "ok"), **options)
    assert clock.now == 0


def test_within_covers_all_tries(call, clock):
    with pytest.raises(ConnectionError):
        call(Scripted(ConnectionError), attempts=99, within="10s", jitter=False)
    assert clock.now == pytest.approx(7)


def test_within_cuts_off_an_async_hang_and_no_outer_layer_repeats_it(clock):
    with pytest.raises(DeadlineExceeded):
        clock.run(headway.retry(headway.retry(within=5)(asyncio.sleep))(60))
    assert clock.now == pytest.approx(5)


@pytest.mark.parametrize(
    ("options", "error", "calls"),
    [
        ({"on": "warming"}, PermanentError("warming up"), 5),
        ({"on": LookupError}, KeyError("k"), 5),
        ({"never": [OSError]}, ConnectionError(), 1),
        ({"never": "^gone$"}, ConnectionError("gone"), 1),
        ({"on": OSError, "never": "gone"}, ConnectionError("gone"), 1),
    ],
)
def test_own_rules(call, options, error, calls):
    script = Scripted(error)
    with pytest.raises(type(error)):
        call(script, **options)
    assert script.calls == calls


def test_cancelling_during_a_wait_ends_it(clock):
    script = Scripted(ConnectionError)

    async def main():
        task = asyncio.create_task(headway.retry(base=10, jitter=False)(script.later)())
        await asyncio.sleep(1)
        task.cancel()
        await task

    with pytest.raises(asyncio.CancelledError):
        clock.run(main())
    assert script.calls == 1


def test_concurrent_calls_count_their_own_tries(clock):
    @headway.retry(attempts=3)
    async def fetch(script):
        return script()

    async def main():
        return await asyncio.gather(*(fetch(Scripted(TimeoutError, TimeoutError, n)) for n in range(20)))

    assert clock.run(main()) == list(range(20))


@pytest.mark.parametrize(
    "decorate", [headway.retry, headway.CircuitBreaker("b"), headway.deadline(9), headway.idempotent]
)
def test_every_decorator_keeps_the_function_as_it_looked(decorate):
    class Service:
        @decorate
        def add(self, a: int, *, function: int = 2) -> int:
            """Adds."""
            return a + function

        @decorate
        async def later(self):
            return 1

        @decorate
        @staticmethod
        def fixed():
            return 2

    service = Service()
    assert (service.add(1), asyncio.run(service.later()), service.fixed()) == (3, 1, 2)
    assert (service.add.__name__, service.add.__doc__) == ("add", "Adds.")
    assert str(inspect.signature(service.add)) == "(a: int, *, function: int = 2) -> int"
    assert inspect.iscoroutinefunction(service.later)
    # This is how a stage defined in a script reaches its worker.
    assert cloudpickle.loads(cloudpickle.dumps(service)).add(5, function=1) == 6
    with pytest.raises(UsageError, match="generator"):
        decorate(lambda: (yield))


@pytest.mark.parametrize(
    "options",
    [{"attempts": 0}, {"attempts": 1.5}, {"base": "soon"}, {"factor": 0}, {"on": "("}, {"never": 5}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(UsageError):
        headway.retry(**options)


def test_using_a_policy_imports_nothing_heavy():
    code = """
import sys, headway
headway.retry(headway.CircuitBreaker("b")(headway.deadline(1)(lambda: 1)))()
headway.idempotent
print(*{"asyncio", "pydantic", "sqlite3", "headway.core.classify"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []


def test_a_compiled_rule_keeps_its_flags(call):
    script = Scripted(ConnectionError("Disk FULL"), "ok")
    with pytest.raises(ConnectionError):
        call(script, never=re.compile("disk full", re.IGNORECASE))
    assert script.calls == 1
