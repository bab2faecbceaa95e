"""Reads artifacts for the coordinator: lists and their results, conditions, and a reviewer's verdict."""

from __future__ import annotations

import asyncio
import json
from binascii import hexlify
from collections.abc import Callable, Iterator
from functools import cached_property, partial

from msgspec import Raw
from msgspec.json import encode

from headway.core.artifacts import Artifact
from headway.core.decision import CountItems, Evaluate, FillQuestion, GatherItems, Lookup
from headway.core.errors import ArtifactError, PermanentError, UsageError
from headway.core.events import (
    Evaluated,
    Event,
    ItemsCounted,
    ItemsGathered,
    LookupFailed,
    QuestionFilled,
    VerdictRead,
)
from headway.core.failures import Failure, FailureClass, FailureKind
from headway.core.losses import Loss, failure_kind, losses
from headway.core.paths import address, enclosing, seen_from
from headway.core.program import Program
from headway.core.quantities import format_duration
from headway.core.run_state import RunState
from headway.core.spec import Call, Expression, Wait
from headway.core.status import StageStatus
from headway.runtime.masking import mask
from headway.runtime.stored_secrets import SecretUnavailable, clear_input, find_secrets, item_masker
from headway.runtime.threads import DaemonThreads
from headway.runtime.typed_json import gathered_types
from headway.store.artifacts import INLINE_BYTES, RunArtifacts
from headway.store.scopes import Scopes

MAX_REVIEW_CHARS = 100_000
MAX_QUESTION_CHARS = 100_000
_QUICK_ITEMS = 200


