"""Only a reply whose stop reason means "finished" is an answer."""

from contextlib import nullcontext
from typing import get_args

import openai
import pytest
from anthropic.types.beta import BetaStopReason

import headway
from tests.models.pipelines import calls_of, run
from tests.models.provider import say, send_events


def kind_of(entry):
    """How the entry's one call ended."""
    try:
        headway.Models([entry], attempts=1).ask("Hello")
    except headway.AllModelsFailed as failed:
        return headway.classify(failed).kind
    return "ok"


def chunk(delta, finish_reason=None, **more):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason, **more}]}


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("sdk", ["openai", "anthropic"])
def test_each_stop_reason_has_its_outcome(provider, sdk, streamed):
    expected = {
        **dict.fromkeys(("stop", "STOP", "eos", "eos_token", "end_turn", "stop_sequence", "COMPLETE"), "ok"),
        **dict.fromkeys(("network_error", "server_timeout", "OTHER", "new_next_year"), "server_error"),
        **dict.fromkeys(("sensitive", "PROHIBITED_CONTENT", "content_filter: SPII"), "content_policy"),
        None: "network",
    }
    entries = {
        reason: provider.entry(f"{sdk}/m{number}", say("Half an", stop=reason, stream=streamed))
        for number, reason in enumerate(expected)
    }

    assert {reason: kind_of(entry) for reason, entry in entries.items()} == expected


def test_of_the_reasons_that_the_sdks_list_only_the_natural_ends_pass(provider):
    def passing(sdk, reasons):
        entries = {reason: provider.entry(f"{sdk}/{reason}", say("Hi", stop=reason)) for reason in reasons}
        return {reason for reason, entry in entries.items() if kind_of(entry) == "ok"}

    finish_reason = openai.types.chat.chat_completion.Choice.model_fields["finish_reason"].annotation
    assert passing("openai", get_args(finish_reason)) == {"stop"}
    assert passing("anthropic", get_args(BetaStopReason)) == {"end_turn", "stop_sequence"}


@pytest.mark.parametrize(
    ("ending", "kind"),
    [
        ([], "network"),
        ([chunk({}, "error"), chunk({}, "stop")], "server_error"),
        ([chunk({}, "stop"), chunk({}, "content_filter")], "content_policy"),
        ([chunk({}, "stop", native_finish_reason="MAX_TOKENS")], "context_length"),
        ([chunk({}, "stop", native_finish_reason="completed")], "ok"),
        ([chunk({"tool_calls": [{"index": 0}]}, "stop")], "invalid_request"),
        ([chunk({"content": "Another"}, "stop", index=1), chunk({}, "stop")], "invalid_request"),
    ],
)
def test_a_stream_that_reaches_done_is_judged_by_all_of_it(provider, ending, kind):
    stream = send_events(chunk({"content": "Half an"}), *ending, "[DONE]")

    assert kind_of(provider.entry("openai/m", stream)) == kind


def test_a_stage_retries_an_unknown_ending_and_names_it(provider, tmp_path):
    entry = provider.entry("openai/m", say("Half an", stop="OTHER"), say("A whole answer"))

    record = run(tmp_path, {"ask": {"prompt": "Hello"}}, models=[entry])

    assert record.output == "A whole answer"
    assert calls_of(record.stages["ask"]) == [[("openai/m", "server_error")], [("openai/m", "ok")]]
    assert '"other"' in record.stages["ask"].attempts[0].error


def test_a_governed_client_retries_a_server_fault_and_hands_on_other_endings(provider):
    provider.on("m", say("Half an", stop="network_error"), say("A long", stop="length"))
    client = headway.govern(openai.OpenAI(base_url=provider.url, api_key="test"), base="1ms")

    (choice,) = client.chat.completions.create(model="m", messages=[]).choices

    assert (choice.message.content, choice.finish_reason) == ("A long", "length")


@pytest.mark.parametrize("has_deadline", [True, False])
def test_a_governed_stream_raises_at_a_server_fault(provider, has_deadline):
    provider.on("m", say("Half an", stop="network_error"))
    client = headway.govern(openai.OpenAI(base_url=provider.url, api_key="test"))

    with (
        headway.deadline("1m") if has_deadline else nullcontext(),
        pytest.raises(openai.APIError, match="network_error"),
    ):
        list(client.chat.completions.create(model="m", messages=[], stream=True))
