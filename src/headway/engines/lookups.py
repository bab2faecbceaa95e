"""Reads artifacts for the coordinator: a fan-out's list and its results, and a reviewer's verdict."""

from __future__ import annotations

import codecs
import json
from binascii import hexlify
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from msgspec import Raw
from msgspec.json import encode

from headway.core.decision import CountItems, GatherItems, Lookup
from headway.core.errors import ArtifactError
from headway.core.events import Event, ItemsCounted, ItemsGathered, LookupFailed, VerdictRead
from headway.core.failures import Failure, FailureClass, FailureKind
from headway.core.graph import Graph
from headway.core.losses import Loss, failure_kind, losses
from headway.core.state import Artifact, RunState
from headway.runtime.masking import mask
from headway.runtime.stored_secrets import SecretUnavailable, clear_input, find_secrets, item_masker
from headway.runtime.typed_json import gathered_types
from headway.store.artifacts import INLINE_BYTES, RunArtifacts
from headway.store.item_lists import ItemLists

MAX_REVIEW_CHARS = 100_000
_QUICK_ITEMS = 200


class Lookups:
    def __init__(self, graph: Graph, state: RunState, artifacts: RunArtifacts) -> None:
        self._graph = graph
        self._state = state
        self._artifacts = artifacts
        self._lists = ItemLists(graph.spec, state, artifacts, partial(clear_input, state))

    def is_quick(self, lookup: Lookup) -> bool:
        """Return whether the lookup takes less time than handing it to a thread would."""
        whole = self._state.stages[lookup.stage]
        if lookup.stage in (files := self._state.run.files or {}) and files[lookup.stage].size > INLINE_BYTES:
            return False
        if not isinstance(lookup, GatherItems):
            return whole.input_bytes <= INLINE_BYTES
        items = self._state.items[lookup.stage].values()
        sizes = (unit.artifact.body.size for unit in items if unit.artifact)
        return (whole.fan_out.count or 0) <= _QUICK_ITEMS and sum(sizes) <= INLINE_BYTES

    def answer(self, lookup: Lookup) -> Event:
        try:
            if isinstance(lookup, CountItems):
                items, order = self._lists.of(lookup.stage)
                return ItemsCounted(lookup.stage, len(items), dropped=len(items) - len(order))
            if isinstance(lookup, GatherItems):
                return ItemsGathered(lookup.stage, self._gather(lookup.stage))
            return self._verdict(lookup.stage)
        except (ArtifactError, SecretUnavailable) as error:
            return LookupFailed(lookup.stage, artifact_failure(error))

    def items(self, stage: str) -> Sequence[Raw]:
        """Return each item as JSON, by index. Raise `ArtifactError` if there is no such list."""
        return self._lists.of(stage).items

    def _gather(self, stage: str) -> Artifact:
        order, units = self._lists.of(stage).order, self._state.items[stage]
        outputs = {i: artifact for i in order if i in units and (artifact := units[i].validated_artifact)}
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
        shown: Callable[[Raw], Raw] = Raw if self._graph.nodes[stage].dependents else masked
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
        fan_out, units = self._graph.nodes[stage].spec.fan_out, self._state.items[stage]
        untried = "cancelled" if fan_out and fan_out.strategy == "quorum" else "timeout"
        for position, index in enumerate(i for i in order if i not in outputs):
            kind = failure_kind(units.get(index)) or untried
            yield b"," * bool(position) + encode({"index": index, "item": shown(items[index]), "kind": kind})
        upstream = self._lost_upstream(fan_out.source if fan_out else None)
        for position, (name, item, kind) in enumerate(upstream):
            value = None if item is None else masked(self.items(name)[item])
            yield b"," if position else b'],"upstream_failures":['
            yield encode({"stage": name, "index": item, "item": value, "kind": kind})
        yield b'],"partial":%s}' % encode(len(outputs) < len(items) or bool(upstream))

    def _lost_upstream(self, source: str | None) -> list[Loss]:
        """Return what was lost on the way to the list that `source` gave."""
        if source is None or source not in self._graph.nodes:
            return []
        return list(losses(self._state, self._graph.spec, {source, *self._graph.ancestors(source)}))

    def _as_json(self, artifact: Artifact) -> Iterator[bytes]:
        if artifact.body.size <= INLINE_BYTES:
            read: Callable[[], Iterable[bytes]] = [self._artifacts.read(artifact.body)].copy
        else:
            read = partial(self._artifacts.chunks, artifact.body)
        if artifact.format == "json":
            yield from read()
        elif _is_text(read()):
            yield b'"'
            yield from (encode(text)[1:-1] for text in codecs.iterdecode(read(), "utf-8"))
            yield b'"'
        else:
            yield b'null,"output_hex":"'
            yield from map(hexlify, read())
            yield b'"'

    def _verdict(self, stage: str) -> VerdictRead:
        reviewer = self._graph.nodes[stage].spec.approver
        artifact = self._state.stages[reviewer].artifact if reviewer else None
        assert artifact is not None
        review = self._artifacts.read(artifact.body)
        return VerdictRead(stage, _approves(review), mask(review.decode(errors="replace"))[:MAX_REVIEW_CHARS])


def _is_text(chunks: Iterable[bytes]) -> bool:
    try:
        deque(codecs.iterdecode(chunks, "utf-8"), maxlen=0)
    except UnicodeDecodeError:
        return False
    return True


def artifact_failure(error: ArtifactError | SecretUnavailable) -> Failure:
    return Failure(FailureClass.PERMANENT, FailureKind.INVALID_REQUEST, mask(str(error)), harmless=True)


def _approves(review: bytes) -> bool:
    """Return whether a review says `"approved": true`. One that has that key twice does not count."""
    try:
        pairs = json.loads(review, object_pairs_hook=tuple)
    except (ValueError, RecursionError):
        return False
    answers = [value for name, value in pairs if name == "approved"] if isinstance(pairs, tuple) else []
    return len(answers) == 1 and answers[0] is True
