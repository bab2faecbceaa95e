"""`headway.Models` is a fallback chain for Python code, inside or outside a pipeline."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Generic, TypeVar, overload

from msgspec import Struct
from msgspec.structs import replace

from headway.api.messages import Files, Prompt, messages_of
from headway.core.errors import AllModelsFailed
from headway.core.failures import FailureKind
from headway.core.quantities import Duration
from headway.core.spec import ModelEntry, RetryPolicy
from headway.core.state import CallRecord
from headway.models import waiting
from headway.models.callers import CallContext
from headway.models.chain_options import HEDGE, read_chain
from headway.models.chain_replay import kept_answer, note_error
from headway.models.failure_memory import FailureMemory
from headway.models.prompt_chain import ask_chain
from headway.models.reply_parsers import ReplyParser, parser_for
from headway.models.request import Message, ModelRequest
from headway.models.scripted import active_replies
from headway.policies.calls import claim_recording
from headway.policies.classify import classify
from headway.policies.deadline import cut_off_in_time, remaining
from headway.policies.retry import retry
from headway.policies.stage import current_store, off_the_loop, stage_to_charge
from headway.runtime.blocking import run_blocking
from headway.runtime.gateway_variables import without_gateway
from headway.runtime.option_errors import under
from headway.runtime.supervisor import CommandRequest, CommandResult, Supervisor

_T = TypeVar("_T")
Entry = Mapping[str, Any] | str | ModelEntry
_DEFAULT = RetryPolicy()


class Answer(Struct, Generic[_T], frozen=True):
    text: str
    value: _T
    """This is the reply as an instance of `schema`, or the text if there is no schema."""
    model: str
    """This names the entry that answered."""
    cost_usd: float | None
    """This is the cost of all the requests, or None if that of an answered one is not known."""
    calls: tuple[CallRecord, ...]

    def __str__(self) -> str:
        return self.text


class Models:
    """Entries are asked in order. `attempts` counts passes over the chain, and `within` bounds them all."""

    def __init__(
        self,
        entries: Sequence[Entry] | Entry,
        *,
        attempts: int = _DEFAULT.attempts,
        base: Duration = _DEFAULT.base,
        cap: Duration = _DEFAULT.cap,
        within: Duration | None = None,
        repairs: int = 1,
        hedge: bool | Duration | None = None,
    ) -> None:
        with under("hedge"):
            self._hedge: bool | float | None = None if hedge is None else HEDGE.read(hedge)
        self.entries = read_chain(entries)
        self._repairs = repairs
        self._retry: dict[str, Any] = {"attempts": attempts, "base": base, "cap": cap, "within": within}
        self._retried_ask = retry(**self._retry)(_ask)
        self._retried_ask_blocking = retry(**self._retry)(_ask_blocking)

    def __reduce__(self) -> tuple[Callable[..., Models], tuple[Any, ...]]:
        """Pickle only the options, since a stage's globals are sent to its worker."""
        return partial(Models, repairs=self._repairs, hedge=self._hedge, **self._retry), (list(self.entries),)

    @overload
    def ask(
        self, prompt: Prompt, *, system: str | None = ..., attach: Files = ..., schema: type[_T]
    ) -> Answer[_T]: ...

    @overload
    def ask(
        self,
        prompt: Prompt,
        *,
        system: str | None = ...,
        attach: Files = ...,
        schema: Mapping[str, Any] | None = ...,
    ) -> Answer[Any]: ...

    def ask(
        self, prompt: Prompt, *, system: str | None = None, attach: Files = (), schema: Any = None
    ) -> Answer[Any]:
        """Return an answer, or raise `AllModelsFailed`. `schema` is a type for pydantic, or a JSON Schema."""
        query = self._query(prompt, system, attach, schema)
        try:
            return query.kept_answer() or self._retried_ask_blocking(query)
        except BaseException as error:
            query.note_error(error)
            raise

    @overload
    async def aask(
        self, prompt: Prompt, *, system: str | None = ..., attach: Files = ..., schema: type[_T]
    ) -> Answer[_T]: ...

    @overload
    async def aask(
        self,
        prompt: Prompt,
        *,
        system: str | None = ...,
        attach: Files = ...,
        schema: Mapping[str, Any] | None = ...,
    ) -> Answer[Any]: ...

    async def aask(
        self, prompt: Prompt, *, system: str | None = None, attach: Files = (), schema: Any = None
    ) -> Answer[Any]:
        query = self._query(prompt, system, attach, schema)
        try:
            return await off_the_loop(query.store, query.kept_answer) or await self._retried_ask(query)
        except BaseException as error:
            await off_the_loop(query.store, partial(query.note_error, error))
            raise

    def _query(self, prompt: Prompt, system: str | None, attach: Files, schema: Any) -> _Query:
        return _Query(
            self.entries,
            messages_of(prompt, system, attach),
            schema,
            self._repairs,
            self._hedge,
        )


