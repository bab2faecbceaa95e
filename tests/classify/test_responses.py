"""Constructed, model-labelled responses, in the shapes that each provider uses."""

import json
from pathlib import Path

import pytest

from headway.core.backoff import may_retry
from headway.core.classify import classify_exit, classify_response
from headway.core.spec import RetryPolicy

NOW = 1_800_000_000  # 2027-01-15 08:00 UTC


def said(message, **fields):
    return {"error": {"message": message, **fields}}


def google(quota_id):
    details = [{"violations": [{"quotaId": quota_id}]}, {"retryDelay": "12s"}]
    return [said("You exceeded your current quota.", code=429, status="RESOURCE_EXHAUSTED", details=details)]


def page(title):
    return f"<html><head><title>{title}</title></head><body>Timed out? Invalid API key? Ask us.</body></html>"


CASES = {
    "rate_limit": [
        (429, ""),
        (429, google("RequestsPerMinutePerProject")),
        (
            429,
            said("On tokens per min (TPM): Limit 900, Used 800, Requested 200. See billing for more quota."),
        ),
        (429, {"message": "Too many tokens, please wait."}),
        (429, {"message": "Tokens per minute limit exceeded", "code": "quota_exceeded"}),
        (429, said("Your quota will reset after 3s.")),
        (429, said("Slow down. Limit: 0.5 requests a second")),
        (403, {"message": "You have exceeded a secondary rate limit."}),
        (403, said("Slow", errors=[{"reason": "userRateLimitExceeded"}])),
        (403, said("Slow", errors=[{"reason": "uploadRateLimitExceeded"}])),
        (403, said("Over the concurrent request cap")),
        (400, {"__type": "com.amazon#ThrottlingException"}),
        (402, said("Wait for running requests.", metadata={"limit_source": "openrouter_in_flight_budget"})),
        (200, said("Provider returned error", code=429)),
        (500, said("litellm.RateLimitError: try later")),
        (429, said("You are calling too fast. Add a payment method for a higher limit.")),
        (429, said("Rate limit exceeded. Buy credits to raise it.")),
    ],
    "quota": [
        (429, said("Nothing left.", code="insufficient_quota")),
        (429, google("RequestsPerDayPerProject")),
        (429, said("Quota exceeded for metric: requests, limit: 0. Please retry in 4s.")),
        (429, said("Reached on tokens per day (TPD). Please try again in 9m.")),
        (429, said("This project has exceeded its spending cap.")),
        (429, said("The prepaid credits are depleted.")),
        (429, said("Over the rate limit. Retry after 50000 seconds.")),
        (400, said("This workspace has reached its usage limit", type="invalid_request_error")),
        (403, said("Key limit exceeded")),
        (402, ""),
        (429, said("No.", code="team_budget_exhausted")),
        (403, said("There are no credits on this key.")),
    ],
    "context_length": [
        (400, said("Too big.", code="context_length_exceeded")),
        (400, said("The input token count (9) exceeds what is allowed (8).")),
        (400, {"object": "error", "message": "The prompt is longer than the maximum model length of 8."}),
        (400, said("input length and `max_tokens` exceed context limit: 9 + 9 > 10")),
        (400, {"message": "Too many tokens in this batch."}),
        (429, said("On tokens per min (TPM): Limit 900, Used 0, Requested 901. Please try again in 1s.")),
        (500, {"error": "the input length exceeds the context length"}),
        (413, page("413 Request Entity Too Large")),
    ],
    "content_policy": [
        (400, said("Filtered.", innererror={"code": "ResponsibleAIPolicyViolation"})),
        (403, said("This model requires moderation", metadata={"flagged_input": "daily limit"})),
        (403, said("The prompt was flagged. No credits were spent, and there is no need to add credits.")),
        (400, said("Content Exists Risk", type="invalid_request_error")),
        (200, {"candidates": [{"finishReason": "SAFETY"}]}),
        (200, {"stop_reason": "refusal", "content": [{"text": "rate limit exceeded"}]}),
    ],
    "auth": [
        (401, said("Who?", type="invalid_request_error")),
        (400, said("No.", status="INVALID_ARGUMENT", details=[{"reason": "API_KEY_INVALID"}])),
        (400, said("User location is not supported.", status="FAILED_PRECONDITION")),
        (500, said("This team is not allowed to access that model")),
        (403, page("Just a moment...")),
    ],
    "not_found": [
        (404, "404 page not found"),
        (404, said("That model was not found, or this project does not have access to it.")),
        (400, said("Gone.", code="model_decommissioned")),
        (400, {"message": "Invalid model: large-9"}),
        (400, said("acme/x is not a valid model ID")),
    ],
    "invalid_request": [
        (400, said("Unrecognized argument: rate_limit_exceeded")),
        (400, said("'timeout' must be below 500, and the server is not asked to be overloaded")),
        (422, {"detail": [{"msg": "Field required", "input": "my prompt is too long"}]}),
        (409, {"message": "A post with this name already exists."}),
        (502, said("Provider returned error", metadata={"raw": json.dumps(said("Bad role", code=400))})),
        (501, ""),
        (500, said("The upstream answered with status code 422")),
        (500, said("audio input isn\N{RIGHT SINGLE QUOTATION MARK}t supported")),
    ],
    "overloaded": [
        (503, page("503 Service Temporarily Unavailable")),
        (429, said("The engine is currently overloaded.")),
        (200, said("Sorry.", code="region_overloaded")),
        (503, said("Full. Buy credits to jump the queue.")),
        (429, {"message": "Service tier capacity exceeded.", "type": "invalid_request_error"}),
        (None, said("This model is at capacity.", type="invalid_request_error")),
        (200, 'data: {"choices": []}\n\ndata: {"error": {"type": "overloaded_error"}}\n\ndata: [DONE]\n'),
    ],
    "server_error": [
        (500, b"\xff\xfe"),
        (502, page("example.com | 502: Bad gateway")),
        (503, "no healthy upstream"),
        (500, said("Could not load the credentials store. Please retry.")),
        (200, said("Something broke. Try again shortly.")),
        (200, said("Oops", type="api_error")),
        (500, {"error": "the runner crashed on order 404"}),
    ],
    "timeout": [(504, page("Gateway")), (408, ""), (500, said("Upstream request timed out"))],
    "unknown": [
        (200, said("Order 14041 has 429 lines")),
        (None, None),
        (500, said("error loading model: x")),
    ],
}


