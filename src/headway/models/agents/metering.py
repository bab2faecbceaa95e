"""This module puts an agent CLI that uses an API key behind the gateway, where each request is metered."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING

from msgspec.structs import replace

from headway.core.spec import ModelEntry
from headway.models.agents import claude, codex
from headway.models.agents.codex_providers import provider_of
from headway.models.callers import CallContext
from headway.models.gateway.session import Session
from headway.runtime.gateway_variables import Upstreams

if TYPE_CHECKING:
    from headway.models.relay.relay import Relay


def session_for(entry: ModelEntry, context: CallContext) -> Session | None:
    """Return None if the stage has no gateway, or if the agent's requests would not pass through it."""
    stage = context.stage_context
    if stage is None or not (stage.is_capped if stage.gateway is None else stage.gateway):
        return None
    if not (claude if entry.agent == "claude" else codex).uses_api_key(entry.args, context.environment):
        return None

    def make_relay() -> Relay:
        from headway.models.relay.relay import Relay

        # Repeating one of an agent's requests does not repeat what the agent has done.
        relaying = replace(context, may_repeat=True, hedge=False)
        return Relay(relaying, price=entry.price, live=stage.gateway == "live")

    return Session(stage, make_relay)


def open_addresses(
    session: Session | None, entry: ModelEntry, environment: Mapping[str, str], cleanup: ExitStack
) -> tuple[dict[str, str], str | None]:
    """Return the variables for the agent and its tools, and the base URL for codex, which reads none."""
    if session is None:
        return {}, None
    variables = cleanup.enter_context(session.serving(Upstreams.of(environment)))
    if entry.agent == "claude" or (provider := provider_of(entry.args, environment)) is None:
        return variables, None
    own = Upstreams({"OPENAI_BASE_URL": provider.base_url})
    return variables, cleanup.enter_context(session.serving(own))["OPENAI_BASE_URL"]
