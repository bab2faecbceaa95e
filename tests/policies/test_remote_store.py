"""Async policies leave the event loop free while they use a store across the network."""

import asyncio
import threading

import pytest

import headway
from headway.policies.idempotent.claims import Claim
from headway.policies.stage import current_store
from tests.policies.scripted import Scripted


def test_async_policies_use_a_remote_store_from_other_threads(enter_stage, monkeypatch):
    enter_stage()
    store, threads = current_store(), []
    monkeypatch.setattr(store.db, "remote", True)

    def watched(method):
        def call(*args, **kwargs):
            threads.append(threading.current_thread())
            return method(*args, **kwargs)

        return call

    for name in ("get", "update"):
        monkeypatch.setattr(type(store.shared), name, watched(getattr(type(store.shared), name)))
    script = Scripted(headway.TransientError("busy"), "done")

    @headway.retry(base=0)
    @headway.CircuitBreaker("remote", shared=True)
    @headway.idempotent
    async def call():
        return script()

    assert asyncio.run(call()) == "done"
    assert threads and threading.current_thread() not in threads


@pytest.mark.parametrize(("step", "runs"), [("take", 0), ("finish", 1)])
def test_a_cancel_during_store_work_comes_at_once_and_leaves_no_doubt(monkeypatch, step, runs):
    monkeypatch.setattr(current_store().db, "remote", True)
    script, method = Scripted("done"), getattr(Claim, step)

    @headway.idempotent
    async def call():
        return script()

    async def cancelled():
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        with monkeypatch.context() as patch, pytest.raises(asyncio.CancelledError):
            patch.setattr(Claim, step, lambda *args: loop.call_soon_threadsafe(task.cancel) and method(*args))
            await call()

    asyncio.run(cancelled())
    assert script.calls == runs
    assert (asyncio.run(call()), script.calls) == ("done", 1)
