"""This module runs an agent CLI once, as a supervised command with the prompt on its stdin."""

from __future__ import annotations

import json
import os
import tempfile
from contextlib import ExitStack
from hashlib import sha256
from math import inf

from msgspec.structs import replace

from headway.core.classify import classify_exit, readable
from headway.core.failures import Failure, FailureKind
from headway.core.spec import ModelEntry
from headway.models import schemas, spend, stop_reasons
from headway.models.agents import claude, codex, metering
from headway.models.agents.dialect import Invocation, Record, Report, records_in
from headway.models.agents.files import with_files
from headway.models.agents.transcript import Transcript
from headway.models.callers import CallContext, out_of_time
from headway.models.endpoints import public_url
from headway.models.media import refuse_pdfs
from headway.models.prices import Tariff
from headway.models.request import ModelError, ModelRequest, Usage, text_of
from headway.policies.deadline import remaining
from headway.runtime.clock import active_clock
from headway.runtime.context import StageContext
from headway.runtime.gateway_variables import without_gateway
from headway.runtime.masking import mask
from headway.runtime.supervisor import CommandRequest, CommandResult
from headway.store.threads import store_threads

_LONGEST_EXIT_WAIT = 3.0
_PACKAGES = {"claude": "@anthropic-ai/claude-code", "codex": "@openai/codex"}


