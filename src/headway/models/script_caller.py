"""An entry answered by a test's script. It costs nothing, and everything around it is real."""

from __future__ import annotations

from headway.context import StageContext
from headway.core.failures import Failure
from headway.core.spec import ModelEntry
from headway.models import bodies, spend
from headway.models.callers import Setting, until
from headway.models.providers import name_of
from headway.models.question import Question, Tally, text_of
from headway.models.scripted import Script, ScriptedRequest
from headway.store import Store


class ScriptCaller:
    def __init__(self, entry: ModelEntry, question: Question, setting: Setting, script: Script) -> None:
        bodies.refuse_if_too_long(entry, question)
        self.entry = entry
        self.identity = " ".join(
            filter(None, [name_of(entry), entry.base_url, entry.api_key_env, *entry.args])
        )
        self._script = script
        prompt = "\n\n".join(text_of(turn["content"]) for turn in question.turns if turn["role"] == "user")
        stage = setting.context.stage if setting.context else None
        self._request = ScriptedRequest(stage, name_of(entry), prompt, question.messages, question.schema)

    def hold(self, store: Store, context: StageContext) -> spend.Hold | None:
        return spend.hold(store, context, 0.0)

    async def call(self, tally: Tally, ends_at: float, budget: float | None) -> str:
        async with until(ends_at):
            reply = self._script(self._request)
            return reply if isinstance(reply, str) else await reply

    def explain(self, error: Exception, failure: Failure, tally: Tally) -> Failure:
        return failure
