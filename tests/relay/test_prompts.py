"""Prompts and `Models` on the relay: the Responses API, addresses with a query, and odd streams."""

import ssl
import subprocess
from typing import get_args

import pytest
from openai.types.shared import ChatModel, ResponsesModel

from headway import AllModelsFailed, Models, UsageError
from headway.core.spec import ModelEntry
from headway.models.providers import apis_of
from tests.models.provider import Provider, _responses, say, send_events
from tests.relay.program import frames, stream

ENTRIES = {
    "chat": ("openai/m", {}),
    "messages": ("anthropic/m", {}),
    "responses": ("openai/m", {"api": "responses"}),
}
each_api = pytest.mark.parametrize("api", ENTRIES)


def chain_on(provider, api, *behaviours, **options):
    model, own = ENTRIES[api]
    return Models([provider.entry(model, *behaviours, **own, **options)], attempts=1)


@each_api
def test_an_answer_stands_though_the_socket_stays_open_after_it(provider, api):
    assert chain_on(provider, api, stream(*frames(api, "Whole"), then="hang")).ask("Hi").text == "Whole"


@each_api
@pytest.mark.parametrize(
    ("pieces", "text"), [(("Hi \ud83d", "\ude00 ho"), "Hi 😀 ho"), (("a\ud83d", "bc"), "a\ufffdbc")]
)
def test_a_character_that_is_split_between_events_is_put_together(provider, api, pieces, text):
    if api == "responses":
        deltas = [{"type": "response.output_text.delta", "delta": piece} for piece in pieces]
        answer = send_events(*deltas, _responses("m", "", "done", (1, 1))[1][-1])
    else:
        answer = say("".join(pieces))

    assert chain_on(provider, api, answer).ask("Hi").text == text


@each_api
@pytest.mark.parametrize("in_variable", [False, True])
def test_a_query_in_the_address_goes_after_the_path(provider, monkeypatch, api, in_variable):
    model, own = ENTRIES[api]
    url = f"{provider.url}/deployments/d/?api-version=2025-01-01"
    monkeypatch.setenv(f"{model.partition('/')[0].upper()}_BASE_URL", url if in_variable else "")

    Models([{"model": model, **own, **({} if in_variable else {"base_url": url})}]).ask("Hi")

    path = {"chat": "/chat/completions", "messages": "/v1/messages", "responses": "/responses"}[api]
    assert (provider.requests[0].path, provider.requests[0].query) == (
        f"/deployments/d{path}",
        "api-version=2025-01-01",
    )


@pytest.mark.parametrize("streamed", [True, False])
def test_a_prompt_in_the_responses_api_has_its_system_schema_limit_and_cost(provider, streamed):
    params = {"stream": streamed, "text": {"verbosity": "low"}}
    models = chain_on(
        provider, "responses", say('{"n": 1}'), params=params, price={"input": 1e3, "output": 1e3}
    )
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}

    answer = models.ask("Count", system="Be brief.", schema=schema)

    assert (answer.value, answer.cost_usd) == ({"n": 1}, pytest.approx(0.015))
    assert provider.requests[0].body == {
        "model": "m",
        "input": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Count"}],
        "text": {
            "format": {"type": "json_schema", "name": "answer", "schema": schema, "strict": False},
            "verbosity": "low",
        },
        "max_output_tokens": 4096,
        "stream": streamed,
        "store": False,
    }


@pytest.mark.parametrize(
    ("ending", "kind"),
    [
        ({"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}, "context_length"),
        ({"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}, "content_policy"),
        ({"status": "incomplete"}, "server_error"),
        (
            {"status": "failed", "error": {"code": "rate_limit_exceeded", "message": "Slow down"}},
            "rate_limit",
        ),
        ({"status": "completed", "output": [{"type": "function_call"}]}, "invalid_request"),
        (
            {
                "status": "completed",
                "output": [{"type": "message", "content": [{"type": "refusal", "refusal": "No"}]}],
            },
            "content_policy",
        ),
    ],
)
def test_a_response_that_is_not_a_whole_answer_fails(provider, ending, kind):
    half = {"type": "response.output_text.delta", "delta": "Half"}
    answer = send_events(half, {"type": f"response.{ending['status']}", "response": ending})

    with pytest.raises(AllModelsFailed, match=rf"\[{kind}\]"):
        chain_on(provider, "responses", answer).ask("Hi")


def test_a_response_that_used_its_whole_limit_was_cut_short_whatever_its_status(provider):
    with pytest.raises(AllModelsFailed, match="cut short"):
        chain_on(provider, "responses", say("Half", tokens=(10, 80)), max_tokens=80).ask("Hi")


def test_the_models_that_the_sdk_lists_for_responses_alone_are_asked_there():
    others = set(get_args(get_args(ResponsesModel)[-1])) - set(get_args(ChatModel))

    assert others and {apis_of(ModelEntry(model=f"openai/{name}"))[0] for name in others} == {"responses"}
    assert apis_of(ModelEntry(model="openai/gpt-6.2-sol"))[0] == "chat"
    assert apis_of(ModelEntry(model="openai/gpt-5-pro", api="chat"))[0] == "chat"


@pytest.mark.parametrize("entry", [{"model": "anthropic/m"}, {"model": "gemini/m"}, {"agent": "codex"}])
def test_an_api_that_an_entry_does_not_have_is_refused(entry):
    with pytest.raises(UsageError, match="api"):
        Models([{**entry, "api": "responses"}])


def test_a_connection_that_closed_between_two_blocking_calls_is_not_used(provider):
    transports = []

    async def noting(request, http):
        transports.append(http.transport)
        return await say("fine")(request, http)

    models = chain_on(provider, "chat", noting)
    models.ask("Hi")
    provider.call(transports[0].abort)

    assert models.ask("Hi").text == "fine"


@pytest.mark.parametrize("variable", [None, "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"])
def test_a_server_is_trusted_only_through_the_users_certificates(tmp_path, monkeypatch, variable):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    making = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*making.split(), *names], check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate, key)

    with Provider(tls) as server:
        if variable:
            monkeypatch.setenv(variable, str(certificate))
            assert chain_on(server, "chat").ask("Hi").text == "fine"
        else:
            with pytest.raises(AllModelsFailed, match=r"\[auth\].*certificate"):
                chain_on(server, "chat").ask("Hi")
