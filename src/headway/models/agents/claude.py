"""This module builds the command line for `claude -p`, and reads its output."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from math import floor, inf
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from headway.core.errors import PermanentError
from headway.core.spec import Price
from headway.models import stop_reasons
from headway.models.agents.dialect import UNSEEN_TURN, Invocation, Record, Report, records_in, values_of
from headway.models.bodies import likely_tokens_in
from headway.models.prices import Tariff, Tokens, listed_tariff
from headway.models.providers import is_subscription_token
from headway.models.request import text_of
from headway.models.schemas import Schema, fits_claude_cli
from headway.models.usage_fields import tokens_in
from headway.runtime.supervisor import CommandResult

_BUDGET_FLAG = "--max-budget-usd"
_OWN_USAGE = "model_usage_since_last_result"
_LONGEST_SCHEMA = 100_000  # Linux refuses an argument of 128 KiB.
_UNLISTED_PRICE = Price(input=5, output=25)
_CLOUDS = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY")
_NO_RETRIES = {"CLAUDE_CODE_MAX_RETRIES": "0", "CLAUDE_CODE_RETRY_WATCHDOG": "0"}


def invocation(
    args: Sequence[str], schema: Schema | None, budget: float | None, own_env: Mapping[str, str]
) -> Invocation:
    """Build the command line, with claude's retries off unless the stage's `env` (`own_env`) sets them."""
    # A stream shows how far it had got if it is stopped, and partial messages that a long turn is alive.
    argv = [
        "claude",
        "-p",
        *args,
        "--output-format",
        "stream-json",
        "--verbose",
        "--include-partial-messages",
    ]
    described = json.dumps(schema)
    takes_schema = schema is not None and fits_claude_cli(schema) and len(described) < _LONGEST_SCHEMA
    if takes_schema:
        argv += ["--json-schema", described]
    if budget is not None:
        argv += [_BUDGET_FLAG, f"{floor(budget * 1e6 + 1e-3) / 1e6:f}".rstrip("0").rstrip(".")]
    env = {name: value for name, value in _NO_RETRIES.items() if name not in own_env}
    return Invocation(argv, env, takes_schema)


def uses_api_key(args: Sequence[str], environment: Mapping[str, str]) -> bool:
    """Tell whether it sends an API key to `ANTHROPIC_BASE_URL`. Its settings override the environment."""
    folder = environment.get("CLAUDE_CONFIG_DIR") or Path(environment.get("HOME") or Path.home(), ".claude")
    given = values_of(args, "--settings")
    settings = list(given)
    for path in (f"{folder}/settings.json", *given):
        with suppress(OSError, ValueError):
            settings.append(Path(path).read_text(errors="replace"))
    if any(name in text for text in settings for name in ("ANTHROPIC_BASE_URL", *_CLOUDS)):
        return False
    key = environment.get("ANTHROPIC_AUTH_TOKEN") or environment.get("ANTHROPIC_API_KEY")
    return bool(key) and not is_subscription_token(key) and not any(map(environment.get, _CLOUDS))


def own_budget(args: Sequence[str]) -> float:
    try:
        return min(map(float, values_of(args, _BUDGET_FLAG)), default=inf)
    except ValueError:
        raise PermanentError(f"In args, {_BUDGET_FLAG} takes a number of dollars.") from None


def report(records: list[Record], args: Sequence[str], environment: Mapping[str, str]) -> Report:
    result = next((record for record in reversed(records) if record.get("type") == "result"), None)
    if result is None:
        return Report()
    structured = result.get("structured_output")
    tokens, cost = _spending(result, records)
    return Report(
        result,
        failed=bool(result.get("is_error")) or result.get("subtype", "success") != "success",
        stop_reason=_stop_reason(result, records),
        text=str(result.get("result") or "")
        if structured is None
        else json.dumps(structured, ensure_ascii=False),
        tokens=tokens,
        cost=float(cost) if isinstance(cost, int | float) and cost >= 0 else None,
    )


def _spending(result: Record, records: list[Record]) -> tuple[Tokens | None, object]:
    """Return this call's tokens and cost. `total_cost_usd` would include the calls of a resumed session."""
    if not isinstance(result.get(_OWN_USAGE), dict):
        return tokens_in(result.get("usage")), result.get("total_cost_usd")
    models = [used for record in records for used in (record.get(_OWN_USAGE) or {}).values()]

    def total(field: str) -> Any:
        return sum(used.get(field) or 0 for used in models)

    read, written = total("cacheReadInputTokens"), total("cacheCreationInputTokens")
    sent = total("inputTokens") + read + written
    return Tokens(sent, total("outputTokens"), read, written, total("webSearchRequests")), total("costUSD")


