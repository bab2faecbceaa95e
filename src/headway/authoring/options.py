"""This module defines the value and meaning of every pipeline and stage key, for YAML and Python alike."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, get_origin

from headway.authoring.credentials import check_no_credentials
from headway.authoring.pipeline_source import PipelineSource
from headway.authoring.schedules import SCHEDULE
from headway.authoring.shell import SHELL, ShellText
from headway.core.errors import UsageError
from headway.core.quantities import parse_size
from headway.core.spec import HUMAN, INPUT, ITEM, MAX_ITEMS, MAX_ROUNDS, BudgetTier, Call, Command
from headway.models.chain_options import CHAIN, HEDGE
from headway.runtime import option_kinds
from headway.runtime.environment import check_references
from headway.runtime.json_data import Unquoted, as_json, as_written, describe
from headway.runtime.option_errors import OptionError
from headway.runtime.option_kinds import (
    ANY_TEXT,
    DURATION,
    FLAG,
    PATTERN,
    POSITIVE_DURATION,
    TEXT,
    TEXT_WITH_VARIABLES,
    Keys,
    Kind,
    either,
    list_of,
    number,
    one_of,
    table,
)

_MAX_PIPELINE_NAME_CHARS = 200
_ATTEMPT_VARIABLE = (
    "HEADWAY_(IN|OUT|INPUT|DEADLINE|TIMEOUT|RUN_ID|STAGE|ATTEMPT|KEY|FEEDBACK|USAGE|ITEM|INDEX)"
)


def check_stage_name(name: str) -> None:
    option_kinds.check_name(name)
    if name in (INPUT, ITEM, HUMAN):
        raise UsageError(f'"{name}" has a meaning of its own, so no stage can be named so. Rename the stage.')


def _check_pipeline_name(name: str) -> None:
    if len(name) > _MAX_PIPELINE_NAME_CHARS or re.search(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", name):
        raise UsageError(f"write one line of up to {_MAX_PIPELINE_NAME_CHARS} printable characters.")


def _check_variable(name: str) -> None:
    if not name or "=" in name:
        raise UsageError(f"{describe(name)} cannot name an environment variable.")
    if re.fullmatch(_ATTEMPT_VARIABLE, name):
        raise UsageError(f"Headway sets {name} for each attempt. Use another name.")


def _check_alert(url: str) -> None:
    if "://" not in url and "${" not in url:
        raise UsageError("write an apprise URL, such as json://localhost/hook, or ${NAME}.")


def _argv(argv: tuple[str, ...]) -> Command:
    if not argv or not argv[0]:
        raise UsageError("the command is empty. Its first word is the program to run.")
    return Command(argv)


def _named_call(target: str) -> Call:
    module, _, function = target.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), *function.split("."))):
        raise UsageError(
            f'{describe(target)} is not "module:function". For write() in steps.py: steps:write.'
        )
    return Call(target)


def _tiers(written: dict[str, float]) -> tuple[BudgetTier, ...]:
    if "else" not in written:
        raise UsageError('a budget by size needs "else", for larger inputs: {10kB: 5m, else: 20m}.')
    by_size: dict[int, float] = {}
    for size, seconds in written.items():
        if size != "else" and by_size.setdefault(parse_size(size), seconds) != seconds:
            raise OptionError(f"{size} has two budgets. Take one out.", at=size)
    return (*(BudgetTier(by_size[size], size) for size in sorted(by_size)), BudgetTier(written["else"]))


def _items(items: Any) -> tuple[Any, ...]:
    if items[MAX_ITEMS:]:
        raise UsageError(f"a fan-out takes up to {MAX_ITEMS:,} items. Split the list.")
    as_json(given := as_written(items))
    return tuple(given)


def _only_action(options: dict[str, Any]) -> Any:
    if len(options) != 1:
        raise UsageError('write either "run" or "call".')
    return next(iter(options.values()))


def _or_object(kind: Kind, accepts: Callable[[object], bool] = callable) -> Kind:
    """Extend `kind` to accept a Python object, such as a function, where a file would give its name."""
    return Kind(lambda value: value if accepts(value) else kind.read(value), kind.schema)


def _gateway_mode(value: object) -> Any:
    try:
        return "live" if value == "live" else FLAG.read(value)
    except UsageError:
        raise option_kinds.expected("true, false or live", value) from None


def _expression(value: object) -> str:
    """A value that is not text, such as a number or a list, stands for itself."""
    is_text = isinstance(value, str | Unquoted)
    return TEXT.read(value) if is_text else repr(as_json(as_written(value)))


def _argument(value: object) -> str:
    """A number, a date or a code, such as 1.10 or 1-2, stands for itself, and is never worked out."""
    if not isinstance(value, str):
        return repr(as_json(as_written(value)))
    if re.fullmatch(r"[-+]?\d\w*([-+.,:/]\d\w*)*%?", value):
        return repr(value)
    if re.fullmatch(r"[-+.,:/()\s]*\d[-+.,:/()\s\d]*", value):
        raise UsageError(f"""this could be text or a sum. For text, write "'{value}'", or else the number.""")
    return _expression(value)


def _is_type(value: object) -> bool:
    return isinstance(value, type) or get_origin(value) is not None


_COUNT, _POSITIVE_COUNT, _USD = number(0, whole=True), number(1, whole=True), number(0)
_STAGE_NAME = _or_object(TEXT)
_COMMAND = either(sequence=list_of(ANY_TEXT).then(_argv), other=TEXT.then(ShellText))
_CALL = _or_object(TEXT.then(_named_call))
_ACTION_KEYS: Keys = {
    "run": (_COMMAND, "A command: text for the shell, or a list of arguments."),
    "call": (_CALL, "A Python function, as module:function."),
}
_HOOK = _or_object(either(mapping=table(_ACTION_KEYS, "{run: ./undo.sh}").then(_only_action), other=_COMMAND))
_CONDITION = _or_object(Kind(_expression, TEXT.schema))
_MEMBERS = Kind(lambda value: _STAGES.read(value), {"$ref": "#/properties/stages"})
_ISOLATION = one_of("process", "task")
_GATEWAY = Kind(_gateway_mode, {"enum": [True, False, "live"]})
_BUDGET = either(
    mapping=option_kinds.mapping_of(
        POSITIVE_DURATION, lambda size: size == "else" or parse_size(size), ""
    ).then(_tiers),
    other=POSITIVE_DURATION.then(lambda seconds: (BudgetTier(seconds),)),
)

RETRY_KEYS: Keys = {
    "attempts": (_POSITIVE_COUNT, "Attempts in all, the first included."),
    "base": (DURATION, "The first backoff."),
    "cap": (DURATION, "The longest backoff."),
    "factor": (number(1), "Growth of the backoff."),
    "jitter": (FLAG, "Wait a random part of each backoff."),
    "on": (list_of(PATTERN, or_one=True), "Errors that match one of these patterns are retried."),
    "never": (list_of(PATTERN, or_one=True), "Errors that match one of these patterns are not retried."),
}
_RETRY = table(RETRY_KEYS, "{attempts: 3}")

GATE_KEYS: Keys = {
    "json": (FLAG, "The artifact must be JSON."),
    "schema": (
        _or_object(either(mapping=Kind(as_json, {"type": "object"}), other=TEXT), _is_type),
        "A JSON Schema for the artifact, or the path of one.",
    ),
    "min_chars": (_COUNT, "The artifact's least length."),
    "contains": (list_of(ANY_TEXT, or_one=True), "Text that the artifact must hold."),
    "run": (_COMMAND, "A command that checks the artifact. Its output is the complaint."),
    "call": (_CALL, "A Python function that checks the artifact."),
    "repairs": (_COUNT, "New attempts, with feedback, after the gate fails."),
}
_ON_REJECT = table(
    {
        "redo": (_STAGE_NAME, "The stage to start again from, with the review as feedback."),
        "times": (_POSITIVE_COUNT, "How often to send the work back."),
    },
    "{redo: writer, times: 2}",
    required=("redo",),
)

STAGE_KEYS: Keys = {
    **_ACTION_KEYS,
    "prompt": (TEXT, "A prompt for the model chain, as a Jinja template."),
    "prompt_file": (TEXT, "The path of a prompt."),
    "system": (TEXT, "The system prompt, as a Jinja template."),
    "attach": (
        list_of(_STAGE_NAME, or_one=True),
        "Stages or paths whose images and PDFs go with the prompt.",
    ),
    "stages": (_MEMBERS, "The stages of a group, each under its name."),
    "uses": (
        _or_object(TEXT, lambda value: isinstance(value, PipelineSource)),
        "The file of another pipeline, whose stages become a group of this one.",
    ),
    "with": (
        option_kinds.mapping_of(Kind(_argument, {}), option_kinds.check_name, "{order: item.order}"),
        "An expression for each input of the used pipeline.",
    ),
    "output": (_STAGE_NAME, "The member whose artifact is the group's. By default, the last that ran."),
    "when": (_CONDITION, "An expression. If it is false, the stage is skipped."),
    "until": (_CONDITION, "An expression. The stage is repeated until it is true."),
    "rounds": (_POSITIVE_COUNT, f"The most rounds, up to {MAX_ROUNDS:,}. Reaching it fails the stage."),
    "wait_for": (TEXT, "A question for a person, as a Jinja template. The answer is the artifact."),
    "wait_limit": (POSITIVE_DURATION, "Limit on a wait for a person."),
    "needs": (list_of(_STAGE_NAME, or_one=True), "Stages to wait for. By default, the stage above."),
    "budget": (_BUDGET, "Limit on all attempts, backoff, gates and repairs together; or one by input size."),
    "attempt_timeout": (POSITIVE_DURATION, "Limit on one attempt."),
    "idle_timeout": (POSITIVE_DURATION, "Limit on time without output."),
    "min_attempt": (DURATION, "Start no attempt with less time than this."),
    "reserve": (DURATION, "Time that earlier stages must leave for this one."),
    "optional": (FLAG, "Its failure does not fail the run or block dependents."),
    "always": (FLAG, "Cleanup: it runs when its needs have ended, however they ended."),
    "retry": (_RETRY, "Overrides the pipeline's retry, key by key."),
    "gate": (table(GATE_KEYS, "{json: true}"), "What the artifact must pass before it is handed on."),
    "models": (CHAIN, "A prompt's own chain, or the models that a program's requests fall back to."),
    "gateway": (_GATEWAY, "Whether its programs' model requests go through Headway; live holds no stream."),
    "hedge": (HEDGE, "Whether a model that is slow to begin is raced by the next, or after how long."),
    "transcripts": (FLAG, "Whether its model requests and replies are kept."),
    "replay": (
        FLAG,
        "Whether an interrupted attempt's model calls are replayed. By default, not a command's.",
    ),
    "spend": (_USD, "Cap on this stage's cost, in USD."),
    "env": (
        option_kinds.mapping_of(
            ANY_TEXT.checked(check_references), _check_variable, "{LEVEL: debug}"
        ).checked(check_no_credentials),
        "More environment variables.",
    ),
    "cwd": (TEXT_WITH_VARIABLES, "The working folder, from the pipeline file's."),
    "shell": (SHELL, "What runs this stage's text commands, in place of the pipeline's shell."),
    "isolation": (_ISOLATION, "Where a Python function runs: a worker process, or a task of the runner."),
    "reset": (_HOOK, "Runs after each attempt that did not succeed."),
    "for_each": (
        either(
            sequence=Kind(_items, {"type": "array", "maxItems": MAX_ITEMS}),
            mapping=table(
                {"file": (TEXT, "A CSV or JSON Lines file, or input.NAME for an input that names one.")},
                "{file: input.rows}",
                required=("file",),
            ),
            other=_STAGE_NAME,
        ),
        "Run once per item of stage.path, input.path, item.path or a list, or per row of a file.",
    ),
    "strategy": (one_of("fail_fast", "best_effort", "quorum"), "What a fan-out does about failed items."),
    "quorum": (_POSITIVE_COUNT, "Items that must succeed."),
    "concurrency": (_POSITIVE_COUNT, "Items that run at once."),
    "rate": (option_kinds.RATE, "Limit on starting items, such as 50/min."),
    "effect": (FLAG, "It changes the outside world, so it is never repeated in doubt."),
    "idempotent": (FLAG, "The effect is safe to repeat with the same key."),
    "reconcile": (_HOOK, "Says whether an effect in doubt happened."),
    "settle": (DURATION, "How long a request may still land after its sender stopped."),
    "compensate": (_HOOK, "Undoes the effect when the run does not succeed."),
    "in_doubt": (one_of("ask", "compensate"), "What to do when doubt remains: ask a person, or compensate."),
    "recovery_budget": (POSITIVE_DURATION, "Limit on each reset, reconcile and compensate."),
    "approved_by": (_STAGE_NAME, 'The stage whose artifact must say "approved": true; or human.'),
    "on_reject": (_ON_REJECT, "Send refused work back."),
}

_INPUTS = either(
    sequence=list_of(TEXT.checked(option_kinds.check_name)).then(dict.fromkeys),
    other=option_kinds.mapping_of(
        option_kinds.INPUT_DEFAULT, option_kinds.check_name, "{topic: , words: 800}"
    ),
)
SPEND_KEYS: Keys = {"run": (_USD, "USD for one run."), "day": (_USD, "USD for one day.")}
PIPELINE_KEYS: Keys = {
    "name": (TEXT.checked(_check_pipeline_name), "The name that its runs are kept under."),
    "deadline": (POSITIVE_DURATION, "Every pipeline has a limit on the whole run, such as deadline: 1h."),
    "inputs": (
        _INPUTS.checked(option_kinds.check_distinct),
        "Each input with its default. With none, it is required.",
    ),
    "grace": (POSITIVE_DURATION, "Time to stop a stage."),
    "retry": (_RETRY, "How stages are retried."),
    "retry_quota": (_COUNT, "Retries in the whole run, at all layers."),
    "models": (CHAIN, "The chain that prompts are sent to, in order."),
    "gateway": (_GATEWAY, "Whether programs' model requests go through Headway. By default, under a cap."),
    "hedge": (HEDGE, "Whether a model that is slow to begin is raced by the next, or after how long."),
    "transcripts": (FLAG, "Whether model requests and replies are kept. Without them, no call is replayed."),
    "replay": (FLAG, "Whether interrupted attempts' model calls are replayed. By default, not commands'."),
    "spend": (table(SPEND_KEYS, "{run: 2.00, day: 20}"), "Caps on cost."),
    "alerts": (list_of(TEXT_WITH_VARIABLES.checked(_check_alert), or_one=True), "Apprise URLs to alert."),
    "schedule": (SCHEDULE, "When headway serve starts it."),
    "overlap": (one_of("allow", "forbid", "replace"), "What a start does while another run is live."),
    "shell": (SHELL, "What runs text commands, such as sh. By default, bash -e -o pipefail."),
    "isolation": (_ISOLATION, "The default for Python stages."),
}

STAGE = table(
    STAGE_KEYS,
    "{run: ./build.sh}",
    elsewhere={
        **dict.fromkeys(PIPELINE_KEYS, " It is a key of the pipeline, not of a stage."),
        **dict.fromkeys(GATE_KEYS, ' It belongs under "gate".'),
        **dict.fromkeys(("attempts", "retries", "max_retries"), ' Write "retry: {attempts: N}".'),
        **dict.fromkeys(("timeout", "deadline"), ' Did you mean "budget", or "attempt_timeout"?'),
        **dict.fromkeys(("depends_on", "depends", "after"), ' Did you mean "needs"?'),
        **dict.fromkeys(("command", "cmd", "script"), ' Did you mean "run"?'),
        **dict.fromkeys(("if", "condition"), ' Did you mean "when"?'),
        **dict.fromkeys(("while", "repeat", "loop"), ' Did you mean "until"?'),
        "steps": ' Did you mean "stages"?',
        "name": " A stage is named by its key under stages.",
    },
)
_STAGES: Kind = option_kinds.mapping_of(STAGE, check_stage_name, "{build: {run: make}}")
_NOT_FOR_PIPELINES = {
    **dict.fromkeys(STAGE_KEYS, " It is a key of a stage, not of the pipeline."),
    "stages": " Add each with stage(), add() or group().",
    "timeout": ' Did you mean "deadline"?',
    "cron": ' It belongs under "schedule".',
}
SETTINGS = table(PIPELINE_KEYS, "{deadline: 1h}", required=("deadline",), elsewhere=_NOT_FOR_PIPELINES)
FILE = table(
    {
        **PIPELINE_KEYS,
        "stages": (_STAGES, "Each stage under its name, such as stages: {build: {run: make}}."),
    },
    "{deadline: 1h, stages: {build: {run: make}}}",
    required=("deadline", "stages"),
    elsewhere={**_NOT_FOR_PIPELINES, **dict.fromkeys(("steps", "jobs", "tasks"), ' Did you mean "stages"?')},
)
