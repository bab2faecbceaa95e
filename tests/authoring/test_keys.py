"""Every key reaches the spec, and YAML and Python agree on it."""

import json
import re
from pathlib import Path

import jsonschema
import msgspec
import pytest

from headway import Pipeline
from headway.api import keywords
from headway.authoring import json_schema, load, options
from headway.authoring.command import command_program
from headway.authoring.schedules import SCHEDULE_KEYS
from headway.core import spec as s
from headway.models.chain_options import ENTRY_KEYS

MODEL = {
    "model": "openai/gpt-4o",
    "base_url": "${GATEWAY}/v1",
    "api_key_env": "KEY",
    "api": "responses",
    "timeout": "30s",
    "max_tokens": 100,
    "context_tokens": 8000,
    "rate": "50/min",
    "price": {"input": 1, "output": 2},
    "params": {"temperature": 0},
}
SETTINGS = {
    "name": "everything",
    "deadline": "1h",
    "inputs": {"topic": None, "words": 800},
    "grace": 2,
    "retry": {"attempts": 3, "base": "2s", "cap": "9s", "factor": 3, "jitter": False, "on": "busy"},
    "retry_quota": 4,
    "models": [MODEL, {"agent": "claude", "args": ["--max-turns", 3]}],
    "spend": {"run": 2, "day": 20},
    "alerts": ["${HOOK}"],
    "schedule": {"cron": "0 6 * * *", "timezone": "Asia/Seoul", "start_within": "10m"},
    "gateway": True,
    "transcripts": False,
    "replay": False,
    "hedge": True,
    "overlap": "replace",
    "shell": "bash",
    "isolation": "process",
}
STAGES = {
    "plan": {
        "prompt": "About {{ input.topic }}",
        "system": "Be brief.",
        "budget": {"1MB": "15m", "10kB": "5m", "else": "20m"},
        "attempt_timeout": "1m",
        "idle_timeout": "30s",
        "min_attempt": "5s",
        "reserve": "2m",
        "spend": 0.5,
        "retry": {"attempts": 2, "never": ["fatal"]},
        "gate": {"schema": {"type": "object"}, "min_chars": 2, "contains": "q", "run": "true", "repairs": 2},
    },
    "look": {
        "run": ["look", "up"],
        "for_each": "plan.questions",
        "strategy": "quorum",
        "quorum": 2,
        "concurrency": 3,
        "rate": "2/s",
        "optional": True,
        "env": {"TOKEN": "${TOKEN}"},
        "cwd": "work",
        "reset": "git stash",
        "gateway": "live",
        "transcripts": True,
        "replay": True,
        "hedge": "8s",
    },
    "review": {"prompt_file": None, "models": ["anthropic/claude-sonnet-4-5"]},
    "post": {
        "call": "json:loads",
        "isolation": "process",
        "needs": [],
        "effect": True,
        "idempotent": True,
        "reconcile": {"run": "posted"},
        "settle": "30s",
        "compensate": ["unpost", "now"],
        "in_doubt": "compensate",
        "recovery_budget": "2m",
        "approved_by": "review",
        "on_reject": {"redo": "plan", "times": 2},
    },
    "tidy": {"run": "rm -f x", "always": True, "shell": "sh"},
}


def shell(text):
    return s.Command(("bash", "--norc", "-e", "-o", "pipefail", "-c", text))


@pytest.fixture
def document(write):
    prompt = write("review.txt", "Judge {{ plan }}\n")
    stages = {**STAGES, "review": {**STAGES["review"], "prompt_file": str(prompt)}}
    stages["post"] = {**STAGES["post"], "call": "platform:system"}
    return {**SETTINGS, "stages": stages}


def test_the_example_uses_every_key():
    assert set(SETTINGS) == set(options.PIPELINE_KEYS)
    control_flow = {"stages", "uses", "with", "output", "when", "until", "rounds"}
    tested_elsewhere = {*control_flow, "wait_for", "wait_limit", "attach"}
    assert {key for stage in STAGES.values() for key in stage} == set(options.STAGE_KEYS) - tested_elsewhere


