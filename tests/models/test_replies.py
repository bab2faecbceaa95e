"""What is made of a reply, and said of one that fails."""

import openai
import pytest

import headway
from tests.models.pipelines import run
from tests.models.provider import refuse, respond, say


@pytest.mark.parametrize("reply", ["<think>[2]</think>\n[1]", "hm</think>```json\n[1]\n```"])
def test_reasoning_before_json_is_passed_over(provider, reply):
    assert headway.Models([provider.entry("openai/a", say(reply))]).ask("Hi", schema=list[int]).value == [1]


def test_json_has_fields_without_a_gate_and_prints_as_it_was_written(provider, tmp_path):
    written = '{"title":"Tides","items":[1]}'
    echo = say(lambda request: request.body["messages"][0]["content"])
    stages = {"a": {"prompt": written}, "b": {"prompt": "{{ a.title }} {{ a.items }} {{ a }}"}}

    assert run(tmp_path, stages, models=[provider.entry("openai/a", echo)]).output == f"Tides [1] {written}"


@pytest.mark.parametrize("field", ["title", "other"])
def test_a_field_of_plain_text_names_the_fix(provider, tmp_path, field):
    stages = {"a": {"prompt": "Hi"}, "b": {"prompt": "{{ a." + field + " }}"}}

    assert (
        "gate: {json: true}" in run(tmp_path, stages, models=[provider.entry("openai/a")]).stages["b"].error
    )


def test_a_governed_client_raises_on_a_web_page(provider):
    provider.on("m", respond(b"<html>Login</html>", "text/html"))
    client = headway.govern(openai.OpenAI(base_url=provider.url, api_key="test"), attempts=1)

    with pytest.raises(headway.HeadwayError):
        client.chat.completions.create(model="m", messages=[])


def test_one_model_at_two_addresses_is_told_apart(provider):
    provider.on("a", refuse(401, "Invalid API key"))
    chain = [{"model": "openai/a", "base_url": f"{provider.url}/{place}"} for place in ("east", "west")]

    with pytest.raises(headway.AllModelsFailed, match=r"(?s)/east \[auth.*/west \[auth.*key\. No key"):
        headway.Models(chain).ask("Hi")
