"""Describes effect steps: what each was called with, and what a person is asked about it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import msgspec

from headway.core.artifacts import Artifact
from headway.core.errors import ArtifactError
from headway.core.paths import address
from headway.core.state import Unit
from headway.core.status import StageStatus
from headway.core.waits import needs_verdict
from headway.runtime.inert_text import inert
from headway.runtime.masking import mask_json
from headway.views.hidden_secrets import secrets_to_hide

if TYPE_CHECKING:
    from headway.views.records import RunRecord

_ARGUMENT_CHARS = 400
_MOST_QUESTIONS = 10


def shown(run: RunRecord, artifact: Artifact | None) -> Any:
    """Return a step's arguments or result with its secrets masked, or None if there is none to read."""
    if artifact is None:
        return None
    try:
        data = run.artifacts.read(artifact.body)
        value = msgspec.json.decode(data) if artifact.format == "json" else data.decode(errors="replace")
        return mask_json(secrets_to_hide(run.state.run, run.artifacts, artifact).mask_json(value))
    except (ArtifactError, ValueError, RecursionError):
        return None


def arguments_of(run: RunRecord, step: Unit) -> Any:
    """A held step is shown with the arguments of the call that is held."""
    return shown(run, step.step.stray.arguments if step.step.stray else step.step.arguments)


def needs_person(unit: Unit) -> bool:
    return unit.spec is not None and (needs_verdict(unit) or unit.status is StageStatus.IN_DOUBT)


def questions(run: RunRecord) -> list[str]:
    return [f"{step.path}: {step.question}" for step in run.steps_to_decide[:_MOST_QUESTIONS]]


def question_about(run: RunRecord, step: Unit) -> str | None:
    """Return what a person needs in order to decide on a step, or None if it awaits no decision."""
    stray, state = step.step.stray, run.state
    if not needs_person(step):
        return None
    if step.status is StageStatus.IN_DOUBT:
        return f"Did this happen? {_call(run, step, step.step.arguments)}"
    if stray is None:
        return f"May this run? {_call(run, step, step.step.arguments)}"
    owner = address(step.path).parent
    earlier = [state.unit(path) for path in stray.owed or filter(None, [stray.earlier])]
    if stray.arguments is None:
        lines = [f"{owner} ended without coming back to an effect of an earlier attempt. Is its result good?"]
    else:
        lines = [f"The replay of {owner} came to a new effect before one of an earlier attempt."]
        lines.append(f"  new:     {_call(run, step, stray.arguments)}")
    for each in earlier[:10]:
        status = "happened" if each.effect_happened else "may have happened"
        status = "approved, not run" if each.effect.state == "none" else status
        lines.append(f"  earlier: {_call(run, each, each.step.arguments)} ({status})")
    return "\n".join([*lines, *filter(None, [_first_difference(run, owner, earlier)])])


def _call(run: RunRecord, step: Unit, arguments: Artifact | None) -> str:
    assert step.spec is not None
    words = []
    for name, value in (shown(run, arguments) or {}).items():
        text = msgspec.json.encode(value).decode()
        omitted = len(text) - _ARGUMENT_CHARS
        words.append(f"{name}={text[:_ARGUMENT_CHARS]}" + f"… ({omitted:,} more in --json)" * (omitted > 0))
    return inert(f"{step.spec.name}({', '.join(words)})")


def _first_difference(run: RunRecord, owner: str, earlier: list[Unit]) -> str | None:
    from headway.views.replay_differences import first_difference

    number, attempts = run.state.run.number, run.state.main_attempts(owner)
    marks = run.log.page(number, owner, after=earlier[0].step.entry - 1, limit=1) if earlier else []
    made_in = marks[0].attempt if marks else len(attempts) - 1
    return first_difference(run.artifacts.db, number, owner, len(attempts), made_in)