class Lookups:
    def __init__(self, program: Program, state: RunState, artifacts: RunArtifacts) -> None:
        self._program = program
        self._graph = program.graph
        self._state = state
        self._artifacts = artifacts
        self.scopes = Scopes(program.graph, state, artifacts, partial(clear_input, state))
        self._lists = self.scopes.lists

    def is_quick(self, lookup: Lookup) -> bool:
        """Return whether the lookup takes less time than handing it to a thread would."""
        unit = self._state.unit(lookup.path)
        if isinstance(lookup, Evaluate):
            condition = self._condition(lookup)
            if not isinstance(condition, Expression):
                return False
            read = (self.scopes.artifact(lookup.path, name) for name in condition.reads)
            return sum(artifact.body.size for artifact in read if artifact) <= INLINE_BYTES
        if (file := (self._state.run.files or {}).get(unit.stage)) and file.size > INLINE_BYTES:
            return False
        if not isinstance(lookup, GatherItems):
            return unit.input_bytes <= INLINE_BYTES
        if (unit.fan_out.count or 0) > _QUICK_ITEMS:
            return False
        sizes = (item.artifact.body.size for item in self._state.items[lookup.path].values() if item.artifact)
        return sum(sizes) <= INLINE_BYTES

    def answer(self, lookup: Lookup) -> Event:
        try:
            if isinstance(lookup, CountItems):
                items, order = self._lists.of(lookup.path)
                return ItemsCounted(lookup.path, len(items), dropped=len(items) - len(order))
            if isinstance(lookup, GatherItems):
                return ItemsGathered(lookup.path, self._gather(lookup.path))
            if isinstance(lookup, Evaluate):
                return self._evaluate(lookup)
            if isinstance(lookup, FillQuestion):
                return QuestionFilled(lookup.path, self._question(lookup.path))
            return self._verdict(lookup.path)
        except (ArtifactError, SecretUnavailable) as error:
            return LookupFailed(lookup.path, artifact_failure(error))

    async def answer_within(self, lookup: Evaluate, seconds: float) -> Event:
        """Evaluate a condition in a thread, which is left behind if it takes too long."""
        answer = asyncio.get_running_loop().run_in_executor(DaemonThreads(), self.answer, lookup)
        if (await asyncio.wait([answer], timeout=seconds))[0]:
            return answer.result()
        message = f"Its `{lookup.key}` gave no answer in {format_duration(seconds)}."
        return LookupFailed(lookup.path, Failure(FailureClass.TRANSIENT, FailureKind.TIMEOUT, message))

    def _condition(self, lookup: Evaluate) -> Expression | Call:
        stage = self._graph.nodes[address(lookup.path).stage].spec
        condition = stage.loop.until if stage.loop and lookup.key == "until" else stage.when
        assert condition is not None
        return condition

    def _evaluate(self, lookup: Evaluate) -> Evaluated:
        condition, path, after = self._condition(lookup), lookup.path, lookup.key == "until"
        try:
            if isinstance(condition, Expression):
                from headway.runtime.expressions import holds

                return Evaluated(path, holds(condition.text, partial(self.scopes.value, path, after=after)))
            from headway.execution.python.conditions import decide

            value_of = partial(self.scopes.find, path, after=after)
            return Evaluated(path, decide(self._program, condition, value_of, self._artifacts))
        except UsageError as error:
            raise ArtifactError(f"Its `{lookup.key}` failed: {error}") from None

    def _question(self, path: str) -> str | Failure:
        from headway.models import templates

        wait = self._graph.nodes[address(path).stage].spec.action
        assert isinstance(wait, Wait)
        try:
            values = {name: self.scopes.value(path, name) for name in templates.names_in(wait.question)}
            question = templates.render(wait.question, values, "question").strip()
            if not 0 < len(question) <= MAX_QUESTION_CHARS:
                raise ArtifactError(
                    f"Filled in, the question has {len(question):,} characters, and it must have 1 to "
                    f"{MAX_QUESTION_CHARS:,}. Fix the template, or shorten a value with `| truncate`."
                )
        except (ArtifactError, SecretUnavailable, PermanentError) as error:
            return artifact_failure(error)
        return mask(question)

    @cached_property
    def _nothing(self) -> Artifact:
        """This stands for the output of a row in which no stage gave one."""
        return Artifact(self._artifacts.put(b"null"), "json")

    def _gather(self, stage: str) -> Artifact:
        order, units = self._lists.of(stage).order, self._state.items[stage]
        outputs = {
            i: units[i].artifact or self._nothing for i in order if i in units and units[i].is_validated
        }
        files = {
            f"{i}/{path}": blob for i, out in outputs.items() for path, blob in (out.files or {}).items()
        }
        body = self._artifacts.put_chunks(self._gathered_json(stage, outputs))
        types = gathered_types([output.types for output in outputs.values()])
        secrets_at = find_secrets(self._artifacts.chunks(body))
        return Artifact(body, "json", files or None, types=types, secrets_at=secrets_at)

    def _gathered_json(self, stage: str, outputs: dict[int, Artifact]) -> Iterator[bytes]:
        items, order = self._lists.of(stage)
        # No stage will work with these copies of the items, so they need not keep their secrets.
        masked = item_masker()
        node = self._graph.nodes[address(stage).stage]
        groups = [self._graph.nodes[name] for name in enclosing(node.spec.name)]
        is_read = node.dependents or any(group.dependents or group.spec.loop for group in groups)
        shown: Callable[[Raw], Raw] = Raw if is_read else masked
        yield b'{"results":['
        for position, (index, output) in enumerate(outputs.items()):
            yield b'%s{"index":%d,"item":%s,"output":' % (
                b"," * bool(position),
                index,
                bytes(shown(items[index])),
            )
            yield from self._as_json(output)
            yield b"}"
        yield b'],"failures":['
        fan_out, units = node.spec.fan_out, self._state.items[stage]
        skipped = {i for i, unit in units.items() if unit.status is StageStatus.SKIPPED_CONDITION}
        untried = "cancelled" if fan_out and fan_out.strategy == "quorum" else "timeout"
        for position, index in enumerate(i for i in order if i not in outputs and i not in skipped):
            kind = failure_kind(units.get(index)) or untried
            yield b"," * bool(position) + encode({"index": index, "item": shown(items[index]), "kind": kind})
        for position, index in enumerate(i for i in order if i in skipped):
            yield b"," if position else b'],"skipped":['
            yield encode({"index": index, "item": shown(items[index])})
        upstream = self._lost_upstream(stage, fan_out.source if fan_out else None)
        for position, (name, item, kind) in enumerate(upstream):
            value = None if item is None else masked(self._lists.of(name).items[item])
            yield b"," if position else b'],"upstream_failures":['
            yield encode({"stage": name, "index": item, "item": value, "kind": kind})
        yield b'],"partial":%s}' % encode(len(outputs) + len(skipped) < len(items) or bool(upstream))

    def _lost_upstream(self, path: str, source: str | None) -> list[Loss]:
        """Return what was lost on the way to the list that `source` gave."""
        if source is None or source not in self._graph.nodes:
            return []
        among, group = {source, *self._graph.ancestors(source)}, address(seen_from(path, source)).group
        return list(losses(self._state, self._graph.spec, among, group))

    def _as_json(self, artifact: Artifact) -> Iterator[bytes]:
        if (chunks := self.scopes.as_json(artifact)) is not None:
            yield from chunks
        else:
            yield b'null,"output_hex":"'
            yield from map(hexlify, self._artifacts.chunks(artifact.body))
            yield b'"'

    def _verdict(self, stage: str) -> VerdictRead:
        reviewer = self._graph.nodes[address(stage).stage].spec.approver
        artifact = self.scopes.artifact(stage, reviewer) if reviewer else None
        assert artifact is not None
        review = self._artifacts.read(artifact.body)
        return VerdictRead(stage, _approves(review), mask(review.decode(errors="replace"))[:MAX_REVIEW_CHARS])


def artifact_failure(error: ArtifactError | SecretUnavailable | PermanentError) -> Failure:
    return Failure(FailureClass.PERMANENT, FailureKind.INVALID_REQUEST, mask(str(error)), harmless=True)


def _approves(review: bytes) -> bool:
    """Return whether a review says `"approved": true`. One that has that key twice does not count."""
    try:
        pairs = json.loads(review, object_pairs_hook=tuple)
    except (ValueError, RecursionError):
        return False
    answers = [value for name, value in pairs if name == "approved"] if isinstance(pairs, tuple) else []
    return len(answers) == 1 and answers[0] is True
