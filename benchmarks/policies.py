"""What a policy adds to a call that succeeds, beside the libraries that do the same job."""

import asyncio
import time

import backoff
import pybreaker
import pyresilience
import tenacity

import headway

CALLS = 2_000
ROUNDS = 25


def work(value):
    return value


async def async_work(value):
    return value


async def suspending_work(value):
    await asyncio.sleep(0)
    return value


def time_sync(function):
    began = time.process_time()
    for index in range(CALLS):
        function(index)
    return time.process_time() - began


def time_async(function):
    async def calls():
        began = time.process_time()
        for index in range(CALLS):
            await function(index)
        return time.process_time() - began

    return asyncio.run(calls())


def compare(title, timer, ours, peers):
    """Rounds take turns, so that a busy machine slows all alike. Each figure is its best round."""
    contenders = {"headway": ours, **peers}
    rounds = [{name: timer(function) for name, function in contenders.items()} for _ in range(ROUNDS)]
    micros = {name: min(times[name] for times in rounds) / CALLS * 1e6 for name in contenders}
    print(title)
    for name, cost in micros.items():
        ratio = "" if name == "headway" else f"  {cost / micros['headway']:.1f}x"
        print(f"  {name:14}{cost:7.2f} µs{ratio}")


def all_three(function):
    guarded = headway.retry(attempts=5)(headway.CircuitBreaker("bench")(function))

    async def within_deadline(value):
        async with headway.deadline("30s"):
            return await guarded(value)

    return within_deadline


def all_three_by_pyresilience(function):
    return pyresilience.resilient(
        retry=pyresilience.RetryConfig(max_attempts=5),
        circuit_breaker=pyresilience.CircuitBreakerConfig(failure_threshold=5),
        timeout=pyresilience.TimeoutConfig(seconds=30),
    )(function)


def main() -> None:
    retriers = {
        "backoff": backoff.on_exception(backoff.expo, Exception, max_tries=5)(work),
        "tenacity": tenacity.retry(stop=tenacity.stop_after_attempt(5))(work),
    }
    compare("retry", time_sync, headway.retry(attempts=5)(work), retriers)
    breakers = {"pybreaker": pybreaker.CircuitBreaker(fail_max=5)(work)}
    compare("breaker", time_sync, headway.CircuitBreaker("bench")(work), breakers)
    for title, function in (("", async_work), (", on a call that suspends", suspending_work)):
        peers = {"pyresilience": all_three_by_pyresilience(function)}
        compare(f"async retry + breaker + deadline{title}", time_async, all_three(function), peers)


if __name__ == "__main__":
    main()
