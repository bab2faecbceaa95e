"""This module answers an entry from a test's script. Everything else is real, including spend caps."""

from __future__ import annotations

from headway.core.spec import ModelEntry
from headway.models import bodies, spend, worst_cases
from headway.models.callers import CallContext, Caller, until
from headway.models.prices import Tariff, Tokens, tariff_of
from headway.models.providers import name_of
from headway.models.request import ModelRequest, Usage, text_of
from headway.models.scripted import ReplyScript, ScriptedRequest
from headway.runtime.context import StageContext

ANY_MODEL = ModelEntry(model="scripted")
"""In a test, this entry answers a prompt that has no chain."""


class ScriptCaller(Caller[str]):
    def __init__(
        self, entry: ModelEntry, request: ModelRequest, context: CallContext, script: ReplyScript
    ) -> None:
        self.entry = entry
        self.identity = " ".join(
            filter(None, [name_of(entry), entry.base_url, entry.api_key_env, *entry.args])
        )
        self._script, self._store = script, context.store
        self._request = request
        self._tariff: Tariff | None = None
        prompt = "\n\n".join(text_of(turn["content"]) for turn in request.turns if turn["role"] == "user")
        stage = context.stage_context.stage if context.stage_context else None
        self._scripted = ScriptedRequest(stage, name_of(entry), prompt, request.messages, request.schema)

    def hold(self, stage_context: StageContext) -> spend.Hold | None:
        if self.entry.agent or self.entry is ANY_MODEL:
            return spend.hold(self._store, stage_context, 0.0)
        self._tariff = tariff_of(self.entry, self.entry.base_url)
        if self._tariff is None:
            raise spend.unpriced(name_of(self.entry))
        own_limit = None if self.entry.params.get("max_completion_tokens") else self.entry.max_tokens
        body = {"messages": self._request.messages, "max_tokens": own_limit, **self.entry.params}
        return spend.hold(self._store, stage_context, worst_cases.worst_case(body, self._tariff))

    async def call(self, usage: Usage, ends_at: float) -> str:
        usage.at_most = 0.0
        async with until(ends_at):
            reply = self._script(self._scripted)
            text = reply if isinstance(reply, str) else await reply
        if self._tariff is not None:
            tokens = Tokens(bodies.likely_tokens(self._request), bodies.likely_tokens_in(text))
            usage.at_most = self._tariff.cost(tokens)
        return text
