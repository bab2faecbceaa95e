"""This module decides whether another entry can serve a program's request as it is, and addresses it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from headway.core.errors import AllModelsFailed, PermanentError, UsageError
from headway.core.spec import ModelEntry
from headway.models import bodies
from headway.models.endpoints import Endpoint, endpoint_of
from headway.models.providers import Api, apis_of, split_model
from headway.models.relay.json_body import JsonBody
from headway.models.relay.messages import Request
from headway.models.relay.paths import Route, route_of
from headway.models.relay.targets import Target

_SHARED_HEADERS = ("accept", "user-agent", "anthropic-version", "anthropic-beta")
"""No other header of the program's goes to an entry, since any of them may hold a key."""
_STATE_FIELDS = ("previous_response_id", "conversation", "prompt", "container", "background", "mcp_servers")
_STATE_KEYS = ("file_id", "vector_store_ids", "encrypted_content", "thought_signature", "reasoning_details")
_STATE_TYPES = ("thinking", "redacted_thinking", "reasoning", "item_reference", "compaction")
_STATE_MARKS = tuple(f'"{word}"'.encode() for word in (*_STATE_KEYS, *_STATE_TYPES))
_HARMLESS_VALUES: tuple[object, ...] = (None, False, "auto", ["text"], {"type": "auto"}, {"type": "text"})
_DEFAULT_LIMIT = ModelEntry().max_tokens


def can_serve(target: Target, route: Route, body: JsonBody) -> bool:
    """Tell whether an entry speaks the request's protocol, heeds its fields and has all that it refers to."""
    assert route.protocol is not None
    entry, api = target.entry, route.protocol.api
    if api not in apis_of(entry):
        return False
    if (
        entry.context_tokens
        and bodies.likely_tokens_in(body.data.decode(errors="replace")) >= entry.context_tokens
    ):
        return False
    if target.is_same_provider:
        return True
    ignored = split_model(entry.model or "")[0].ignored_fields.get(api, ())
    given = ((path, value) for path in ignored for value in _at(body, path))
    is_heeded = all(value in _HARMLESS_VALUES or (path, value) == ("n", 1) for path, value in given)
    return is_heeded and not _depends_on_state(body)


def passed_over(
    models: Sequence[ModelEntry], failed: AllModelsFailed, request: Request, environment: Mapping[str, str]
) -> Iterator[str]:
    """Yield a line for each entry that was not asked, for want of its key, its address or this API."""
    route, asked = route_of(request.method, request.path), {name for name, _ in failed.errors}
    if route.protocol is None or not route.can_fall_back:
        return
    for entry in (each for each in models if each.model and each.model not in asked):
        try:
            endpoint_of(entry, environment)
        except (PermanentError, UsageError) as error:
            yield f"{entry.model} was passed over: {error}"
        else:
            if route.protocol.api not in apis_of(entry):
                yield f"{entry.model} was passed over: It cannot answer requests to {route.suffix}."


def body_for(entry: ModelEntry, endpoint: Endpoint, api: Api, body: JsonBody) -> JsonBody:
    """Return the body with the entry's model, `params` and `max_tokens`, and all else as it was."""
    _, model = split_model(entry.model or "")
    changes: dict[str, Any] = {"model": model}
    field = bodies.reply_limit_field(api, model, endpoint.url)
    given = [name for name in (field, "max_tokens", "max_completion_tokens") if body.get(name) is not None]
    limits = [body[name] for name in given if isinstance(body[name], int)]
    if entry.max_tokens != _DEFAULT_LIMIT:
        limits.append(entry.max_tokens)
    if limits:
        changes |= dict.fromkeys(given) | {field: min(limits)}
    # The program reads the reply in the form that it asked for.
    own = ("stream", "stream_options", "response_format", "output_config", "text", "tools", "system")
    return body.edited(changes | {key: value for key, value in entry.params.items() if key not in own})


def shared_headers(request: Request) -> dict[str, str]:
    return {name.lower(): value for name, value in request.headers.items() if name.lower() in _SHARED_HEADERS}


def _at(value: object, path: str) -> Iterator[object]:
    """Yield the values at a dotted path, which goes through every item of a list."""
    key, _, rest = path.partition(".")
    if isinstance(value, list):
        for item in value:
            yield from _at(item, path)
    elif isinstance(value, Mapping) and key in value:
        yield from _at(value[key], rest) if rest else [value[key]]


def _depends_on_state(body: JsonBody) -> bool:
    """Tell whether a request refers to what its provider keeps or has signed."""
    if any(map(body.get, _STATE_FIELDS)):
        return True
    if not any(mark in body.data for mark in _STATE_MARKS):
        return False
    unread = [body.get("messages"), body.get("input")]
    while unread:
        if isinstance(value := unread.pop(), list):
            unread += value
        elif isinstance(value, dict):
            if value.get("type") in _STATE_TYPES or any(map(value.get, _STATE_KEYS)):
                return True
            # The arguments of a tool call are the program's own data, whatever their names.
            unread += (inner for name, inner in value.items() if name != "input")
    return any(_at(body, "tools.vector_store_ids"))