def test_every_key_reaches_the_spec(document, spec_of, tmp_path):
    retry = s.RetryPolicy(3, 2, 9, 3, False, on=("busy",))
    chain = (
        s.ModelEntry(**{**MODEL, "timeout": 30, "rate": s.Rate(50, 60), "price": s.Price(1, 2)}),
        s.ModelEntry(agent="claude", args=("--max-turns", "3")),
    )
    plan = s.StageSpec(
        "plan",
        s.Prompt("About {{ input.topic }}", "Be brief."),
        budget=(s.BudgetTier(300, 10_000), s.BudgetTier(900, 10**6), s.BudgetTier(1200)),
        attempt_timeout=60,
        idle_timeout=30,
        min_attempt=5,
        reserve=120,
        spend=0.5,
        retry=msgspec.structs.replace(retry, attempts=2, never=("fatal",)),
        gate=s.Gate(True, {"type": "object"}, 2, ("q",), shell("true"), 2),
        models=chain,
    )
    look = s.StageSpec(
        "look",
        s.Command(("look", "up")),
        ("plan",),
        optional=True,
        retry=retry,
        env={"TOKEN": "${TOKEN}"},
        cwd="work",
        reset=shell("git stash"),
        fan_out=s.FanOut("plan", ("questions",), (), "quorum", 2, 3, s.Rate(2, 1)),
    )
    review = s.StageSpec(
        "review",
        s.Prompt("Judge {{ plan }}\n"),
        ("look",),
        retry=retry,
        gate=s.Gate(repairs=1),
        models=(s.ModelEntry("anthropic/claude-sonnet-4-5"),),
    )
    effect = s.Effect(
        True, shell("posted"), 30, s.Command(("unpost", "now")), True, "review", s.Redo("plan", 2)
    )
    post = s.StageSpec(
        "post", s.Call("platform:system"), ("review",), retry=retry, recovery_budget=120, effect=effect
    )
    tidy = s.StageSpec("tidy", s.Command(("sh", "-c", "rm -f x")), ("post",), always=True, retry=retry)
    assert spec_of(json.dumps(document)) == s.PipelineSpec(
        "everything",
        3600,
        tuple(
            msgspec.structs.replace(
                stage,
                gateway="live" if stage is look else True,
                transcripts=stage is look,
                replay=stage is look,
                hedge=8 if stage is look else True,
            )
            for stage in (plan, look, review, post, tidy)
        ),
        str(tmp_path),
        {"topic": s.InputSpec(), "words": s.InputSpec(False, 800)},
        grace=2,
        retry_quota=4,
        spend_run=2,
        spend_day=20,
        models=chain[:1],
        alerts=("${HOOK}",),
        schedule=s.Schedule("0 6 * * *", "Asia/Seoul", 600),
        overlap="replace",
    )


def test_python_gives_the_same_spec_and_the_store_can_read_it(document, spec_of):
    settings = dict(SETTINGS)
    pipeline = Pipeline(settings.pop("name"), **settings)
    for name, stage in document["stages"].items():
        pipeline.add(name, **stage)
    from_file = spec_of(json.dumps(document))
    assert pipeline.program.spec == msgspec.structs.replace(from_file, folder=str(Path(__file__).parent))
    assert msgspec.json.decode(pipeline.program.definition, type=s.PipelineSpec) == pipeline.program.spec


def test_the_json_schema_accepts_the_example_and_no_unknown_key(document):
    validator = jsonschema.Draft202012Validator(json_schema())
    validator.check_schema(json_schema())
    validator.validate(document)
    assert not validator.is_valid({**document, "stages": {"a": {"run": "x", "budgt": 1}}})
    assert not validator.is_valid({"stages": {"a": {"run": "x"}}})


def test_typed_keywords_match_the_table():
    assert {key.rstrip("_") for key in keywords.AnyStageOptions.__annotations__} == set(options.STAGE_KEYS)
    assert {"name", "deadline", *keywords.PipelineOptions.__annotations__} == set(options.PIPELINE_KEYS)


def test_the_reference_lists_every_key():
    page = (Path(__file__).parents[2] / "docs/pipelines.md").read_text()
    listed = set(re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|[^|]+\|", page, re.M))))
    tables = (options.PIPELINE_KEYS, options.STAGE_KEYS, options.RETRY_KEYS, options.GATE_KEYS)
    assert {key for table in (*tables, ENTRY_KEYS, SCHEDULE_KEYS) for key in table} <= listed


def test_defaults(spec_of):
    spec = spec_of("""
        deadline: 60
        schedule: "@daily"
        models: openai/gpt-4o
        stages:
          a: {run: x}
          b: {run: x, idempotent: false}
          c: {run: x, needs: []}
          d: {prompt: x, compensate: undo, needs: a}
    """)
    assert (spec.name, spec.overlap, spec.schedule) == ("p", "forbid", s.Schedule("0 0 * * *"))
    assert [stage.needs for stage in spec.stages] == [(), ("a",), (), ("a",)]
    assert [stage.effect is not None for stage in spec.stages] == [False, False, False, True]
    assert spec.stages[3].gate.repairs == 0


@pytest.mark.parametrize("key", ["idempotent: true", "compensate: x", "approved_by: human", "effect: true"])
def test_keys_that_imply_an_effect(spec_of, key):
    assert spec_of(f"deadline: 1h\nstages: {{a: {{run: x, {key}}}}}").stages[0].effect is not None


def test_one_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spec = command_program(
        ["echo", "", "$X"], deadline="1m", attempts=30, grace=1, idle_timeout=5, budget=None
    ).spec
    (stage,) = spec.stages
    assert (stage.action.argv, stage.retry.attempts, stage.idle_timeout) == (("echo", "", "$X"), 30, 5)
    assert (spec.grace, spec.retry_quota, spec.folder) == (1, 39, str(tmp_path))


def test_schema_and_prompt_files_are_read_from_the_pipelines_folder(write, tmp_path):
    write("한글 폴더/틀.json", b'\xef\xbb\xbf{"$defs": {"a": {}}, "$ref": "#/$defs/a"}')
    write("한글 폴더/질문.txt", "\ufeff{{ input.주제 }}\r\n".encode())
    write(
        "한글 폴더/블로그.yaml",
        """
        deadline: 1h
        inputs: {주제: }
        models: [openai/gpt-4o]
        stages:
          기획: {prompt_file: 질문.txt, gate: {schema: 틀.json}}
        """,
    )
    program = load("한글 폴더/블로그.yaml")
    (stage,) = program.spec.stages
    assert (program.spec.name, stage.name, stage.action.template) == ("블로그", "기획", "{{ input.주제 }}\n")
    assert stage.gate.schema["$ref"] == "#/$defs/a"
    assert program.source == str(tmp_path / "한글 폴더/블로그.yaml")