class AgentCaller:
    def __init__(self, entry: ModelEntry, request: ModelRequest, context: CallContext) -> None:
        context = replace(context, environment=without_gateway(context.environment))
        self.entry = entry
        self.identity = _identity(entry, context)
        if entry.agent == "codex":
            refuse_pdfs(request.messages)
        self._request = request
        self._context = context
        self._hold: spend.Hold | None = None
        self._dialect = claude if entry.agent == "claude" else codex
        self._estimate = self._dialect.CostEstimate(entry.price)
        self._noted_cost: float | None = None
        self._session = metering.session_for(entry, context)
        self._budget: float | None = None

    def hold(self, stage_context: StageContext) -> spend.Hold | None:
        is_claude = self.entry.agent == "claude"
        store, at_most = self._context.store, claude.own_budget(self.entry.args) if is_claude else inf
        if self._session is not None:
            # The gateway holds each request. The budget matters only if a setting leads claude past it.
            self._budget = min(at_most, spend.left_for_agent(store, stage_context))
            return spend.hold(store, stage_context, 0.0)
        if not is_claude and self.entry.price is None:
            raise spend.unpriced("codex")
        self._hold = spend.hold_what_is_left(store, stage_context, at_most)
        self._budget = self._hold.amount if self._hold else None
        return self._hold

    async def call(self, usage: Usage, ends_at: float) -> str:
        if (session := self._session) is None:
            return await self._answer(usage, ends_at)
        try:
            text = await self._answer(usage, ends_at)
        finally:
            await session.close()
            if session.is_used:  # Each request has a record of its own, with its cost.
                usage.tokens, usage.cost, usage.relayed_usd = None, 0.0, session.relay.cost_usd
        if session.warning is not None:
            self._context.supervisor.warn(session.warning)
        return text

    async def _answer(self, usage: Usage, ends_at: float) -> str:
        allowed = ends_at - active_clock.get().steady()
        with ExitStack() as cleanup:
            variables, url = metering.open_addresses(
                self._session, self.entry, self._context.environment, cleanup
            )
            invocation = self._invocation(cleanup, url)
            result = await self._run(replace(invocation, env=invocation.env | variables), usage, ends_at)
        report = self._read(result.stdout, usage)
        if result.cut_off and report.closing is None:
            raise out_of_time(allowed)
        if result.cut_off:
            result = replace(result, exit_code=0)
        if result.exit_code or report.failed or report.closing is None:
            raise ModelError.of(self._failure(result, report))
        if not self.entry.allow_denials and (denial := self._dialect.denial(result, self.entry.args)):
            # Another stage may not need the tool, so this is not `auth`, which ends the entry for the run.
            message = f"{denial} To accept its answer all the same, set allow_denials: true."
            raise ModelError.of_kind(FailureKind.INVALID_REQUEST, readable(message))
        if report.stop_reason in stop_reasons.CUT_SHORT:
            message = "The reply was cut short. Raise CLAUDE_CODE_MAX_OUTPUT_TOKENS in env."
            raise ModelError.of_kind(FailureKind.CONTEXT_LENGTH, message)
        if report.stop_reason in stop_reasons.TOOL_USE:
            raise ModelError.of_kind(FailureKind.SERVER_ERROR, "It stopped in the middle of using a tool.")
        stop_reasons.require_finished(report.stop_reason)
        return report.text

    def explain(self, error: Exception, failure: Failure, usage: Usage) -> Failure:
        if failure.kind is FailureKind.SPEND:
            usage.at_most = None  # It used its whole budget, whatever its records showed.
        return failure if self._session is None else self._session.amend(failure)

    async def _run(self, invocation: Invocation, usage: Usage, ends_at: float) -> CommandResult:
        transcript = Transcript(min(_LONGEST_EXIT_WAIT, remaining() / 4), self._note_spending)
        try:
            with with_files(invocation.argv, self._prompt(invocation), self._request.messages) as (
                argv,
                text,
            ):
                stdin = text.encode(errors="replace")
                request = CommandRequest(argv, invocation.env, stdin, ends_at, transcript.feed)
                async with transcript.exit_timeout:
                    result = await self._context.supervisor.run(request)
            return replace(result, stdout=bytes(transcript.printed))
        except OSError as error:
            if transcript.exit_timeout.expired():
                return CommandResult(0, bytes(transcript.printed), "")
            usage.at_most = 0.0
            advice = f"If it is not installed: npm install -g {_PACKAGES[self.entry.agent or '']}"
            message = f"It could not be started ({error}). {advice}"
            raise ModelError.of_kind(FailureKind.NOT_FOUND, message, harmless=True) from None
        except BaseException:
            self._read(bytes(transcript.printed), usage)
            raise

    def _note_spending(self, records: list[Record]) -> None:
        """Store the cost so far, since a worker that is killed at its limit cannot settle its hold."""
        if self._hold is None:
            return
        for record in records:
            self._estimate.note(record)
        if (cost := self._estimate.total()) is None or cost == self._noted_cost:
            return
        self._noted_cost = cost
        if self._context.store.db.remote:
            store_threads().submit(spend.note_progress, self._hold, cost)
        else:
            spend.note_progress(self._hold, cost)

    def _invocation(self, cleanup: ExitStack, gateway_url: str | None) -> Invocation:
        schema, environment = self._request.schema, self._context.environment
        if self.entry.agent == "claude":
            own_env = {name: value for name, value in environment.items() if os.environ.get(name) != value}
            return claude.invocation(self.entry.args, schema, self._budget, own_env)
        schema_file = None
        if schema is not None and schemas.is_strict(schema):
            file = cleanup.enter_context(tempfile.NamedTemporaryFile("w", suffix=".json"))  # noqa: SIM115
            json.dump(schema, file)
            file.flush()
            schema_file = file.name
        return codex.invocation(
            self.entry.args, schema_file, environment, self._budget, self.entry.price, gateway_url
        )

    def _prompt(self, invocation: Invocation) -> str:
        """Build the text for stdin. It includes the system prompt, whose data must not be in an argument."""
        request = self._request
        if request.schema is not None and not invocation.takes_schema:
            request = schemas.with_schema_in_prompt(request)
        is_dialogue = len(request.turns) > 1
        parts = [text_of(message["content"]) for message in request.system]
        parts += [
            (f"{turn['role']}: " if is_dialogue else "") + text_of(turn["content"]) for turn in request.turns
        ]
        return "\n\n".join(parts)

    def _read(self, stdout: bytes, usage: Usage) -> Report:
        report: Report = self._dialect.report(records_in(stdout), self.entry.args, self._context.environment)
        usage.count(report.tokens, Tariff(self.entry.price) if self.entry.price else None)
        if usage.cost is None:
            usage.cost = report.cost
        if not stdout.strip():  # Both CLIs print a record before their first request.
            usage.at_most = 0.0
        elif usage.cost is None and self._hold is not None:
            usage.at_most = self._estimate.total()
        return report

    def _failure(self, result: CommandResult, report: Report) -> Failure:
        now = active_clock.get().wall()
        if report.failed:
            # Its stderr is full of notices, and its earlier records may be about any error at all.
            return classify_exit(result.exit_code, json.dumps(report.closing), "", now=now)
        printed = b"" if records_in(result.stdout) else result.stdout
        failure = classify_exit(
            result.exit_code, printed.decode(errors="replace"), result.stderr_tail, now=now
        )
        if result.exit_code:
            return failure
        return replace(failure, message=f"It ended without its closing record ({failure.message}).")


def _identity(entry: ModelEntry, context: CallContext) -> str:
    """Name the agent for its breaker. Its arguments choose the model but may hold a secret, so hash them."""
    url = context.environment.get("ANTHROPIC_BASE_URL") if entry.agent == "claude" else None
    chosen = (*entry.args, context.environment.get("CODEX_HOME", "") if entry.agent == "codex" else "")
    digest = f" ({sha256(repr(chosen).encode()).hexdigest()[:8]})" if any(chosen) else ""
    return mask(f"{entry.agent}{f' at {public_url(url)}' if url else ''}{digest}")
