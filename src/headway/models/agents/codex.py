"""This module builds the command line for `codex exec`, and reads its output."""

from __future__ import annotations

import json
import re
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from headway.core.spec import Price
from headway.models.agents.codex_denials import denied_tools, log_settings
from headway.models.agents.codex_sessions import home_of, usage_of_last_turn
from headway.models.agents.dialect import UNSEEN_TURN, Invocation, Record, Report, records_in, values_of
from headway.models.prices import Tariff
from headway.models.usage_fields import tokens_in
from headway.runtime.supervisor import CommandResult

_SYSTEM_SETTINGS = Path("/etc/codex")
_PROVIDER_FLAGS = (
    "-p",
    "--profile",
    "--oss",
    "--local-provider",
    "--remote",
    "--cloud",
    "--ignore-user-config",
)
_BUILT_IN = ("openai", "ollama", "lmstudio", "amazon-bedrock")
_OWN_PROVIDER = "headway"
_NO_SANDBOX = "--dangerously-bypass-approvals-and-sandbox"


def invocation(
    args: Sequence[str],
    schema_file: str | None,
    environment: Mapping[str, str],
    budget: float | None,
    price: Price | None,
) -> Invocation:
    overrides = ["features.unbounded_connection_retries=false", *_without_retries(args, environment)]
    if budget is not None and price is not None:
        overrides.append(_budget_setting(budget, price))
    argv = ["codex", "exec", *(word for override in overrides for word in ("-c", override))]
    argv += [flag for flag in ("--json", "--skip-git-repo-check") if flag not in args]
    if schema_file is not None:
        argv += ["--output-schema", schema_file]
    # Without `--`, a flag that takes several values, as `--image` does, would take the `-` as one more.
    argv += [*args, "-"] if "--" in args else [*args, "--", "-"]
    return Invocation(argv, log_settings(environment), takes_schema=schema_file is not None)


def _budget_setting(budget: float, price: Price) -> str:
    """Express a budget in codex's weighted tokens. Weighted by price, each is a millionth of a dollar."""
    return (
        f"features.rollout_budget={{enabled=true,limit_tokens={int(budget * 1e6)},"
        f"prefill_token_weight={price.input:f},sampling_token_weight={price.output:f},"
        "reminder_at_remaining_tokens=[]}"
    )


def _without_retries(args: Sequence[str], environment: Mapping[str, str]) -> list[str]:
    """Return the settings that turn retries off. Codex allows that only for a custom provider."""
    settings = _settings(args, environment)
    provider = settings.get("model_provider", "openai")
    overrides = []
    # Where a profile or the system could be choosing another provider, ours must not take its place.
    if provider == "openai" and not values_of(args, *_PROVIDER_FLAGS) and "profile" not in settings:
        if _SYSTEM_SETTINGS.exists() or "chatgpt_base_url" in settings:
            return []
        provider = _OWN_PROVIDER
        copy_of_openai = {"name": "OpenAI", "wire_api": "responses", "requires_openai_auth": True}
        if "openai_base_url" in settings:
            copy_of_openai["base_url"] = settings["openai_base_url"]
        overrides = [
            f"model_providers.{_OWN_PROVIDER}.{key}={json.dumps(value)}"
            for key, value in copy_of_openai.items()
        ]
        overrides.append(f'model_provider="{_OWN_PROVIDER}"')
    if provider in _BUILT_IN or not re.fullmatch(r"[\w-]+", str(provider)):
        return []
    return overrides + [f"model_providers.{provider}.{step}_max_retries=0" for step in ("request", "stream")]


def _settings(args: Sequence[str], environment: Mapping[str, str]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    if "--ignore-user-config" not in args:
        # If the file is wrong, codex will say so itself.
        with suppress(OSError, ValueError):
            settings = tomllib.loads((home_of(environment) / "config.toml").read_text(encoding="utf-8-sig"))
    for override in values_of(args, "-c", "--config"):
        key, _, value = override.partition("=")
        settings[key.strip()] = value.strip().strip("\"'")
    return settings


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