class _Query:
    """A query holds the state of one `ask` across all its attempts and repairs."""

    def __init__(
        self,
        entries: Sequence[ModelEntry],
        messages: list[Message],
        schema: Any,
        repairs: int,
        hedge: bool | float | None,
    ) -> None:
        stage_context = stage_to_charge()
        self._entries = entries
        self._parser: ReplyParser | None = None if schema is None else parser_for(schema)
        self._request = ModelRequest(messages, self._parser.schema if self._parser else None)
        self._repairs = repairs
        self._calls: list[CallRecord] = []
        self._value: Any = None
        self._context = CallContext(
            store=current_store(),
            stage_context=stage_context,
            environment=without_gateway(os.environ),
            supervisor=_StandaloneSupervisor(),
            policy=_DEFAULT,
            is_cut_off=lambda: remaining() < 0.01,
            time_for_retries=remaining,
            may_repeat=stage_context is None
            or not stage_context.effect
            or not any(entry.agent for entry in entries),
            starts_late=stage_context is not None and bool(stage_context.index),
            hedge=hedge,
        )
        self.store = self._context.store
        self._memory = FailureMemory(self.store, stage_context)
        self.note_error = partial(note_error, self._request, self._context)

    def kept_answer(self) -> Answer[Any] | None:
        """Return what an earlier attempt of the stage got, or raise what it was raised."""
        if (kept := kept_answer(self._entries, self._request, self._context, self._check)) is None:
            return None
        self._calls.append(kept[1])
        return self._answer(kept[0])

    async def attempt_with_repairs(self) -> Answer[Any]:
        while True:
            asking = self._entries, self._request, self._context, self._memory, self._calls
            try:
                return self._answer(await ask_chain(*asking, self._check))
            except AllModelsFailed as failed:
                complaints = [
                    str(error) for _, error in failed.errors if classify(error).kind is FailureKind.GATE
                ]
                if not (complaints and self._repairs > 0 and self._context.may_repeat):
                    self._drop_harmless_flag(failed)
                    raise
            self._repairs -= 1
            self._request = self._request.with_feedback(complaints[0])

    def _drop_harmless_flag(self, failed: AllModelsFailed) -> None:
        """Mark the failure as not harmless, since the stage around the chain may have done something."""
        failure = classify(failed)
        must_stop = failure.exhausted or not (self._context.may_repeat or failure.harmless)
        vars(failed)["failure"] = replace(failure, harmless=False, exhausted=must_stop)

    def _check(self, text: str) -> None:
        self._value = self._parser.read(text) if self._parser else text

    def _answer(self, text: str) -> Answer[Any]:
        replied = [
            call for call in self._calls if call.output_tokens or call.failure_kind is FailureKind.GATE
        ]
        is_known = all(call.cost_usd is not None for call in [*replied, self._calls[-1]])
        cost = sum(call.cost_usd or 0.0 for call in self._calls) if is_known else None
        return Answer(text, self._value, self._calls[-1].model or "", cost, tuple(self._calls))


async def _ask(query: _Query) -> Answer[Any]:
    claim_recording()
    # A blocking call's loop has stood still since the last one, and must first see which connections closed.
    await asyncio.sleep(0)
    async with cut_off_in_time():
        return await query.attempt_with_repairs()


def _ask_blocking(query: _Query) -> Answer[Any]:
    token = waiting.sleeps_in_place.set(active_replies.get() is not None)
    try:
        return run_blocking(_ask(query))
    finally:
        waiting.sleeps_in_place.reset(token)


_ask.__qualname__ = _ask.__name__ = _ask_blocking.__qualname__ = _ask_blocking.__name__ = "Models.ask"


class _StandaloneSupervisor(Supervisor):
    """This runs agents under a keeper of their own, with no `reset` or `idle_timeout` to serve."""

    async def run(self, request: CommandRequest) -> CommandResult:
        from headway.execution.standalone import run_supervised

        return await run_supervised(request)
