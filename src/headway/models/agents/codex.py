"""This module builds the command line for `codex exec`, and reads its output."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from headway.core.spec import Price
from headway.models.agents.codex_denials import denied_tools, log_settings
from headway.models.agents.codex_providers import provider_of
from headway.models.agents.codex_sessions import usage_of_last_turn
from headway.models.agents.dialect import UNSEEN_TURN, Invocation, Record, Report, records_in, values_of
from headway.models.prices import Tariff
from headway.models.usage_fields import tokens_in
from headway.runtime.supervisor import CommandResult

_NO_SANDBOX = "--dangerously-bypass-approvals-and-sandbox"


def invocation(
    args: Sequence[str],
    schema_file: str | None,
    environment: Mapping[str, str],
    budget: float | None,
    price: Price | None,
    gateway_url: str | None = None,
) -> Invocation:
    provider = provider_of(args, environment)
    overrides = [
        "features.unbounded_connection_retries=false",
        *(provider.without_retries() if provider else ()),
    ]
    if provider is not None and gateway_url is not None:
        # A cap refuses a request that offers searches without a limit on their number, as codex's do.
        overrides += ['web_search="disabled"'] * (budget is not None)
        args = _with_last_word(args, provider.overrides(base_url=gateway_url, supports_websockets=False))
    elif budget is not None and price is not None:
        overrides.append(_budget_setting(budget, price))
    argv = ["codex", "exec", *_as_flags(overrides)]
    argv += [flag for flag in ("--json", "--skip-git-repo-check") if flag not in args]
    if schema_file is not None:
        argv += ["--output-schema", schema_file]
    # Without `--`, a flag that takes several values, as `--image` does, would take the `-` as one more.
    argv += [*args, "-"] if "--" in args else [*args, "--", "-"]
    return Invocation(argv, log_settings(environment), takes_schema=schema_file is not None)


def _as_flags(overrides: list[str]) -> list[str]:
    return [word for override in overrides for word in ("-c", override)]


def _with_last_word(args: Sequence[str], overrides: list[str]) -> list[str]:
    """Put `overrides` after the user's own, since the last one wins."""
    ends = [
        at + 1 + ("=" not in arg)
        for at, arg in enumerate(args)
        if arg.partition("=")[0] in ("-c", "--config")
    ]
    end = max(ends, default=0)
    return [*args[:end], *_as_flags(overrides), *args[end:]]


def uses_api_key(args: Sequence[str], environment: Mapping[str, str]) -> bool:
    return (provider := provider_of(args, environment)) is not None and provider.uses_api_key


def _budget_setting(budget: float, price: Price) -> str:
    """Express a budget in codex's weighted tokens. Weighted by price, each is a millionth of a dollar."""
    return (
        f"features.rollout_budget={{enabled=true,limit_tokens={int(budget * 1e6)},"
        f"prefill_token_weight={price.input:f},sampling_token_weight={price.output:f},"
        "reminder_at_remaining_tokens=[]}"
    )


def report(records: list[Record], args: Sequence[str], environment: Mapping[str, str]) -> Report:
    """Read the result from how the turn ended, since an `error` event may only mean a reconnection."""
    endings = [record for record in records if record.get("type") in ("turn.completed", "turn.failed")]
    if not endings:
        errors = [record for record in records if record.get("type") == "error"]
        if errors and errors[-1] is records[-1]:
            return Report({"type": "turn.failed", "error": errors[-1]}, failed=True)
        return Report()
    items = (record.get("item") for record in records if record.get("type") == "item.completed")
    messages = [
        item.get("text") for item in items if isinstance(item, dict) and item.get("type") == "agent_message"
    ]
    usage = endings[-1].get("usage")
    if isinstance(usage, dict) and {"resume", "fork"} & set(args):
        usage = usage_of_last_turn(usage, str(records[0].get("thread_id")), environment)
    return Report(
        endings[-1],
        failed=endings[-1]["type"] == "turn.failed",
        text=str(messages[-1] or "") if messages else "",
        tokens=tokens_in(usage),
    )


def denial(result: CommandResult, args: Sequence[str]) -> str | None:
    """Return a message if codex was denied a tool, since it then goes on and reports success."""
    has_no_sandbox = "danger-full-access" in values_of(args, "-s", "--sandbox") or _NO_SANDBOX in args
    tools = denied_tools(records_in(result.stdout), result.stderr_tail, sandboxed=not has_no_sandbox)
    if not tools:
        return None
    return (
        f"Its sandbox or approval policy denied {' and '.join(tools)}, so its work may not be done. "
        "To let it write, add to args: --sandbox, workspace-write (and --add-dir for a folder outside cwd)."
    )


class CostEstimate:
    """This estimates the cost of a run that gave no usage: a turn for each action, and one in flight."""

    def __init__(self, price: Price | None) -> None:
        self._price = price
        self._turns = 1

    def note(self, record: Record) -> None:
        if record.get("type") == "item.completed" and isinstance(item := record.get("item"), dict):
            self._turns += item.get("type") != "error"

    def total(self) -> float | None:
        return None if self._price is None else self._turns * Tariff(self._price).cost(UNSEEN_TURN)
