"""`params` may tune a request, but not change what is asked or the shape of the reply."""

import pytest

import headway
from headway.core.spec import ModelEntry
from tests.models.pipelines import run


@pytest.mark.parametrize(
    "params",
    [
        {"n": 2},
        {"n": "2"},
        {"candidate_count": 3},
        {"messages": [{"role": "user", "content": "Something else"}]},
        {"messages": None},
        {"model": "another"},
        {"modalities": ["text", "audio"]},
        {"echo": True},
        {"stream": "false"},
        {"incremental_output": False},
        {"tools": [{"type": "function", "function": {"name": "look_up"}}]},
        {"tools": [{"name": "look_up", "input_schema": {"type": "object"}}]},
    ],
)
def test_it_is_refused_before_any_request(provider, tmp_path, params):
    entry = provider.entry("openai/m", params=params)
    where = rf"models\[0\]\.params\.{next(iter(params))}: "

    with pytest.raises(headway.UsageError, match=where):
        headway.Models([entry])
    with pytest.raises(headway.UsageError, match=where):
        run(tmp_path, {"ask": {"prompt": "Hello"}}, models=[entry])
    assert provider.requests == []


def test_harmless_values_and_the_providers_own_tools_are_sent(provider):
    params = {
        "n": 1,
        "modalities": ["text"],
        "tools": [{"type": "web_search_20250305", "name": "web_search"}],
    }

    assert headway.Models([provider.entry("anthropic/m", params=params)]).ask("Hello").text == "fine"
    assert provider.requests[0].body.items() >= params.items()


def test_a_system_param_never_replaces_the_system_prompt(provider):
    models = headway.Models([provider.entry("anthropic/m", params={"system": "Be long."})])

    with pytest.raises(headway.AllModelsFailed, match="would replace the system prompt"):
        models.ask("Hello", system="Be brief.")
    models.ask("Hello")
    assert [request.body["system"] for request in provider.requests] == ["Be long."]


@pytest.mark.parametrize(
    ("entry", "key"),
    [(ModelEntry(model="openai/m", params={"n": 2}), "params.n"), (ModelEntry(model="m"), "provider/name")],
)
def test_an_entry_object_is_checked_like_a_mapping(entry, key):
    with pytest.raises(headway.UsageError, match=key):
        headway.Models([entry])
