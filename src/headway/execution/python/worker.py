"""The worker: it calls functions for the runner, one at a time, for as long as they leave it as it was."""

from __future__ import annotations

import io
import marshal
import os
import socket
import sys
import threading
import time
from collections.abc import Awaitable
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any

import msgspec

from headway.core.errors import UsageError
from headway.core.state import CallRecord
from headway.execution.keepers import wire
from headway.execution.keepers.shared_deadline import SharedDeadline, hold
from headway.execution.keepers.tree import adopt_orphans, die_with_parent, kernel_keeps_track
from headway.execution.python.function import (
    STEP_HOOK,
    SUBJECT,
    CallFailed,
    Function,
    Purpose,
    Result,
    failure_from,
    traceback_of,
    unusable,
)
from headway.execution.python.leftovers import Baseline, StageLoop
from headway.execution.python.loaded import LoadedFunction
from headway.execution.python.messages import (
    Began,
    Called,
    Chunk,
    Definition,
    Forked,
    LoadedSecrets,
    News,
    Reply,
    Request,
)
from headway.execution.python.secret_watch import watch_for_secrets
from headway.execution.python.state.process_settings import Settings, changed_settings, write_settings
from headway.execution.python.unfinished_work import UnfinishedWork
from headway.execution.python.values import TEXT
from headway.runtime.attempt_locals import close_attempt_locals
from headway.runtime.clock import steady
from headway.runtime.context import WholeProcess, active_stage
from headway.runtime.environment import environment_snapshot
from headway.runtime.modules import Sources, distrust_bytecode_in
from headway.runtime.stage_variables import identity_variables

_CHUNK_BYTES = 256 * 1024
_MAX_CALLS = 4000
"""libc never frees a replaced environment variable, so a worker grows a little with each call."""
# The fork server imports this, and so reads these annotations once for all its workers.
msgspec.msgpack.Decoder(Request)


def serve(deadline: SharedDeadline, descriptors: list[int], sources: Sources, preloaded: bool) -> None:
    """`sources` comes from the fork server, since to list its modules here would copy their pages."""
    channel, log = descriptors
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    if kernel_keeps_track():
        adopt_orphans()
        die_with_parent()
    Worker(socket.socket(fileno=channel), deadline, sources, preloaded).run()


def apply_setup(setup: bytes) -> tuple[str, str]:
    """Takes on a stage's variables and import path. Returns its working folder and its pipeline's folder."""
    variables, cwd, import_path = marshal.loads(setup)
    if variables != (present := environment_snapshot()):
        for name in present.keys() - variables.keys():
            del os.environb[name]
        os.environb.update(variables.items() - present.items())
        time.tzset()
    sys.path[:] = [*import_path, *sys.path]
    distrust_bytecode_in(import_path[0])
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(io.FileIO(fd, "w", closefd=False), "utf-8", "backslashreplace", write_through=True)
        for fd in (1, 2)
    )
    return cwd, import_path[0]


def import_conditions() -> object:
    """Returns the parts of the process that decide what an import finds and how it sets itself up."""
    return environment_snapshot(), sys.path.copy(), os.stat(".").st_ino


class _ImportedTooEarly(Exception):
    """The user's modules set up the process for libraries that the fork server had imported already."""