@pytest.mark.parametrize(
    ("kind", "status", "body"), [(k, *case) for k, cases in CASES.items() for case in cases]
)
def test_kind(kind, status, body):
    sent = body if isinstance(body, str | bytes) else json.dumps(body).encode()
    assert classify_response(status, {}, body).kind == classify_response(status, {}, sent).kind == kind


@pytest.mark.parametrize(
    ("headers", "body", "wait"),
    [
        ({"Retry-After": "2.5"}, "try again in 9s", 2.5),
        ({"retry-after": "1", "retry-after-ms": "250"}, "", 0.25),
        ({"retry-after": "Fri, 15 Jan 2027 08:01:00 GMT"}, "", 60),
        ({"retry-after": "Fri, 15 Jan 2027 09:00:30 GMT", "date": "Fri, 15 Jan 2027 09:00:00 GMT"}, "", 30),
        ({"retry-after": "Fri, 15 Jan 2027 07:00:00 GMT"}, "", 0),
        *[({"retry-after": junk}, "", None) for junk in ("-5", "nan", "inf", "soon", "", "9" * 500)],
        ({"x-ratelimit-reset": str(NOW + 40)}, "", 40),
        ({"x-ratelimit-reset": str((NOW + 40) * 1000)}, "", 40),
        ({"anthropic-ratelimit-tokens-reset": "2027-01-15T08:00:20Z"}, "", 20),
        (
            {
                "x-ratelimit-remaining-requests": "7",
                "x-ratelimit-reset-requests": "6m0s",
                "x-ratelimit-remaining-tokens": "0",
                "x-ratelimit-reset-tokens": "1.5s",
            },
            "",
            1.5,
        ),
        ({}, "Please try again in 1m2.5s.", 62.5),
        ({}, "Try again in 2 days, 1 hour and 5 minutes", 176_700),
        ({}, "try again in 20ms", 0.02),
        ({}, "try again in 5 months", None),
        ({}, google("PerMinute"), 12),
        ({}, said("Spent", resets_at=NOW + 500), 500),
        ({}, "You will regain access on 2027-01-16 at 00:00 UTC.", 16 * 3600),
        ({}, "The allowance is replenished in 02:03:04.", 7384),
        ({}, "Try again in 1.00:00:30", 86_430),
        ({}, "Wait 45 seconds.", 45),
        ({}, "It resets at 2027-01-15 17:30:00 +09:00", 1800),
        ({}, "It resets at 2027-01-15 17:30:00", None),
        ({}, "resets 6:30pm (Asia/Seoul)", 1.5 * 3600),
        ({}, "resets 3pm (Asia/Seoul)", 22 * 3600),
        ({}, "resets 12am (America/Argentina/Buenos_Aires)", 19 * 3600),
        ({}, "Resets at 09:15 UTC.", 4500),
        ({}, "resets Jan 17 at 8am (UTC)", 48 * 3600),
        ({}, "resets 4:55pm (Asia/Seoul)", None),  # Five minutes ago.
        *[({}, f"resets {when}", None) for when in ("3pm", "3pm (Mars/Base)", "99:99 UTC", "3pm UTC+9")],
    ],
)
def test_stated_waits(headers, body, wait):
    assert classify_response(429, headers, body, now=NOW).retry_after == wait


def test_a_time_of_day_allows_for_a_change_of_clocks():
    noon_before_summer_time = 1_806_148_800  # 2027-03-27 12:00 in London
    failure = classify_response(429, {}, "resets 10am (Europe/London)", now=noon_before_summer_time)
    assert failure.retry_after == 21 * 3600


def test_the_server_may_say_whether_to_retry():
    assert classify_response(500, {"x-should-retry": "false"}, "").failure_class == "permanent"
    assert classify_response(400, {"x-should-retry": "true"}, "").failure_class == "transient"


def test_reported_failures():
    path = Path(__file__).parents[3] / "shared/data/errors.jsonl"
    if not path.exists():
        pytest.skip("the collection of reported failures is not here")
    for case in map(json.loads, path.read_text().splitlines()):
        if case["via"] == "http":
            failure = classify_response(case["status"], case["headers"], case["body"])
        else:
            failure = classify_exit(case["exit_code"], case["stdout"], case["stderr"])
        # An unknown error gets one more try; what is labelled is whether retrying goes on.
        goes_on = may_retry(RetryPolicy(), failure, 2, failure)
        found = (failure.kind, goes_on, failure.retry_after)
        assert found == (case["kind"], case["retry"], case["retry_after"]), case["id"]
