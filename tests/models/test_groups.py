"""What the prompts of groups and rounds are sent, and what they cost."""

import asyncio

from headway.engines import open_engine
from tests.models.pipelines import run, write
from tests.models.provider import say

ECHO = say(lambda request: request.body["messages"][-1]["content"], tokens=(0, 1))
DOLLAR_A_REPLY = {"price": {"input": 0, "output": 1_000_000}, "max_tokens": 1}


def prompts(provider):
    return [request.body["messages"][-1]["content"] for request in provider.asked("echo")]


def test_after_an_edit_of_the_last_prompt_a_retry_pays_only_for_it_in_every_row(provider, tmp_path):
    def rows(last):
        inner = {"a": {"prompt": "a{{ item }}"}, "b": {"prompt": "b{{ a }}"}, "c": {"prompt": last}}
        return {"rows": {"for_each": [1, 2, 3], "concurrency": 1, "stages": inner}}

    models = [provider.entry("openai/echo", ECHO, **DOLLAR_A_REPLY)]
    first = run(tmp_path, rows("c{{ b }}"), models=models)
    write(tmp_path, rows("new {{ b }}"), models=models)
    second = asyncio.run(open_engine().retry(first.run_id, from_stage="rows/c"))

    assert prompts(provider)[9:] == ["new ba1", "new ba2", "new ba3"]
    assert [result["output"] for result in second.output["results"]] == prompts(provider)[9:]
    assert (first.cost_usd, second.cost_usd) == (9, 12)


def test_a_groups_cap_covers_all_its_rounds_and_nothing_after_it(provider, tmp_path):
    inner = {"draft": {"prompt": "{{ previous.draft if previous }}x"}}
    stages = {
        "edit": {"until": "draft == 'xxxx'", "rounds": 9, "spend": 2.5, "optional": True, "stages": inner},
        "after": {"prompt": "after"},
    }
    record = run(tmp_path, stages, models=[provider.entry("openai/echo", ECHO, **DOLLAR_A_REPLY)])

    assert (record.status, prompts(provider)) == ("SUCCEEDED", ["x", "xx", "after"])
    assert record.stages["edit"].failure_kind == "spend"
    assert "group's spend cap of $2.50" in record.stage("edit/3/draft").error


def test_a_used_pipelines_cap_is_its_own_in_each_row(provider, tmp_path):
    models = [provider.entry("openai/echo", ECHO, **DOLLAR_A_REPLY)]
    inner = {"a": {"prompt": "{{ input.word }}"}, "b": {"prompt": "too dear", "optional": True}}
    write(tmp_path, inner, models=models, inputs={"word": None}, spend={"run": 1.5}).rename(
        tmp_path / "u.yaml"
    )
    used = {"u": {"uses": "u.yaml", "with": {"word": "item"}}}
    record = run(tmp_path, {"rows": {"for_each": ["p", "q"], "concurrency": 1, "stages": used}})

    assert (record.status, prompts(provider)) == ("SUCCEEDED", ["p", "q"])
