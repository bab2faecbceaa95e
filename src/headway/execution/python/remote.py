"""Calls a function in a worker, and works out what the worker's reply or death means."""

from __future__ import annotations

import marshal
import os
import weakref
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from headway.core.events import Ended
from headway.core.failures import Failure
from headway.execution import background
from headway.execution.environment import environment_of
from headway.execution.keepers import wire
from headway.execution.keepers.handle import Imports
from headway.execution.keepers.pool import shared_pool
from headway.execution.keepers.watch import Watch, borrow
from headway.execution.keepers.wire import Cause, Report
from headway.execution.output import Output
from headway.execution.python.function import CallFailed, Purpose
from headway.execution.python.messages import (
    Began,
    Called,
    Chunk,
    Forked,
    LoadedSecrets,
    News,
    Reply,
    Request,
)
from headway.execution.python.routes import Route
from headway.execution.python.values import Value
from headway.execution.scope import Scope
from headway.execution.timekeeper import Ending
from headway.policies.attempt_log import log_of
from headway.runtime.masking import remember

_LAST_WORDS_BYTES = 4096
_CUT_SHORT = (
    b"headway: the function had returned, but its threads, pools or atexit handlers had not finished. "
    b"Give a thread that may be cut off daemon=True.\n"
)
_decode = msgspec.msgpack.Decoder(News).decode


