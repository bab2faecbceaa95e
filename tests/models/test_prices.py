"""A call is priced as genai-prices or its provider does, and its worst case is never less."""

import random
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data import providers

from headway.core.spec import Price
from headway.models.prices import Tariff, Tokens, cost_of, listed_tariff
from headway.models.spend import SpendRefused
from headway.models.usage_fields import tokens_in
from headway.models.worst_cases import worst_case
from headway.store import open_store

OPUS, SONNET, GPT = "claude-opus-5-6", "claude-sonnet-5-6", "gpt-6.2-sol"
USED = {"input_tokens": 10_000, "output_tokens": 1000}


@pytest.fixture(autouse=True)
def today(clock):
    clock.now = datetime(2027, 1, 4, tzinfo=UTC).timestamp()


def tariff(model, store=None):
    return listed_tariff(model, "anthropic" if "claude" in model else "openai", None, store)


@pytest.mark.parametrize("provider", ["openai", "anthropic", "google", "deepseek", "openrouter"])
def test_every_listed_model_and_tier_costs_what_genai_prices_says(provider, clock):
    chance, compared = random.Random(provider), 0
    for model in next(each for each in providers if each.id == provider).models[:130]:
        clock.now += 3600
        listed = listed_tariff(model.id, provider, None)
        for tier in listed.listing.tiers if listed else ():
            read, written, hour, plain, output = (chance.randrange(150_000) for _ in range(5))
            sent = read + written + hour + plain
            usage = Usage(
                input_tokens=sent,
                output_tokens=output,
                cache_read_tokens=read,
                cache_write_tokens=written + hour,
                cache_write_1h_tokens=hour,
            )
            expected = calc_price(
                usage,
                model.id,
                provider_id=provider,
                genai_request_timestamp=datetime.fromtimestamp(clock.now, UTC),
                price_context={"service_tier": tier, "speed": tier},
            )
            tokens = Tokens(sent, output, read, written + hour, cache_write_1h=hour, tier=tier)
            assert listed.cost(tokens) == pytest.approx(float(expected.total_price)), (model.id, tier)
            compared += 1
    assert compared > 3


HOUR = {"cache_creation_input_tokens": 10_000, "cache_creation": {"ephemeral_1h_input_tokens": 10_000}}
MESSAGE = {"type": "message", **USED}


