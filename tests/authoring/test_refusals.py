"""A bad file is refused with its line and the cause."""

import hashlib

import pytest

from headway import PipelineError
from headway.authoring import load
from headway.authoring.command import command_program
from headway.core.errors import UsageError

M = "models: [openai/gpt-4o]"

# The keys of a second stage, one a line. The fault is on the last of them.
BAD_STAGES = [
    (["run: x", "budgt: 1m"], 'unknown key "budgt". Did you mean "budget"?'),
    (["run: x", "timeout: 1m"], 'Did you mean "budget"'),
    (["run: x", "schema: s.json"], 'belongs under "gate"'),
    (["run: x", "run: y"], 'duplicate key "run": it is also on line 5'),
    (["run: x", "prompt: y"], 'both "run" and "prompt"'),
    (["run: x", "approved_by:"], "has no value"),
    (["run: []"], "command is empty"),
    (['run: " "'], "it is empty"),
    (['run: "a\\0b"'], "NUL"),
    (['run: "\\ud800"'], "not valid Unicode"),
    (["run: ! grep x"], "YAML tag"),
    (["run: !!python/name:os.getcwd"], "YAML tag"),
    (["run: *.sh"], "names no anchor"),
    (["run: x", "budget: soon"], '"soon" is not a duration'),
    (["run: x", "budget: 0"], "more than 0"),
    (["run: x", "budget: {10kB: 1m}"], 'needs "else"'),
    (["run: x", "budget: {big: 1m, else: 2m}"], "is not a size"),
    (["run: x", "budget: {1kB: 1m, 1000: 2m, else: 2m}"], "two budgets"),
    (["run: x", "budget: 1s", "min_attempt: 2s"], "no attempt could start"),
    (["run: x", "reserve: 2h"], "reserves cannot fit"),
    (["run: x", "needs: [planer]"], 'needs "planer", which does not exist. Did you mean "planner"?'),
    (["run: x", "needs: [b]"], "wait for each other"),
    (["run: x", "optional: yes"], 'expected true or false, but got "yes"'),
    (["run: x", "retry: 3"], "such as {attempts: 3}"),
    (["run: x", "retry:", "  attempts: 2", "  factor: 0.5"], "retry.factor: expected a number, 1 or more"),
    (["run: x", "retry: {attempts: 1.5}"], "whole number"),
    (["run: x", "retry: {attempts: .inf}"], "whole number"),
    (["run: x", "retry:", "  on:", "  - fine", '  - "("'], "retry.on[1]"),
    (["run: x", "env: {HEADWAY_KEY: x}"], "Headway sets HEADWAY_KEY"),
    (["run: x", 'env: {A: "${B:-c}"}'], "must start a variable"),
    (["run: x", "env: {A: }"], "expected text"),
    (["run: x", "isolation: task"], 'nothing without "call"'),
    (["run: x", "concurrency: 2"], 'nothing without "for_each"'),
    (["run: x", "recovery_budget: 2"], 'nothing without "reset"'),
    (["run: x", "settle: 2"], 'nothing without "reconcile"'),
    (["run: x", "for_each: [1]", "quorum: 1"], "strategy: quorum"),
    (["run: x", "for_each: [1]", "strategy: quorum", "quorum: 2"], "cannot be reached"),
    (["run: x", "for_each: [1]", "strategy: best-effort"], 'Did you mean "best_effort"?'),
    (["run: x", "for_each: planer.questions"], 'Did you mean "planner"?'),
    (["run: x", 'for_each: "{{ planner.questions }}"'], "write stage.path"),
    (["run: x", "for_each: input.urls"], 'no input "urls"'),
    (["run: x", "for_each: [.nan]"], "is not JSON"),
    (["run: x", "reconcile: y"], 'requires "settle"'),
    (["run: x", "effect: true", "in_doubt: compensate"], 'requires "compensate"'),
    (["run: x", "compensate: y", "effect: false"], "makes this stage an effect"),
    (["run: x", "compensate: {run: y, call: 'a:b'}"], 'either "run" or "call"'),
    (["run: x", "effect: true", "gate: {repairs: 1}"], "never repaired"),
    (["run: x", "approved_by: humn"], 'Did you mean "human"?'),
    (["run: x", "on_reject: {redo: planner}"], 'nothing without "approved_by"'),
    (["run: x", "approved_by: human", "on_reject: {redo: planer}"], 'Did you mean "planner"?'),
    (["run: x", "gate: {schema: none.json}"], "none.json does not exist"),
    (["run: x", "gate: {schema: {type: objet}}"], "not a JSON Schema: at $.type"),
    (["run: x", "gate: {schema: {items: {$ref: other.json}}}"], "not inside this schema"),
    (["run: x", "gate: {schema: {}, json: false}"], "cannot be false"),
    (["prompt: x"], 'a prompt needs "models"'),
    ([M, "prompt: {{ planner }}"], "in quotes"),
    ([M, 'prompt: "{{ planer }}"'], 'Did you mean "planner"?'),
    ([M, 'prompt: "{{ input.topic }}"'], "not an input"),
    ([M, 'prompt: "{{ item }}"'], "not defined"),
    ([M, "needs: []", 'prompt: "{{ planner }}"'], "not defined"),
    ([M, "prompt: x", 'system: "{% if"'], "not valid Jinja"),
    ([M, "prompt_file: none.txt"], "does not exist"),
    (["run: x", "transcripts: false", "replay: true"], "needs transcripts"),
    (["run: x", "gateway: maybe"], "true, false or live"),
    (["run: x", "gateway: false", "models: [openai/gpt-4o]"], "need the gateway"),
    (["run: x", "models: [{agent: claude}]"], "only a prompt"),
    (["run: x", "spend: 1", "models: [ollama/tiny]"], "no known price"),
    (["prompt: x", "models: []"], "at least one entry"),
    (["prompt: x", "models: [opnai/gpt-4o]"], 'Did you mean "openai"?'),
    (["prompt: x", "models: [{model: openai/x, agent: claude}]"], "either"),
    (["prompt: x", "models: [{model: openai/x, args: [a]}]"], 'only an entry with "agent"'),
    (["prompt: x", "models: [{model: openai/x, price: {input: 1}}]"], '"output" is missing'),
    (["prompt: x", "spend: 1", "models:", "- openai/gpt-4o", "- ollama/tiny"], "no known price"),
    (["call: steps.write"], 'is not "module:function"'),
]


