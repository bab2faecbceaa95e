"""Checks of the two SLIs that must be 0. They read what a run recorded, not what it intended."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import inf

from headway.core.artifacts import FINGERPRINT_CHARS
from headway.core.paths import address, enclosing, seen_from
from headway.core.spec import HUMAN, Effect, StageSpec
from headway.core.status import Role, StageStatus
from headway.core.unit_parts import Approval
from headway.store.history import AnyAttempt, AnyRun, AnyUnit

_ROUNDING = 1e-6
_VALIDATING_ROLES = (Role.MAIN, Role.VERIFY)


def _validated_at(units: Sequence[AnyUnit], attempts: Sequence[AnyAttempt]) -> dict[str, float]:
    """Return the time at which each artifact of a run was first validated, by fingerprint."""
    first: dict[str, float] = {}
    for attempt in attempts:
        artifact, at = attempt.artifact, attempt.finished_at
        validates = attempt.status is StageStatus.SUCCEEDED and attempt.role in _VALIDATING_ROLES
        if validates and artifact is not None and at is not None:
            fingerprint = artifact.body.digest[:FINGERPRINT_CHARS]
            if first.setdefault(fingerprint, at) > at:
                first[fingerprint] = at
    for unit in units:
        for fingerprint, at in unit.fan_out.gathered:
            first[fingerprint] = min(at, first.get(fingerprint, inf))
    return first


def leaks(units: Sequence[AnyUnit], attempts: Sequence[AnyAttempt]) -> list[tuple[AnyAttempt, str]]:
    """Return each input that had not been validated in this run by the time its attempt started."""
    validated = _validated_at(units, attempts)
    return [
        (attempt, fingerprint)
        for attempt in attempts
        for fingerprint in attempt.inputs
        if fingerprint not in validated or validated[fingerprint] > attempt.started_at
    ]


def unsafe_effects(
    run: AnyRun, units: Sequence[AnyUnit], attempts: Sequence[AnyAttempt], stage: str, effect: Effect
) -> list[tuple[AnyAttempt, str]]:
    """Return each attempt of an effect that should not have started, with the reason."""
    own = [attempt for attempt in attempts if attempt.stage == stage and not address(attempt.path).is_step]
    reviews = _reviews(units, attempts) if effect.approved_by is not None else set()
    return _unsafe(units, own, effect, reviews, run.retried_at or -inf)


def effect_steps(
    units: Sequence[AnyUnit], attempts: Sequence[AnyAttempt]
) -> Iterator[tuple[AnyUnit, StageSpec, list[AnyAttempt]]]:
    """Yield each effect step of a run, with its options and its attempts."""
    steps = {unit.path: (unit, unit.spec) for unit in units if unit.spec and unit.spec.effect}
    made: defaultdict[str, list[AnyAttempt]] = defaultdict(list)
    for attempt in attempts if steps else ():
        made[attempt.path].append(attempt)
    return ((unit, spec, made[path]) for path, (unit, spec) in steps.items())


def unsafe_steps(units: Sequence[AnyUnit], attempts: Sequence[AnyAttempt]) -> list[tuple[AnyAttempt, str]]:
    """Return the same for effect steps. Each attempt of a stage may bring new options for them."""
    found: list[tuple[AnyAttempt, str]] = []
    latest: dict[str, float] = {}
    for unit, spec, own in effect_steps(units, attempts):
        assert spec.effect is not None
        latest = latest or {a.path: a.started_at for a in _in_order(attempts) if a.role is Role.MAIN}
        found += _unsafe([unit], own, spec.effect, set(), latest.get(address(unit.path).parent, -inf))
    return found


def _unsafe(
    units: Sequence[AnyUnit],
    own: Sequence[AnyAttempt],
    effect: Effect,
    reviews: set[tuple[str, str]],
    defined_at: float,
) -> list[tuple[AnyAttempt, str]]:
    """Before `defined_at` the effect may not have asked for an approval."""
    found = []
    if effect.approved_by is not None:
        verdicts = {unit.path: unit.approval.verdicts for unit in units if unit.approval.verdicts}
        for attempt in own:
            given = verdicts.get(address(attempt.path).whole, ())
            if attempt.role is not Role.MAIN or _was_approved(attempt, given, effect, reviews):
                continue
            if attempt.started_at >= defined_at or attempt.approval:
                found.append((attempt, "started without its approval"))
    if not effect.idempotent:
        found += [(a, "was repeated while its outcome was unknown") for a in _unsafe_repeats(own, effect)]
    return found


def _in_order(attempts: Sequence[AnyAttempt]) -> list[AnyAttempt]:
    return sorted(attempts, key=lambda attempt: attempt.sequence)


def _reviews(units: Sequence[AnyUnit], attempts: Sequence[AnyAttempt]) -> set[tuple[str, str]]:
    """Return the fingerprint of each artifact, with the path of each unit that it was made in or inside."""
    made = [(unit.path, fingerprint) for unit in units for fingerprint, _ in unit.fan_out.gathered]
    made += (
        (attempt.path, attempt.artifact.body.digest[:FINGERPRINT_CHARS])
        for attempt in attempts
        if attempt.status is StageStatus.SUCCEEDED and attempt.artifact
    )
    return {(each, fingerprint) for path, fingerprint in made for each in (path, *enclosing(path))}


def _was_approved(
    attempt: AnyAttempt, verdicts: Sequence[Approval], effect: Effect, reviews: set[tuple[str, str]]
) -> bool:
    in_force = next((verdict for verdict in reversed(verdicts) if verdict.at <= attempt.started_at), None)
    if in_force is None or not in_force.approved:
        return False
    if address(attempt.path).is_step:  # `--use earlier` is a verdict too, and leaves the one before in force.
        return any(v.approved and v.digest == attempt.approval and v.at <= in_force.at for v in verdicts)
    if in_force.digest != attempt.approval:
        return False
    if in_force.by != effect.approved_by or effect.approved_by == HUMAN:
        return True
    return (seen_from(attempt.path, in_force.by), in_force.digest[:FINGERPRINT_CHARS]) in reviews


def _unsafe_repeats(attempts: Sequence[AnyAttempt], effect: Effect) -> Iterator[AnyAttempt]:
    unresolved: dict[str, AnyAttempt] = {}
    """It holds, by path, each unit's last attempt that may have changed the outside world."""
    for attempt in _in_order(attempts):
        earlier = unresolved.get(attempt.path)
        if attempt.role is Role.MAIN and attempt.began:
            # A new effect key means that it was compensated, or that a person asked for the repeat.
            if earlier is not None and earlier.key_epoch == attempt.key_epoch:
                yield attempt
            if attempt.failure is None or not attempt.failure.harmless:
                unresolved[attempt.path] = attempt
        elif attempt.happened is False and earlier is not None:
            settled_at = (earlier.finished_at or inf) + effect.settle - _ROUNDING
            if attempt.role is Role.ANSWER or attempt.started_at >= settled_at:
                del unresolved[attempt.path]
