"""This module asks a chain for one answer in words, for a prompt stage and for `headway.Models`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from headway.core.errors import PermanentError, UsageError
from headway.core.failures import Failure, FailureKind
from headway.core.spec import ModelEntry
from headway.core.state import CallRecord
from headway.models import bodies, loading, spend
from headway.models.agents.caller import AgentCaller
from headway.models.api import ApiCaller
from headway.models.attempt import ChainAttempt, Unusable
from headway.models.callers import CallContext, Caller
from headway.models.failure_memory import FailureMemory
from headway.models.relay.json_body import raw_json
from headway.models.request import ModelError, ModelRequest, Usage
from headway.models.script_caller import ScriptCaller
from headway.models.scripted import active_replies
from headway.policies.stage import off_the_loop
from headway.policies.transcripts import Transcript
from headway.runtime.clock import active_clock
from headway.runtime.context import StageContext


async def ask_chain(
    entries: Sequence[ModelEntry],
    request: ModelRequest,
    context: CallContext,
    memory: FailureMemory,
    calls: list[CallRecord],
    check: Callable[[str], object] = lambda _: None,
) -> str:
    """Make one pass. Return the first reply that `check` does not raise for, or raise `AllModelsFailed`."""
    began = active_clock.get().steady()
    prepare = partial(_callers_for, entries, request, context, check)
    if active_replies.get() is not None:
        callers = prepare()
    else:
        # Load for the whole chain before any entry's time starts, so that a fallback follows at once.
        if any(entry.model for entry in entries):
            await loading.load_http_client()
        callers = await loading.first_in_thread(
            tuple((each.model, each.base_url) for each in entries), prepare
        )
    loading_seconds = active_clock.get().steady() - began
    await off_the_loop(context.store, memory.load)
    return await ChainAttempt(callers, context, memory, calls, loading_seconds=loading_seconds).run()


def _callers_for(
    entries: Sequence[ModelEntry], request: ModelRequest, context: CallContext, check: Callable[[str], object]
) -> list[Caller[str] | Unusable]:
    callers: list[Caller[str] | Unusable] = []
    for entry in entries:
        try:
            if (script := active_replies.get()) is not None:
                caller: Caller[str] = ScriptCaller(entry, request, context, script)
            else:
                caller = (AgentCaller if entry.agent else ApiCaller)(entry, request, context)
            bodies.refuse_if_too_long(entry, request)
            callers.append(_CheckedCaller(caller, request, check))
        except (PermanentError, UsageError, ModelError) as error:
            callers.append(Unusable(entry, error))
    return callers


class _CheckedCaller:
    """This fails a reply that is empty or that `check` rejects, and gives every call a transcript."""

    def __init__(self, caller: Caller[str], request: ModelRequest, check: Callable[[str], object]) -> None:
        self.entry, self.identity = caller.entry, caller.identity
        self._caller, self._request, self._check = caller, request, check

    def hold(self, stage_context: StageContext) -> spend.Hold | None:
        return self._caller.hold(stage_context)

    async def call(self, usage: Usage, ends_at: float) -> str:
        text = ""
        try:
            text = await self._caller.call(usage, ends_at)
        finally:
            if usage.transcript is None:
                asked = bytes(raw_json({"messages": self._request.messages}))
                usage.transcript = Transcript(request=asked, reply=text.encode(errors="replace"))
        if not text.strip():
            raise ModelError.of_kind(FailureKind.SERVER_ERROR, "The reply was empty.")
        self._check(text)
        return text

    def explain(self, error: Exception, failure: Failure, usage: Usage) -> Failure:
        return self._caller.explain(error, failure, usage)