@pytest.mark.parametrize(("keys", "cause"), BAD_STAGES, ids=[keys[-1] for keys, _ in BAD_STAGES])
def test_a_bad_stage(refusal, keys, cause):
    lines = ["deadline: 1h", "stages:", "  planner: {run: x}", "  b:", *(f"    {key}" for key in keys)]
    message = refusal("\n".join(lines))
    assert message.startswith(f"p.yaml:{len(lines)}: ")
    assert cause in message


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("dedline: 1h", 'Did you mean "deadline"?'),
        ("budget: 1h", "key of a stage"),
        ("spend: 2", "{run: 2.00, day: 20}"),
        ("spend: {run: -1}", "0 or more"),
        ("overlap: queue", "allow or forbid or replace"),
        ("alerts: me@example.org", "apprise URL"),
        ("alerts: [${HOOK}]", "in quotes"),
        ("inputs: {topic: , Topic: }", "too alike"),
        ("inputs: {a b: }", "cannot be a name"),
        ('name: "a\\nb"', "printable"),
        ('schedule: {cron: "0 25 * * *"}', "bad hour"),
        ('schedule: {cron: "0 6 * *"}', "not a cron expression"),
        ('schedule: {cron: "0 6 30 2 *"}', "not a cron expression"),
        ('schedule: {cron: "0 6 * * *", timezone: asia/seol}', 'Did you mean "Asia/Seoul"?'),
        ('schedule: {cron: "0 6 * * *", timezone: Asia}', "not a time zone"),
        ("schedule: {timezone: UTC}", '"cron" is missing'),
        ("\tgrace: 1", "not tabs"),
        ('name: "open', "not valid YAML"),
        ("name: a\x00", "U+0000"),
    ],
)
def test_a_bad_setting(refusal, line, cause):
    message = refusal(f"deadline: 1h\nstages: {{a: {{run: x}}}}\n{line}\n")
    assert message.startswith("p.yaml:3: ")
    assert cause in message


@pytest.mark.parametrize(
    "name", ["input", "item", "human", "a/b", "..", "a.files", "-a", '""', "x" * 61, "A"]
)
def test_a_bad_stage_name(refusal, name):
    assert refusal(f"deadline: 1h\nstages:\n  a: {{run: x}}\n  {name}: {{run: x}}").startswith("p.yaml:4: ")


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("", "p.yaml:1: the file is empty"),
        ("# nothing\n", "p.yaml:1: the file is empty"),
        ("- a", "p.yaml:1: expected a mapping"),
        ("stages: {a: {run: x}}", 'p.yaml:1: "deadline" is missing'),
        ("deadline: 1h\nstages: {}", "p.yaml:2: a pipeline has 1 to 1,000 stages"),
        ("deadline: 1h\nstages:\n- run: x", "p.yaml:2: stages: expected a mapping"),
        ("deadline: 1h\nstages:\n  a: {budget: 1m}", 'p.yaml:3: stage "a": it has nothing to do'),
        ("name:\xa0a\nb: 2", "p.yaml:2: this is not valid YAML: mapping values are not allowed here. Line 1"),
        ("a: 1\n---\nb: 2", "p.yaml:2: a second document"),
        ("deadline: 1h\nname: 한글".encode("cp949"), "p.yaml:2: this is not UTF-8"),
    ],
)
def test_a_bad_file(refusal, text, start):
    assert refusal(text).startswith(start)


def test_a_key_pasted_in_place_of_its_variable_is_not_repeated(refusal):
    message = refusal("models: [{model: openai/x, api_key_env: sk-abc123}]")
    assert "name of the variable" in message
    assert "abc123" not in message


def test_a_missing_file_suggests_its_neighbour(write):
    write("pipeline.yaml", "")
    with pytest.raises(PipelineError, match=r'pipeline.yml does not exist. Did you mean "pipeline.yaml"'):
        load("pipeline.yml")
    with pytest.raises(PipelineError, match="is a folder"):
        load(".")


def test_a_real_looking_credential_in_env_is_refused_and_not_repeated():
    token = hashlib.sha256(b"a").hexdigest()
    command_program(["true"], deadline=9, env={"COMMIT": token, "API_KEY": "sk-test-123456"})
    with pytest.raises(UsageError, match=r"\$\{API_KEY\}") as raised:
        command_program(["true"], deadline=9, env={"API_KEY": token})
    assert token not in str(raised.value)