class _ReportedCalls(list[CallRecord]):
    """A stage's list of calls, which tells the runner of each at once."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    def append(self, call: CallRecord) -> None:
        super().append(call)
        self._worker.tell(Called(call))

    def announce(self, call: CallRecord) -> None:
        self._worker.tell(Called(call))


class Worker:
    def __init__(
        self, channel: socket.socket, deadline: SharedDeadline, sources: Sources, preloaded: bool
    ) -> None:
        self._preloaded = preloaded
        self._channel = channel
        self._deadline = deadline
        self._pid = WholeProcess.pid = os.getpid()
        self._telling = threading.Lock()
        self._functions: dict[int, LoadedFunction] = {}
        self._used: dict[int, bool] = {}
        """The slots that the present run has called, each with whether it keeps a client or a result."""
        self._is_for_one_run = False
        self._unfinished = UnfinishedWork()
        self._sent_settings = b""
        self._settings = changed_settings()
        self._imported_settings: Settings = {}
        """Those that the user's modules changed as they were imported."""
        self._sources = sources
        self._loop = StageLoop()
        self._baseline = Baseline()
        self._cwd = self._folder = ""
        self._calls = 0
        self._last_run = ""

    def run(self) -> None:
        if (first := wire.read_frame(self._channel)) is None:
            return
        setup, marker = marshal.loads(first)
        self._cwd, self._folder = apply_setup(setup)
        os.environ[wire.MARKER] = marker
        watch_for_secrets(
            lambda spellings: self.tell(LoadedSecrets(spellings)),
            self._unfinished.note_open,
            self._baseline.note_setenv,
        )
        os.register_at_fork(after_in_parent=self._tell_of_fork)
        while (message := wire.read_frame(self._channel)) is not None:
            self._answer(Request.decode(message))

    def tell(self, news: News) -> None:
        if os.getpid() == self._pid:
            with self._telling:
                self._channel.sendall(wire.frame(msgspec.msgpack.encode(news)))

    def _tell_of_fork(self) -> None:
        if WholeProcess.stage is not None:
            self.tell(Forked())

    def _answer(self, request: Request) -> None:
        cpu_before = time.process_time()
        self._deadline.arm(request.terms)
        held = hold(request.terms)
        # Only now is it certain that nobody else has taken the run over.
        if wire.has_hung_up(self._channel):
            os._exit(0)
        if not self._is_fit_for(request):
            reply = Reply(began=False, stale=True, spent=True)
        else:
            self._last_run = request.context.run_id
            # A context of its own, so that no context variable is left for the next call.
            reply = Context().run(self._attempt, request)
            close_attempt_locals(request.context)
            # A thread that was left running stays under its attempt's limits until this worker is ended.
            if not reply.spent:
                WholeProcess.stage = None
        self._calls += 1
        reply.spent |= self._calls >= _MAX_CALLS
        if not reply.spent:
            self._deadline.disarm()
            os.close(held)
        reply.ended_at = steady()
        reply.cpu_seconds = 0.0 if request.definition else time.process_time() - cpu_before
        self.tell(reply)
        if reply.exiting:
            raise SystemExit(0)

    def _is_fit_for(self, request: Request) -> bool:
        """Clears away what another run or function has left. False if only a new worker would do."""
        is_new_run = request.context.run_id != self._last_run
        if is_new_run or request.definition:
            for slot, has_kept in self._used.items():
                used = self._functions[slot]
                if is_new_run and used.checkpoint.has_lasting_changes():
                    return False
                if has_kept:
                    Context().run(_take_back_run, used)
            if is_new_run:
                self._used.clear()
                if self._is_for_one_run or self._sources.were_edited():
                    return False
        for slot in request.forgotten:
            self._functions.pop(slot, None)
            self._used.pop(slot, None)
        states = self._sources.states
        definition = request.definition or self._functions[request.slot].definition
        return not any(states.get(file, state) != state for file, state in definition.imported_under.items())

    def _attempt(self, request: Request) -> Reply:
        started, context = time.time_ns(), request.context
        context.calls = _ReportedCalls(self)
        active_stage.set(context)
        WholeProcess.stage = context
        try:
            self._enter(request)
            loaded = self._entered_function(request, started)
        except CallFailed as failed:
            return Reply(failure=failed.failure, began=False, spent=True)
        except _ImportedTooEarly:
            return Reply(began=False, stale=True, spent=True, needs_own_imports=True)
        try:
            reply = self._deliver(self._call(loaded.function, request))
        except BaseException as error:
            self._stay_out_of_forks(1)
            with suppress(OSError):
                os.write(2, traceback_of(error))
            ended = failure_from(error, request.purpose, request.policy)
            reply = self._deliver((ended.refused, TEXT))
            reply.failure, reply.began, reply.acted = ended.failure, ended.began, ended.acted
        settled, known = self._loop.settle(), len(self._sources.modules)
        is_finished = self._unfinished.finish(is_effect=context.effect, names_atexit="atexit" in loaded.words)
        self._note_imports(started, loaded.definition)
        self._baseline.tidy_up()
        if not (settled and is_finished and self._baseline.holds()) or loaded.changes_its_process:
            reply.spent, reply.exiting = True, reply.failure is None or reply.acted
            return reply
        self._used[request.slot] = loaded.take_back_call()
        if len(self._sources.modules) > known:
            # What the call did to a module that it imported itself cannot be told from what the import did.
            loaded.take_back_run()
            loaded.take_checkpoint()
            self._is_for_one_run |= loaded.writes_globals()
        loaded.leave()
        return reply

    def _note_imports(self, since: int, definition: Definition | None = None) -> None:
        state = max(definition.imported_under.values(), default="") if definition else ""
        if self._sources.note_imports(since, state):
            self._unfinished.note_imports()

    def _enter(self, request: Request) -> None:
        try:
            os.chdir(self._cwd)
        except OSError as error:
            raise unusable(
                f'Its folder {self._cwd} cannot be entered ({error.strerror}). Check "cwd".'
            ) from None
        self._baseline.set_variables(
            identity_variables(request.context, request.terms.limit) | request.variables
        )

    def _entered_function(self, request: Request, started: int) -> LoadedFunction:
        if request.settings and request.settings != self._sent_settings:
            self._sent_settings, self._settings = request.settings, marshal.loads(request.settings)
        write_settings(self._settings | self._imported_settings)
        loaded = None if request.definition else self._functions[request.slot]
        if loaded is None or (request.slot not in self._used and loaded.checkpoint.has_lost_a_result()):
            loaded = self._load(request.definition or self._functions[request.slot].definition, started)
            self._functions[request.slot] = loaded
        else:
            loaded.enter()
        if loaded.may_draw or request.definition:
            _reseed()
        return loaded

    def _load(self, definition: Definition, started: int) -> LoadedFunction:
        settings, conditions = changed_settings(), self._preloaded and import_conditions()
        try:
            loaded = LoadedFunction(definition, self._folder, partial(self._note_imports, started))
        except UsageError as error:
            raise unusable(f'"{definition.target}" cannot be run: {error}') from None
        except BaseException as error:
            os.write(2, traceback_of(error))
            raise unusable(
                f'"{definition.target}" could not be loaded: {type(error).__name__}: {error}'
            ) from None
        finally:
            if conditions and conditions != import_conditions():
                raise _ImportedTooEarly
        self._imported_settings |= {k: v for k, v in changed_settings().items() if settings.get(k) != v}
        write_settings(self._settings | self._imported_settings)
        self._note_imports(started, definition)
        self._baseline.reset()
        self.tell(Began(self._pid))
        return loaded

    def _call(self, function: Function, request: Request) -> Result:
        if (hook := request.values.pop(STEP_HOOK, None)) is not None:
            from headway.execution.steps.recovery import find_hook

            function = find_hook(hook.data.decode(), function.call, self._folder)
        if request.purpose is Purpose.VERIFY:
            return function.verify(request.values[SUBJECT])
        returned: Any = function.call(
            **function.arguments(request.values, request.context.stage.rpartition("/")[2])
        )
        if isinstance(returned, Awaitable):
            returned = self._loop.run(returned)
        self._stay_out_of_forks(0)
        return function.result(returned, request.purpose)

    def _deliver(self, result: Result) -> Reply:
        output, format = result
        if isinstance(output, bytes) and len(output) <= _CHUNK_BYTES:
            return Reply(output=output, format=format)
        with io.BytesIO(output) if isinstance(output, bytes) else output as file:
            for chunk in iter(partial(file.read, _CHUNK_BYTES), b""):
                self.tell(Chunk(chunk))
        return Reply(format=format)

    def _stay_out_of_forks(self, status: int) -> None:
        """A child that the function forked has come back here too, and must not answer."""
        if os.getpid() != self._pid:
            os._exit(status)


def _take_back_run(loaded: LoadedFunction) -> None:
    loaded.enter()
    loaded.take_back_run()
    loaded.leave()


def _reseed() -> None:
    """A seed that an import or an earlier call set would give each worker the same numbers."""
    for name in ("random", "numpy.random"):
        if name in sys.modules:
            sys.modules[name].seed()
