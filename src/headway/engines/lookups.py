"""Reading artifacts for the coordinator: a fan-out's list and its results, and a reviewer's verdict."""

from __future__ import annotations

import codecs
import json
from binascii import hexlify
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import count

import msgspec
from msgspec import Raw
from msgspec.json import decode, encode

from headway.core.decision import CountItems, GatherItems, Lookup
from headway.core.events import Event, ItemsCounted, ItemsGathered, LookupFailed, VerdictRead
from headway.core.failures import Failure, FailureClass, FailureKind
from headway.core.graph import Graph
from headway.core.spec import INPUT, MAX_ITEMS, FanOut
from headway.core.state import Artifact, Blob, RunState, Unit
from headway.core.status import ArtifactState, StageStatus
from headway.core.suggestions import did_you_mean
from headway.errors import ArtifactError
from headway.masking import mask
from headway.store.artifacts import INLINE_BYTES, RunArtifacts

MAX_REVIEW_CHARS = 100_000
_QUICK_ITEMS = 200


class Lookups:
    def __init__(self, graph: Graph, state: RunState, artifacts: RunArtifacts) -> None:
        self._graph = graph
        self._state = state
        self._artifacts = artifacts
        self._lists: dict[str, tuple[Blob | None, Sequence[Raw]]] = {}

    def is_quick(self, lookup: Lookup) -> bool:
        """Whether it is over sooner than a hand-off to a thread would be."""
        whole = self._state.stages[lookup.stage]
        if not isinstance(lookup, GatherItems):
            return whole.input_bytes <= INLINE_BYTES
        items = self._state.items[lookup.stage].values()
        sizes = (unit.artifact.body.size for unit in items if unit.artifact)
        return (whole.count or 0) <= _QUICK_ITEMS and sum(sizes) <= INLINE_BYTES

    def answer(self, lookup: Lookup) -> Event:
        try:
            if isinstance(lookup, CountItems):
                return ItemsCounted(lookup.stage, len(self.items(lookup.stage)))
            if isinstance(lookup, GatherItems):
                return ItemsGathered(lookup.stage, self._gather(lookup.stage))
            return self._verdict(lookup.stage)
        except ArtifactError as error:
            return LookupFailed(lookup.stage, artifact_failure(error))

    def items(self, stage: str) -> Sequence[Raw]:
        """Each item as JSON. Raises `ArtifactError` if there is no such list."""
        fan_out = self._graph.nodes[stage].spec.fan_out
        assert fan_out is not None
        source = self._state.stages.get(fan_out.source or "")
        blob = source.artifact.body if source and source.artifact and source.was_validated else None
        if stage not in self._lists or self._lists[stage][0] != blob:
            self._lists[stage] = blob, self._read_list(fan_out, blob)
        return self._lists[stage][1]

    def _read_list(self, fan_out: FanOut, blob: Blob | None) -> Sequence[Raw]:
        if fan_out.source is None:
            document = encode(fan_out.items)
        elif fan_out.source == INPUT:
            document = self._state.input
        elif blob is None:
            return []  # An optional stage left no list, and that blocks nothing.
        else:
            document = self._artifacts.read(blob)
        where = ".".join((fan_out.source or "its list", *fan_out.path))
        try:
            value = Raw(document)
            for step in fan_out.path:
                value = _member(value, step, where)
            if document.count(b",") > 10 * MAX_ITEMS:
                _refuse_endless_list(value, where)
            items = decode(value, type=list[Raw])
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise ArtifactError(f"for_each needs a JSON list at {where}, but: {error}.") from None
        if len(items) > MAX_ITEMS:
            raise ArtifactError(f"{where} has {len(items):,} items; the limit is {MAX_ITEMS:,}. Batch them.")
        return items

    def _gather(self, stage: str) -> Artifact:
        items, units = self.items(stage), self._state.items[stage]
        outputs = {
            index: unit.artifact
            for index in range(len(items))
            if (unit := units.get(index)) and unit.artifact and unit.artifact_state is ArtifactState.VALIDATED
        }
        files = {
            f"{i}/{path}": blob for i, out in outputs.items() for path, blob in (out.files or {}).items()
        }
        body = self._artifacts.put_chunks(self._gathered_json(stage, items, outputs))
        return Artifact(body, "json", files or None)

    def _gathered_json(
        self, stage: str, items: Sequence[Raw], outputs: dict[int, Artifact]
    ) -> Iterator[bytes]:
        yield b'{"results":['
        for position, (index, output) in enumerate(outputs.items()):
            yield b'%s{"index":%d,"item":%s,"output":' % (b"," * bool(position), index, bytes(items[index]))
            yield from self._as_json(output)
            yield b"}"
        yield b'],"failures":['
        fan_out, units = self._graph.nodes[stage].spec.fan_out, self._state.items[stage]
        untried = "cancelled" if fan_out and fan_out.strategy == "quorum" else "timeout"
        for position, index in enumerate(i for i in range(len(items)) if i not in outputs):
            failure = {"index": index, "item": items[index], "kind": _kind_of(units.get(index)) or untried}
            yield b"," * bool(position) + encode(failure)
        yield b'],"partial":%s}' % encode(len(outputs) < len(items))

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
        effect = self._graph.nodes[stage].spec.effect
        assert effect is not None and effect.approved_by is not None
        artifact = self._state.stages[effect.approved_by].artifact
        assert artifact is not None
        review = self._artifacts.read(artifact.body)
        return VerdictRead(stage, _approves(review), mask(review.decode(errors="replace"))[:MAX_REVIEW_CHARS])


def _is_text(chunks: Iterable[bytes]) -> bool:
    try:
        deque(codecs.iterdecode(chunks, "utf-8"), maxlen=0)
    except UnicodeDecodeError:
        return False
    return True


def _refuse_endless_list(value: Raw, where: str) -> None:
    """Stops at the first item too many: millions of them would not fit in memory to be counted."""
    seen = count(1)

    class Item:
        pass

    def drop(*_: object) -> Item:
        if next(seen) > MAX_ITEMS:
            raise ArtifactError(f"{where} has more than {MAX_ITEMS:,} items, the limit. Batch them.")
        return Item()

    decode(value, type=list[Item], dec_hook=drop)


def artifact_failure(error: ArtifactError) -> Failure:
    return Failure(FailureClass.PERMANENT, FailureKind.INVALID_REQUEST, mask(str(error)), harmless=True)


def _approves(review: bytes) -> bool:
    """Objects are read as pairs, so that one which answers twice is not taken for a yes."""
    try:
        pairs = json.loads(review, object_pairs_hook=tuple)
    except (ValueError, RecursionError):
        return False
    answers = [value for name, value in pairs if name == "approved"] if isinstance(pairs, tuple) else []
    return len(answers) == 1 and answers[0] is True


def _member(value: Raw, step: str, where: str) -> Raw:
    members = decode(value, type=dict[str, Raw] | list[Raw])
    named = members if isinstance(members, dict) else {str(i): member for i, member in enumerate(members)}
    if step not in named:
        raise ArtifactError(f'for_each reads {where}, but there is no "{step}".{did_you_mean(step, named)}')
    found: Raw = named[step]
    return found


def _kind_of(unit: Unit | None) -> str | None:
    if unit is not None and unit.status is StageStatus.CANCELLED:
        return "cancelled"
    if unit is None or unit.failure is None:
        return None
    return "rejected" if unit.failure.rejected else unit.failure.kind.value
