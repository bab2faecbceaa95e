"""This module bounds a prompt's tokens by what the provider counted for the turn before, plus the new bytes.

The parts of a prompt are its messages and its other fields. Taking a part out never adds tokens, so an
earlier request's count, plus the bytes of the parts that it lacked, is a true bound. That holds even after a
client has moved its cache marks or dropped old turns.
"""

from __future__ import annotations

from array import array
from collections import Counter, OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from msgspec import Struct

from headway.models.prices import Tokens
from headway.models.relay.json_body import JsonBody, decoded
from headway.models.worst_cases import max_tokens_in, most_prompt_tokens

HISTORIES = ("messages", "input")
_MOST_KEPT = 1024
_MOST_COMPARED = 6
_LAST_PARTS = 3
"""A turn is found by any of its last parts, since a client may rewrite the very last in the next turn."""


class _Turn(Struct, frozen=True):
    parts: Sequence[int]
    """These are the hashes of its parts."""
    tokens: int


_turns: OrderedDict[tuple[str, object], _Turn] = OrderedDict()


class Prompt:
    """This is the prompt of one request to the model that `identity` names."""

    def __init__(self, identity: str, body: JsonBody) -> None:
        self._identity = identity
        parts = body.parts(HISTORIES)
        self._hashes = array("q", map(hash, parts))
        counts, by_hash = Counter(self._hashes), dict(zip(self._hashes, parts, strict=True))
        found = filter(None, (_turns.get((identity, each)) for each in reversed(self._hashes)))
        earlier = {id(turn): turn for turn in islice(found, _MOST_COMPARED)}.values()
        # Each bound is some counted tokens, and the parts that those do not cover.
        bounds = [(0, counts), *((turn.tokens, counts - Counter(turn.parts)) for turn in earlier)]
        counted, new = min(
            bounds, key=lambda bound: bound[0] + sum(len(by_hash[each]) * n for each, n in bound[1].items())
        )
        self.most_tokens = counted + sum(max_tokens_in(decoded(by_hash[each])) * n for each, n in new.items())
        # Some fields stand for tokens that are not in the request, such as a history that the provider keeps.
        fields = dict.fromkeys(body.given(), 1)
        if kept := _turns.get((identity, str(body.get("previous_response_id")))):
            self.most_tokens += kept.tokens
            del fields["previous_response_id"]
        self.most_tokens += most_prompt_tokens(fields)

    def remember(self, tokens: Tokens, response_id: str | None) -> None:
        turn = _Turn(self._hashes, tokens.input)
        for each in self._hashes[-_LAST_PARTS:]:
            _keep((self._identity, each), turn)
        if response_id:
            _keep((self._identity, response_id), _Turn((), tokens.input + tokens.output))


def _keep(key: tuple[str, object], turn: _Turn) -> None:
    _turns.pop(key, None)
    _turns[key] = turn
    if len(_turns) > _MOST_KEPT:
        with suppress(KeyError):
            _turns.popitem(last=False)
