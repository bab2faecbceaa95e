"""This module holds the worst case of a program's request, and lowers its reply limit to fit a cap."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import Any

from headway.models import bodies, spend, worst_cases
from headway.models.prices import Tariff
from headway.models.relay.conversations import HISTORIES, Prompt
from headway.models.relay.json_body import JsonBody
from headway.runtime.context import StageContext
from headway.store import Store

MODEST_LIMIT = 4096
"""Every hosted model accepts this limit."""
_SHARE = 1 / 4
_SHORT_REPLY = 256
"""A share is no smaller than this, if the cap affords it."""
_LEAST_LIMIT = 16
"""The Responses API refuses a smaller one."""
_LEAST_THINKING = 1024
"""Anthropic refuses a smaller budget for thinking, and one that is not below the reply's limit."""
_PROBE_TOKENS = 1000


class CappedRequest:
    """`limit_field` is the field that is added if the request has no limit, or None if it writes no reply."""

    def __init__(self, body: JsonBody, tariff: Tariff, identity: str, limit_field: str | None) -> None:
        self.prompt = Prompt(identity, body)
        self.limit: int | None = None
        """This is the limit that the last hold was taken for, if that is not the request's own."""
        self.own_limit = worst_cases.reply_limit(body)
        self._share = 0
        self._body = body
        self._tariff = tariff
        self._limit_field = limit_field

    def hold(self, store: Store, stage: StageContext) -> spend.Hold | None:
        self.limit = None
        if self._limit_field is None:
            return spend.hold(store, stage, self._own_cost)
        if self.own_limit:
            with suppress(spend.SpendRefused):
                return spend.hold(store, stage, self._own_cost)
        return spend.hold(store, stage, self._cost_of_share if self._cost_per_token else self._cost_of_probe)

    def changes(self, limit: int | None) -> dict[str, Any]:
        """Return the edits that give the request a reply limit."""
        if limit is None or self._limit_field is None:
            return {}
        given = [field for field in worst_cases.REPLY_LIMITS if self._body.get(field) is not None]
        changes: dict[str, Any] = dict.fromkeys(given or [self._limit_field], limit)
        if self._thinking_budget >= limit:
            changes["thinking"] = self._body["thinking"] | {"budget_tokens": max(_LEAST_THINKING, limit // 2)}
        return changes

    def refuse_if_limited(self, edits: dict[str, Any]) -> None:
        """Raise for a reply that was cut short, if the `edits` of its request gave it a limit."""
        for field in worst_cases.REPLY_LIMITS:
            if (limit := edits.get(field)) is None:
                continue
            if self.own_limit:
                why = "its share of the spend cap. Raise the cap"
            elif limit == self._share:
                why = f"its share of the spend cap. Raise the cap, or pass {field}"
            else:
                why = f"the limit under a spend cap for a request that has none. For more, pass {field}"
            raise spend.SpendRefused(f"The reply was cut short at {limit:,} tokens, {why}.")

    def _cost_of_share(self, left: float) -> float:
        """Choose the limit, given what is left under the caps, and return the worst case with it."""
        least = 2 * _LEAST_THINKING if self._thinking_budget else _LEAST_LIMIT
        affordable = int((left - self._cost_with(0)) / self._cost_per_token)
        self._share = max(int(affordable * _SHARE), min(affordable, _SHORT_REPLY), least)
        self.limit = min(self._share, self.own_limit or bodies.longest_reply(str(self._body.get("model"))))
        return self._cost_with(self.limit)

    def _cost_with(self, limit: int) -> float:
        return self._cost_of_probe + (limit - _PROBE_TOKENS) * self._cost_per_token

    @cached_property
    def _own_cost(self) -> float:
        return self._cost(None)

    @cached_property
    def _cost_of_probe(self) -> float:
        return self._cost(_PROBE_TOKENS)

    @cached_property
    def _cost_per_token(self) -> float:
        return (self._cost(2 * _PROBE_TOKENS) - self._cost_of_probe) / _PROBE_TOKENS

    def _cost(self, limit: int | None) -> float:
        body = self._priced_fields | self.changes(limit)
        return worst_cases.worst_case(
            body, self._tariff, writes=self._limit_field is not None, prompt_tokens=self.prompt.most_tokens
        )

    @cached_property
    def _priced_fields(self) -> dict[str, Any]:
        """Leave the history undecoded, unless it may hold something that has a price of its own."""
        is_plain = not any(
            mark in self._body.data for mark in worst_cases.marks_of_dearer_tokens(self._tariff)
        )
        return {key: self._body[key] for key in self._body if not (is_plain and key in HISTORIES)}

    @cached_property
    def _thinking_budget(self) -> int:
        thinking = self._body.get("thinking")
        budget = thinking.get("budget_tokens") if isinstance(thinking, dict) else None
        return budget if isinstance(budget, int) else 0