@pytest.mark.parametrize(
    ("model", "asked", "usage", "cost"),
    [
        (GPT, {}, USED, 0.03),
        (GPT, {}, {**USED, "service_tier": "priority"}, 0.06),
        (GPT, {"service_tier": "fast"}, USED, 0.06),
        (GPT, {"service_tier": "fast"}, {**USED, "service_tier": "default"}, 0.03),
        (GPT, {}, {**USED, "service_tier": "ultrafast"}, 0.09),
        ("gpt-5.5", {}, {**USED, "service_tier": "flex"}, 0.04),
        (OPUS, {}, {**USED, "service_tier": "standard", "speed": "fast"}, 0.12),
        (OPUS, {"speed": "fast"}, {**USED, "service_tier": "standard"}, 0.12),
        (SONNET, {}, {**USED, **HOUR}, 0.07),
        (SONNET, {}, {**USED, "iterations": [MESSAGE]}, 0.03),
        (SONNET, {}, {**USED, "iterations": [{**USED, "type": "compaction"}, MESSAGE]}, 0.06),
        (
            SONNET,
            {},
            {**USED, "iterations": [MESSAGE, {**USED, "type": "advisor_message", "model": OPUS}]},
            0.09,
        ),
        (
            SONNET,
            {},
            {**USED, "iterations": [MESSAGE, {**USED, "type": "advisor_message", "model": "x"}]},
            None,
        ),
        ("gpt-audio", {}, {**USED, "completion_tokens_details": {"audio_tokens": 1000}}, 0.089),
        (GPT, {}, {**USED, "cost": 0.41}, 0.41),
        (GPT, {}, {**USED, "cost": 0}, 0.03),
        (
            GPT,
            {},
            {**USED, "cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}},
            0.21,
        ),
    ],
)
def test_a_reply_is_priced_by_all_that_it_reports(model, asked, usage, cost):
    assert cost_of(tokens_in(usage), tariff(model).for_request(asked)) == pytest.approx(cost)


def test_a_stated_cost_needs_no_listing_and_never_lowers_an_own_price():
    tokens = tokens_in({**USED, "cost": 0.41})
    cheap, dear = Tariff(Price(input=0, output=1)), Tariff(Price(input=0, output=1000))

    assert [cost_of(tokens, each) for each in (None, cheap, dear)] == [0.41, 0.41, 1.0]


CACHED = {"role": "user", "content": [{"type": "text", "text": "", "cache_control": {"ttl": "1h"}}]}


@pytest.mark.parametrize(
    ("model", "fields", "usage"),
    [
        (GPT, {}, {"input_tokens": 10_000, "cache_write_tokens": 10_000}),
        (GPT, {"service_tier": "ultrafast"}, {"input_tokens": 10_000, "cache_write_tokens": 10_000}),
        (OPUS, {"speed": "fast", "messages": [CACHED]}, HOUR),
        ("gpt-audio", {"messages": [{"content": [{"input_audio": {}}]}]}, {**USED, "audio_tokens": 10_000}),
    ],
)
def test_the_worst_case_is_the_dearest_way_to_be_billed(model, fields, usage):
    body = {"model": model, "max_tokens": 1000, **fields}
    billed = cost_of(tokens_in({"output_tokens": 1000, **usage}), tariff(model).for_request(body))

    assert worst_case(body, tariff(model), prompt_tokens=10_000) == pytest.approx(billed)


COMPACT = {"type": "compact_20260112"}


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"service_tier": "warp"}, "warp tier"),
        ({"tools": [{"type": "advisor_20260301", "model": OPUS}]}, "advisor"),
        ({"tools": [{"type": "next_years_tool"}]}, "next_years_tool"),
        ({"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}, "shell"),
        ({"context_management": {"edits": [{**COMPACT, "trigger": {"value": 50_000}}]}}, "compaction"),
        ({"context_management": [{"type": "compaction"}]}, "compaction"),
        ({"fallbacks": "default"}, "fallbacks"),
        ({"models": ["openai/o1-pro"]}, "models"),
        ({"plugins": [{"id": "web"}]}, "web plugin"),
        ({"model": "openai/gpt-4o:online"}, ":online"),
        ({"prompt": {"id": "pmpt_1"}}, "stored prompt"),
        ({"modalities": ["image", "text"]}, "image output"),
    ],
)
def test_what_is_not_known_to_be_bounded_is_refused(fields, named):
    with pytest.raises(SpendRefused, match=named):
        worst_case({"max_tokens": 10, **fields}, tariff(GPT), prompt_tokens=60_000)


def test_what_the_caller_runs_or_the_prompt_cannot_reach_is_not_refused():
    kinds = ("function", "custom", "bash_20250124", "computer_use_preview", "shell")
    tools = [
        {"name": "mine"},
        {"type": "tool_search", "execution": "client"},
        *({"type": kind} for kind in kinds),
    ]
    body = {"max_tokens": 10, "tools": tools, "context_management": {"edits": [COMPACT]}}

    assert worst_case(body, tariff(SONNET), prompt_tokens=60_000) == pytest.approx(0.1501)


def test_a_stored_price_gives_way_on_the_day_that_the_list_changes_it(clock):
    costs = []
    for day in (datetime(2027, 2, 28, 23, 59, tzinfo=UTC), datetime(2027, 3, 1, tzinfo=UTC)):
        clock.now = day.timestamp()
        costs.append(tariff(GPT, open_store()).cost(Tokens(0, 1000, tier="ultrafast")))

    assert costs == pytest.approx([0.03, 0.06])


def test_only_the_first_process_to_use_a_model_loads_the_list():
    script = f"""
import sys
from headway.models.prices import Tokens, listed_tariff
from headway.store import open_store
tariff = listed_tariff({SONNET!r}, "anthropic", None, open_store())
print(tariff.cost(Tokens(0, 10**6)), "genai_prices" in sys.modules)
"""
    printed = [subprocess.check_output([sys.executable, "-c", script], text=True).split() for _ in range(2)]

    assert printed == [["10.0", "True"], ["10.0", "False"]]
