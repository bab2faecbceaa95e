"""This module finds the work that a request lets the provider add, and refuses work that nothing bounds."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from headway.models import spend

_TAKE_IT_OUT = "Take it out, or the cap."
# The caller runs these, so each use comes back as another request.
_CALLERS_TOOL = re.compile(
    r"function|custom|namespace|apply_patch|local_shell|(?:bash|text_editor|memory)_\d+|(?:computer|browser).*"
)
_WEB_TOOLS = ("web_search", "web_fetch")
# Each of these brings in other models, or tools and settings that the request does not show.
_OPEN_ENDED_FIELDS = ("models", "fallbacks", "mcp_servers", "preset")
_OPEN_ENDED_MODEL = re.compile(r":online\b|@preset/")
_FREE_PLUGINS = ("response-healing", "context-compression")
_COMPACTS_FROM_TOKENS = 150_000


def largest(body: Mapping[str, Any], keys: tuple[str, ...]) -> int | None:
    """Return the largest count under `keys`. Servers read "500" as a number, and -1 as no limit."""
    given = {key: body[key] for key in keys if isinstance(body.get(key), (int, float, str))}
    for key, value in given.items():
        if not re.fullmatch(r"[0-9]{1,18}(\.0)?", str(value)):
            raise spend.unbounded(f"{key} is {value!r}", "Make it a positive whole number.")
    return max((int(float(value)) for value in given.values()), default=None)


def refuse_unbounded(body: Mapping[str, Any], prompt_tokens: int) -> None:
    """Raise `SpendRefused` if a request whose prompt is at most this long has a cost with no known limit."""
    for feature in _unbounded_features(body, prompt_tokens):
        raise spend.unbounded(f"Nothing limits what {feature} costs", _TAKE_IT_OUT)


def _unbounded_features(body: Mapping[str, Any], prompt_tokens: int) -> Iterator[str]:
    yield from (f'the field "{field}"' for field in _OPEN_ENDED_FIELDS if body.get(field))
    if isinstance(body.get("prompt"), dict):
        yield "a stored prompt"
    if suffix := _OPEN_ENDED_MODEL.search(str(body.get("model"))):
        yield f'"{suffix[0]}"'
    if isinstance(modalities := body.get("modalities"), list):
        yield from (f"{kind} output" for kind in modalities if kind not in ("text", "audio"))
    for plugin in _mappings(body.get("plugins")):
        if plugin.get("enabled") is not False and plugin.get("id") not in _FREE_PLUGINS:
            yield f"the {plugin.get('id')} plugin"
    for tool in _mappings(body.get("tools")):
        if not _is_run_by_the_caller(tool) and not str(tool["type"]).startswith(_WEB_TOOLS):
            yield f"the {tool['type']} tool"
    management = body.get("context_management")
    for edit in _mappings(management.get("edits") if isinstance(management, dict) else management):
        if str(edit.get("type")).startswith("compact") and prompt_tokens >= _compacts_from(edit):
            yield "compaction"


def most_searches(body: Mapping[str, Any]) -> int:
    """Return the most web searches that a request allows. Raise `SpendRefused` if they have no limit."""
    searches = int(body.get("web_search_options") is not None)
    for tool in _mappings(body.get("tools")):
        if (kind := str(tool.get("type"))).startswith(_WEB_TOOLS):
            uses = largest(tool, ("max_uses",)) or largest(body, ("max_tool_calls",))
            if not uses:
                advice = "Give it max_uses (Anthropic), or give the request max_tool_calls (OpenAI)."
                raise spend.unbounded(f"The {kind} tool has no limit", advice)
            searches += uses
    return searches


def _is_run_by_the_caller(tool: Mapping[str, Any]) -> bool:
    kind, place = tool.get("type"), tool.get("environment")
    if kind == "shell":
        return not isinstance(place, dict) or place.get("type") == "local"
    return kind is None or tool.get("execution") == "client" or bool(_CALLERS_TOOL.fullmatch(str(kind)))


def _compacts_from(edit: Mapping[str, Any]) -> int:
    if edit["type"] == "compaction":
        return largest(edit, ("compact_threshold",)) or 0
    trigger = edit.get("trigger")
    return largest(trigger, ("value",)) or 0 if isinstance(trigger, dict) else _COMPACTS_FROM_TOKENS


def _mappings(items: object) -> list[Mapping[str, Any]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, (list, tuple)) else []