class RemoteCall(msgspec.Struct, eq=False, dict=True):
    _scope: Scope
    _route: Route
    _purpose: Purpose
    _output: Output
    _values: dict[str, Value | None]
    _variables: dict[str, str]
    _reply: Reply | None = None
    _unread: bytes = b""
    _last_words: bytes = b""
    """The end of what the worker printed, which may tell why it died."""

    async def run(self, ends_at: float) -> None:
        """Raises `CallFailed` for what the function reported, and `Ending` for all else."""
        scope, job = self._scope, self._scope.job
        env = environment_of(job)
        kind = env.worker_setup if scope.gateway is None else env.gateway_worker_setup
        began = scope.outcome.began
        imports = Imports(self._route.find_imports, job.program.routes.settings)
        while self._reply is None or self._reply.stale:
            self._reply, scope.outcome.began = None, began
            with (
                await borrow(scope, kind, ends_at, imports) as self._watch,
                scope.gateway_variables(self._route.call, self._watch.keeper.marker) as addresses,
            ):
                self._send(kind, addresses)
                await self._finish(self._watch)
            if self._reply is not None and self._reply.needs_own_imports:
                shared_pool().fork_servers.stop_preloading(kind, imports)
        self._output.format = self._reply.format
        if self._reply.failure is not None:
            scope.outcome.began = began or self._reply.began
            raise CallFailed(self._reply.failure, began=self._reply.began, acted=self._reply.acted)

    def _send(self, setup: bytes, addresses: dict[str, str]) -> None:
        watch, route, job = self._watch, self._route, self._scope.job
        keeper, definition, retry = watch.keeper, route.definition, job.stage.retry
        slot, loaded, is_new = id(definition), keeper.loaded, not keeper.loaded
        is_loaded = slot in loaded and loaded[slot]() is definition
        forgotten = [] if is_loaded else [other for other, kept in loaded.items() if kept() is None]
        for other in forgotten:
            del loaded[other]
        request = Request(
            slot,
            None if is_loaded else definition,
            forgotten,
            job.program.routes.settings,
            self._purpose,
            self._values,
            job.context,
            watch.terms,
            retry if retry.on or retry.never else None,
            self._variables | addresses,
        )
        message = wire.frame(request.encode())
        if is_new:
            message = wire.frame(marshal.dumps((setup, keeper.marker))) + message
        loaded[slot] = weakref.ref(definition)
        watch.read(keeper.channel, self._hear)
        watch.read(keeper.log, self._write_log)
        if is_loaded:
            watch.note_start()
        watch.tell_worker(message)

    async def _finish(self, watch: Watch) -> None:
        await watch.wait(may_block=self._scope.job.is_alone)
        reply, terms = self._reply, watch.terms
        if reply is not None and reply.exiting:
            return self._judge_exit(watch)
        if reply is not None and reply.ended_at >= min(terms.limit, watch.ordered_at or terms.limit):
            reply = None  # It is late, whatever it says.
        # Past the lease as it first stood, the keeper may be about to kill the worker for all we know.
        if watch.report is None and (
            not reply or reply.spent or reply.ended_at >= (terms.lease_ends or terms.limit)
        ):
            outcome = self._scope.outcome
            stopped = outcome.processes_stopped
            watch.order("retire" if reply else "stop")
            await watch.wait()
            if reply is not None:
                outcome.processes_stopped = max(stopped, outcome.processes_stopped - 1)  # Not the worker.
        if watch.report is not None and (reply is None or not watch.report.confirmed):
            raise self._ending(watch.report)
        assert reply is not None
        watch.keeper.cpu_seconds = reply.cpu_seconds
        watch.keeper.reusable = watch.report is None

    def _judge_exit(self, watch: Watch) -> None:
        """The function has returned, but its work was done only if its worker then ended well and in time."""
        scope, report = self._scope, watch.report
        assert report is not None
        if report.cause != Cause.EXITED or report.status != 0 or not report.confirmed:
            if report.cause != Cause.EXITED:
                scope.write_log(_CUT_SHORT)
            raise self._ending(report)
        must_finish = self._purpose is not Purpose.GATE and background.must_finish(scope.job)
        if must_finish and watch.background and (ending := background.judge_action(watch.background)):
            raise ending

    def _ending(self, report: Report) -> Ending:
        if ending := self._scope.ending_for(report):
            return ending
        if report.cause != Cause.EXITED:
            return Ending(Ended.TIMED_OUT)
        return Ending(Ended.FAILED, self._death(report.status))

    def _death(self, status: int) -> Failure:
        from headway.core.classify import classify_exit

        said, policy = self._last_words.decode(errors="replace"), self._scope.job.stage.retry
        failure = classify_exit(status if status < 0 else 1, "", said, policy)
        words = failure.message if status < 0 else failure.message.replace("exit 1", f"exit {status}", 1)
        whose = "Its gate's" if self._purpose in (Purpose.GATE, Purpose.VERIFY) else "Its"
        message, began = f"{whose} worker process ended without a result, {words}", self._scope.outcome.began
        return replace(failure, message=message, killed=began, harmless=not began, rejected=False)

    def _write_log(self, data: bytes) -> None:
        # The worker told of any secret in `data` before it printed that, so its news is heard first.
        with suppress(BlockingIOError, ConnectionError):
            while news := os.read(self._watch.keeper.channel, 65_536):
                self._hear(news)
        self._last_words = (self._last_words + data[-_LAST_WORDS_BYTES:])[-_LAST_WORDS_BYTES:]
        self._scope.write_log(data)

    def _hear(self, data: bytes) -> None:
        data, start = self._unread + data, 0
        while (body := start + wire.HEADER_BYTES) <= len(data):
            end = body + int.from_bytes(data[start:body])
            if end > len(data):
                break
            self._take(_decode(data[body:end]))
            start = end
        self._unread = data[start:]

    def _take(self, news: News) -> None:
        if isinstance(news, Reply):
            self._output.write(news.output)
            self._reply, self._watch.answered = news, not news.exiting
        elif isinstance(news, Chunk):
            self._scope.outcome.acted |= self._purpose is Purpose.STAGE
            self._output.write(news.data)
        elif isinstance(news, Called):
            self._scope.job.context.calls.append(news.call)
        elif isinstance(news, Forked):
            log_of(self._scope.job.context)  # An open log is read when its attempt ends.
        elif isinstance(news, LoadedSecrets):
            remember(news.spellings)
        elif isinstance(news, Began):
            self._watch.keeper.worker = news.pid
            self._watch.note_start()
