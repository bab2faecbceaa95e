import pytest
from pydantic import BaseModel, ConfigDict

import headway
from headway import AllModelsFailed, Models
from headway.models.schemas import fits_claude_cli, for_anthropic, is_strict
from headway.runtime.json_in_text import extract_json
from tests.models.provider import say


class Plan(BaseModel):
    title: str
    steps: list[int]


class ClosedPlan(Plan):
    model_config = ConfigDict(extra="forbid")


GOOD = '{"title": "Tides", "steps": [1]}'


def test_each_api_is_asked_for_structured_output(provider):
    for sdk in ("openai", "anthropic"):
        answer = Models([provider.entry(f"{sdk}/m", say(f"Sure:\n```json\n{GOOD}\n```"))]).ask(
            "Plan", schema=Plan
        )
        assert answer.value == Plan(title="Tides", steps=[1])

    chat, messages = (request.body for request in provider.requests)
    assert chat["response_format"]["json_schema"]["schema"] == Plan.model_json_schema()
    assert set(messages["output_config"]["format"]["schema"]["properties"]) == {"title", "steps"}


def test_a_schema_that_an_api_cannot_take_is_put_in_words(provider):
    provider.on("m", say('{"a": 1}'))
    Models([provider.entry("anthropic/m")]).ask("Count", schema=dict[str, int])
    Models([provider.entry("openai/m", params={"response_format": None})]).ask("Count", schema=dict[str, int])

    for request in provider.requests:
        assert not request.body.keys() & {"output_config", "response_format"}
        assert '"additionalProperties"' in request.body["messages"][0]["content"]


def test_only_a_closed_schema_is_sent_as_strict():
    assert is_strict(ClosedPlan.model_json_schema())
    assert not is_strict(Plan.model_json_schema())
    assert not is_strict({**ClosedPlan.model_json_schema(), "required": ["title"]})


@pytest.mark.parametrize("schema", [Plan, Plan.model_json_schema()])
def test_a_reply_that_does_not_fit_is_repaired_once_with_the_complaint(provider, schema):
    models = Models([provider.entry("openai/m", say('{"title": "Tides"}'), say(GOOD), say("Sorry"))])

    assert models.ask("Plan", schema=schema).text == GOOD
    assert "steps" in provider.requests[1].body["messages"][0]["content"]
    with pytest.raises(AllModelsFailed, match="does not fit") as raised:
        models.ask("Plan", schema=schema)
    assert (headway.classify(raised.value).kind, len(provider.requests)) == ("gate", 4)


@pytest.mark.parametrize(
    ("reply", "found"),
    [
        ("```\n[1]\n```", "[1]"),
        ("```json [1]```", "[1]"),
        ("Here: ```JSON\r\n[1]\r\n```\r\nEnjoy.", "[1]"),
        ('```sh\nls\n```\n```json\n{"a": "```py"}\n```', '{"a": "```py"}'),
        ('{"code": "```[1]```"}', None),
        ("```json\n[1]\n```\nor\n```json\n[2]\n```", None),
        ("```json\n[1,\n```", None),
    ],
)
def test_json_is_taken_from_a_fence_only_when_there_is_no_doubt(reply, found):
    assert extract_json(reply) == (found or reply)


def test_nan_is_not_json_and_a_rejected_reply_of_unknown_cost_makes_the_total_unknown(provider):
    unpriced = provider.entry("openai/m", say("NaN"))
    priced = provider.entry("openai/spare", say("1"), price={"input": 1, "output": 1})

    answer = Models([unpriced, priced]).ask("How many?", schema={"type": "number"})

    assert (answer.value, answer.cost_usd) == (1, None)


def holding(field, **more):
    return {"type": "object", "properties": {"a": field}, **more}


NUMBER = {"type": "integer"}
TUPLE = holding({"type": "array", "prefixItems": [NUMBER]})


@pytest.mark.parametrize(
    "schema",
    [
        holding(NUMBER, **{"$schema": "https://json-schema.org/draft/2020-12/schema"}),
        {"type": "object", "additionalProperties": {**NUMBER, "x-unit": "kg"}},
        TUPLE,
        holding({"oneOf": [NUMBER], "discriminator": {"propertyName": "kind"}}),
        holding({"type": "string", "pattern": "(?P<year>[0-9]+)"}),
        holding(NUMBER, anyOf=[{"required": ["a"]}]),
    ],
)
def test_claude_is_not_given_a_schema_that_it_refuses(schema):
    assert fits_claude_cli(Plan.model_json_schema()) and not fits_claude_cli(schema)


@pytest.mark.parametrize(
    "schema",
    [
        holding({"$ref": "#"}),
        holding(
            {"$ref": "#/$defs/A"},
            **{"$defs": {"A": holding({"$ref": "#/$defs/B"}), "B": {"$ref": "#/$defs/A"}}},
        ),
        holding({"$ref": "#/definitions/A"}, definitions={"A": NUMBER}),
        holding({"$ref": "#/properties/b"}),
        TUPLE,
        holding({"type": "array", "items": [NUMBER]}),
        holding(True),
        {"type": "object", "properties": dict.fromkeys("abcdefghijklmnopqrstuvwxyz", NUMBER)},
    ],
)
def test_anthropic_is_not_given_a_schema_that_it_refuses(schema):
    assert for_anthropic(schema) is None


def test_a_rule_that_anthropic_cannot_enforce_is_described():
    schema = holding(
        {"$ref": "#/$defs/A"}, **{"$defs": {"A": {**NUMBER, "minimum": 1, "description": "Age."}}}
    )

    assert for_anthropic(schema) == {
        **schema,
        "additionalProperties": False,
        "$defs": {"A": {**NUMBER, "description": 'Age. {"minimum": 1}'}},
    }