def _stop_reason(result: Record, records: list[Record]) -> str | None:
    """Work out why claude stopped, since it reports success even after a cut reply or a hook's stop."""
    if (ending := result.get("terminal_reason") or "completed") != "completed":
        return str(ending)
    if result.get("structured_output") is not None:
        return "stop"  # It hands that over through a tool, so its own reason is tool_use.
    if _lost_the_start_of_its_answer(records):
        return "max_tokens"
    reason = result.get("stop_reason", "stop")
    return None if reason is None else stop_reasons.normalize(str(reason))


def _lost_the_start_of_its_answer(records: list[Record]) -> bool:
    """Tell whether claude hit its output limit. It then goes on, and its result holds only the rest."""
    has_text = is_lost = False
    for record in records:
        message = record.get("message")
        if not isinstance(message, dict) or record.get("parent_tool_use_id"):
            continue
        text = text_of(message.get("content"))
        if record.get("type") == "assistant":
            has_text = has_text or bool(text.strip())
        elif record.get("isSynthetic") and text.startswith("Output token limit hit"):
            is_lost = has_text
        else:
            has_text = is_lost = False
    return is_lost


def denial(result: CommandResult, args: Sequence[str]) -> str | None:
    """Return a message if claude was denied a tool, since it then goes on and reports success."""
    records = records_in(result.stdout)
    denials = (found for record in records for found in record.get("permission_denials") or ())
    tools = list(dict.fromkeys(str(found.get("tool_name")) for found in denials if isinstance(found, dict)))
    if not tools:
        return None
    return (
        f"It was denied {' and '.join(tools)}, so its work may not be done. Unless a deny rule or a hook "
        f'of yours forbids that, add to args: --allowedTools, "{",".join(tools)}".'
    )


class CostEstimate:
    """This estimates the cost of a run with no result: the turns that it showed, and one in flight."""

    def __init__(self, price: Price | None) -> None:
        self._price = price
        self._model = ""
        self._context = 0
        self._written: Counter[str] = Counter()
        self._costs: dict[str, float] = {}

    def note(self, record: Record) -> None:
        if not self._model and isinstance(record.get("model"), str):
            self._model = record["model"]
        if record.get("type") == "assistant" and isinstance(message := record.get("message"), dict):
            turn, model = str(message.get("id")), str(message.get("model") or self._model)
            tokens = tokens_in(message.get("usage")) or UNSEEN_TURN
            # A turn has a record for each block, and its count of output may be from before the first.
            self._written[turn] += likely_tokens_in(json.dumps(message.get("content"), ensure_ascii=False))
            tokens = replace(tokens, output=max(tokens.output, self._written[turn]))
            self._costs[turn] = _tariff(model, self._price).cost(tokens)
            self._model, self._context = self._model or model, tokens.input + tokens.output

    def total(self) -> float | None:
        in_flight = Tokens(max(self._context, UNSEEN_TURN.input), UNSEEN_TURN.output)
        return sum(self._costs.values()) + _tariff(self._model, self._price).cost(in_flight)


def _tariff(model: str, price: Price | None) -> Tariff:
    listed = None if price or not model else listed_tariff(model.partition("[")[0], "anthropic", None)
    return listed or Tariff(price or _UNLISTED_PRICE)
