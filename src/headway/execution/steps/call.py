"""One call of a step inside a stage, with the parts that plain steps and effects have in common."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from headway.core.errors import PermanentError
from headway.core.failures import Failure, FailureClass, FailureKind
from headway.core.log import Entry, EntryKind
from headway.execution.python.values import Value
from headway.execution.steps.flows import Flow
from headway.execution.steps.session import Session
from headway.execution.steps.signatures import StepSignature, format_as_text, format_from_text
from headway.policies.replay import digest_of
from headway.policies.wrapping import Args, Kwargs, is_async
from headway.runtime.clock import active_clock
from headway.runtime.context import StageContext, active_stage
from headway.runtime.masking import Secrets, known_secrets
from headway.runtime.stored_secrets import find_secrets
from headway.store.log.contents import Logged

if TYPE_CHECKING:
    from headway.core.requests import StepFailed
    from headway.execution.steps.decorator import Step


class StepCall(Struct, eq=False):
    step: Step
    function: Callable[..., Any]
    args: Args
    kwargs: Kwargs
    stage: StageContext
    session: Session
    signature: StepSignature
    arguments: dict[str, Any]
    digest: str
    identity: str
    overlapped: bool = False
    tries: int = 0

    @property
    def key(self) -> str:
        return digest_of(self.stage.stage_key or self.stage.key, self.identity)

    def invoke(self, function: Callable[..., Any], key: str, **changes: Any) -> Flow[Any]:
        """Call the function, with a context in which `current()` describes this step."""
        stage = self.stage
        within, stage_key = (*stage.within, self.identity), stage.stage_key or stage.key
        outer = active_stage.set(replace(stage, key=key, stage_key=stage_key, within=within, **changes))
        mark = self.session.replay.step_began(stage.within)
        try:
            result = yield _call, _call, (function, self.args, self.kwargs)
        finally:
            self.overlapped = self.session.replay.step_ended(mark)
            active_stage.reset(outer)
        if type(result) is CoroutineType:
            result.close()
            raise PermanentError(f'step "{self.step.name}" returned a coroutine. Define it with "async def".')
        return result

    def begin_try(self) -> None:
        """A step that is tried again replays the effects inside it, as a stage does."""
        self.tries += 1
        if self.tries > 1:
            self.session.replay.restart(self.identity)
            self.session.restarted.add(self.identity)

    def with_retries(self) -> Callable[..., Any]:
        if self.step.retry is None:
            return self.function
        from headway.policies.retry import retrying

        @wraps(self.function)
        def one_try(*args: Any, **kwargs: Any) -> Any:
            self.begin_try()
            return self.function(*args, **kwargs)

        @wraps(self.function)
        async def one_async_try(*args: Any, **kwargs: Any) -> Any:
            return await one_try(*args, **kwargs)

        return retrying(one_async_try if is_async(self.function) else one_try, self.step.retry)

    def new_entry(self, kind: EntryKind, started_at: float) -> Entry:
        entry = Entry(kind, self.step.name, started_at, active_clock.get().wall(), identity=self.identity)
        entry.within = self.stage.within[-1] if self.stage.within else None
        entry.overlapped = self.overlapped
        return entry

    def log(self, entry: Entry, arguments: bytes, output: bytes, secrets: Secrets | None = None) -> Flow[int]:
        """Commit the entry. A replay needs its output exactly, so only the arguments are masked."""
        secrets = known_secrets() if secrets is None else secrets
        entry.secrets_at = find_secrets([output], secrets)
        content = secrets.mask_bytes(arguments), output
        return self.session.in_store(self.session.replay.log.append, entry, content)

    def log_error(self, error: Exception, started_at: float, arguments: bytes) -> Flow[None]:
        """Commit the error. Raise `AttemptStopped` if an effect inside the step has acted."""
        from headway.execution.steps.errors import failure_of, write_error

        entry = self.new_entry("step", started_at)
        entry.status, entry.failure = "FAILED", failure_of(error)
        # A step with a key may be called again after an error, and a cap may have been raised meanwhile.
        is_final = self.step.key is None and entry.failure.kind != "spend"
        stored = write_error(error, self.function) if is_final else None
        if stored is None:
            entry.identity = None
        else:
            entry.types = format_as_text(stored.format)
        yield from self.log(entry, arguments, stored.data if stored else b"")
        if self._may_hold_effects():
            yield from self.session.ask(self._failed(entry.failure))

    def note_cancelled(self) -> None:
        if self._may_hold_effects():
            failure = Failure(FailureClass.TRANSIENT, FailureKind.UNKNOWN, "It was cancelled.", killed=True)
            self.session.client.tell(self._failed(failure))

    def _may_hold_effects(self) -> bool:
        """Only the coordinator knows of those in other processes, which a `task` stage cannot have."""
        from headway.execution.channel.client import SocketClient

        around = self.session.replay.around_effects
        return self.identity in around or isinstance(self.session.client, SocketClient)

    def _failed(self, failure: Failure) -> StepFailed:
        from headway.core.requests import StepFailed

        message = f'step "{self.step.name}", after an effect inside it: {failure.message}'
        failure = replace(failure, message=message)
        return StepFailed(ticket=self.session.client.new_ticket(), identity=self.identity, failure=failure)

    def raise_logged_error(self, logged: Logged) -> Flow[None]:
        """Return without raising if today's code cannot have that error, or an effect came before it."""
        from headway.execution.steps.errors import read_error

        if self.identity in self.session.replay.around_effects:
            return
        if (error := read_error(logged_value(logged), self.function)) is not None:
            yield from self.note_replay(logged.entry)
            raise error

    def note_replay(self, entry: Entry) -> Flow[None]:
        self.session.replay.note(entry)
        if self.identity in self.session.replay.around_effects:
            from headway.core.requests import StepReplayed

            ticket = self.session.client.new_ticket()
            yield from self.session.ask(StepReplayed(ticket=ticket, identity=self.identity))


def logged_value(logged: Logged) -> Value:
    return Value(logged.output or b"", format_from_text(logged.entry.types))


def _call(function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
    return function(*args, **kwargs)
