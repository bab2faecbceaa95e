"""`claude -p`."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from math import floor, inf

from headway.errors import PermanentError
from headway.models.agents.dialect import LARGE_TURN, Invocation, Record, Report, values_of
from headway.models.prices import listed_tariff
from headway.models.replies import CUT_SHORT, tokens_in
from headway.models.schemas import Schema

_BUDGET_FLAG = "--max-budget-usd"
_LONGEST_SCHEMA = 100_000  # Linux refuses an argument of 128 KiB.
_NO_RETRIES = {"CLAUDE_CODE_MAX_RETRIES": "0", "CLAUDE_CODE_RETRY_WATCHDOG": "0"}


def invocation(
    args: Sequence[str], schema: Schema | None, budget: float | None, own_env: Mapping[str, str]
) -> Invocation:
    """`own_env` is the stage's `env`, the one place from which its retries can be turned up again."""
    # A stream shows that it is alive, and how far it had got if it is stopped.
    argv = ["claude", "-p", *args, "--output-format", "stream-json", "--verbose"]
    described = json.dumps(schema)
    takes_schema = schema is not None and schema.get("type") == "object" and len(described) < _LONGEST_SCHEMA
    if takes_schema:
        argv += ["--json-schema", described]
    if budget is not None:
        argv += [_BUDGET_FLAG, f"{floor(budget * 1e6 + 1e-3) / 1e6:f}".rstrip("0").rstrip(".")]
    env = {name: value for name, value in _NO_RETRIES.items() if name not in own_env}
    return Invocation(argv, env, takes_schema)


def own_budget(args: Sequence[str]) -> float:
    try:
        return min(map(float, values_of(args, _BUDGET_FLAG)), default=inf)
    except ValueError:
        raise PermanentError(f"In args, {_BUDGET_FLAG} takes a number of dollars.") from None


def report(records: list[Record]) -> Report:
    result = next((record for record in reversed(records) if record.get("type") == "result"), None)
    if result is None:
        return Report()
    structured, cost, usage = (
        result.get("structured_output"),
        result.get("total_cost_usd"),
        result.get("usage"),
    )
    return Report(
        result,
        failed=bool(result.get("is_error")) or result.get("subtype", "success") != "success",
        cut_short=result.get("stop_reason") in CUT_SHORT,
        text=str(result.get("result") or "")
        if structured is None
        else json.dumps(structured, ensure_ascii=False),
        tokens=tokens_in(usage) if isinstance(usage, dict) else None,
        cost=float(cost) if isinstance(cost, int | float) and cost >= 0 else None,
    )


def most_spent(records: list[Record]) -> float | None:
    """For a run stopped before its result: a large turn for each that it showed, and one in flight."""
    model = next((record["model"] for record in records if isinstance(record.get("model"), str)), "")
    tariff = listed_tariff(model.partition("[")[0], "anthropic", None)
    messages = (record.get("message") for record in records if record.get("type") == "assistant")
    turns = {str(message.get("id")) for message in messages if isinstance(message, dict)}
    return None if tariff is None else (len(turns) + 1) * tariff.cost(LARGE_TURN)
