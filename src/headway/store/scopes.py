"""What a name means where a unit stands: an earlier stage, `item`, `index`, `previous` or `input`."""

from __future__ import annotations

import codecs
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from msgspec import Raw
from msgspec.json import decode, encode

from headway.core.artifacts import Artifact
from headway.core.errors import ArtifactError, UsageError
from headway.core.graph import Graph, Kind
from headway.core.paths import address, member_path, path_of, seen_from, variable_for
from headway.core.run_state import RunState
from headway.core.spec import INDEX, INPUT, ITEM, PREVIOUS
from headway.runtime.typed_json import named_types
from headway.store.artifacts import INLINE_BYTES, RunArtifacts
from headway.store.item_lists import ItemLists

_CACHED_VALUES = 16
_CACHED_INPUTS = 256


class Scopes:
    """Its methods take the path of the unit that looks, and raise `ArtifactError` if data is unreadable."""

    def __init__(
        self, graph: Graph, state: RunState, artifacts: RunArtifacts, read_input: Callable[[], bytes]
    ) -> None:
        self._graph = graph
        self._state = state
        self._artifacts = artifacts
        self._read_input = read_input
        self._run_input: dict[str, Any] | None = None
        self._values: dict[str, Any] = {}
        self._used_inputs: dict[tuple[str, float | None], bytes] = {}
        self.lists = ItemLists(graph.spec, state, artifacts, self._read_source)

    def artifact(self, path: str, stage: str, *, or_withdrawn: bool = False) -> Artifact | None:
        """Return the validated artifact of a stage, given by its full name, in the same row and round."""
        unit = self._state.get(seen_from(path, stage))
        usable = unit is not None and (unit.was_validated if or_withdrawn else unit.is_validated)
        return unit.artifact if unit and usable else None

    def item(self, item_path: str) -> Raw:
        at = address(item_path)
        return self.lists.of(at.parent).items[at.index or 0]

    def previous(self, path: str) -> Artifact | None:
        """Return the last round's artifact. That of a group is a JSON object of its members' artifacts."""
        at = address(self._graph.place(path).round or "")
        if at.index is None or at.index == 1:
            return None
        last = self._state.unit(path_of(at.parent, at.index - 1))
        if self._graph.kind(last.path) is not Kind.GROUP:
            return last.artifact
        units = {
            stage.short_name: self._state.unit(member_path(last.path, stage.name))
            for stage in self._graph.spec.members(last.stage)
        }
        outputs = {name: unit.artifact if unit.was_validated else None for name, unit in units.items()}
        types = named_types(
            {name: each.types for name, each in outputs.items() if each and each.format == "json"}
        )
        return Artifact(self._artifacts.put_chunks(self._as_object(outputs)), "json", types=types)

    def input_json(self, path: str) -> bytes:
        """Return the run's input, or inside `uses` the values that `with` gives."""
        if (group := self._graph.place(path).use) is None:
            return self._read_input()
        key = group, self._state.unit(group).started_at
        if (found := self._used_inputs.get(key)) is None:
            if len(self._used_inputs) > _CACHED_INPUTS:
                self._used_inputs.clear()
            found = self._used_inputs[key] = encode(self._arguments(group))
        return found

    def input(self, path: str) -> dict[str, Any]:
        """The result may be shared, so never hand it to code that could change it."""
        if self._graph.place(path).use is not None:
            return decode(self.input_json(path), type=dict[str, Any])
        if self._run_input is None:
            self._run_input = decode(self._read_input(), type=dict[str, Any])
        return self._run_input

    def find(self, path: str, name: str, *, after: bool = False) -> Any:
        """Return an `Artifact` or JSON data, or raise `KeyError`. With `after`, a round sees its own work."""
        graph, at = self._graph, address(path)
        stages = graph.visible(at.stage)
        if after:
            if _is_spelling(name, graph.nodes[at.stage].spec.short_name):
                stages = {graph.nodes[at.stage].spec.short_name: at.stage}
            stages = stages | {member.short_name: member.name for member in graph.spec.members(at.stage)}
        stage = stages.get(name) or next((stages[each] for each in stages if _is_spelling(name, each)), None)
        if name == PREVIOUS and graph.place(path).round is not None:
            return self.previous(path)
        if name in (ITEM, INDEX) and (item := graph.place(path).item) is not None:
            return decode(self.item(item)) if name == ITEM else address(item).index
        if stage is not None:
            # Artifacts are withdrawn only by compensation, which needs the `with` that its effect had.
            return (
                self._state.unit(path).artifact
                if stage == at.stage
                else self.artifact(path, stage, or_withdrawn=True)
            )
        return self.input(path) if name == INPUT else self.input(path)[name]

    def value(self, path: str, name: str, *, after: bool = False) -> Any:
        """Return what an expression sees under a name."""
        found = self.find(path, name, after=after)
        if not isinstance(found, Artifact):
            return found
        key = f"{found.format} {found.body.digest}"
        if (value := self._values.get(key)) is None:
            value = self._parsed(name, found)
            if len(self._values) > _CACHED_VALUES:
                self._values.clear()
            self._values[key] = value
        return value

    def as_json(self, artifact: Artifact) -> Iterator[bytes] | None:
        """Return the chunks of an artifact as a JSON value, or None if it is neither JSON nor text."""
        if artifact.body.size <= INLINE_BYTES:
            read: Callable[[], Iterable[bytes]] = [self._artifacts.read(artifact.body)].copy
        else:
            read = partial(self._artifacts.chunks, artifact.body)
        if artifact.format == "json":
            return iter(read())
        return _quoted(read()) if _is_text(read()) else None

    def _parsed(self, name: str, artifact: Artifact) -> Any:
        from headway.runtime.jinja_data import data_or_text

        data = self._artifacts.read(artifact.body)
        try:
            return decode(data) if artifact.format == "json" else data_or_text(data.decode("utf-8-sig"))
        except (ValueError, RecursionError) as error:
            raise ArtifactError(f'An expression cannot read the output of "{name}": {error}.') from None

    def _as_object(self, members: dict[str, Artifact | None]) -> Iterator[bytes]:
        for position, (name, artifact) in enumerate(members.items()):
            yield (b"," if position else b"{") + encode(name) + b":"
            yield from (artifact and self.as_json(artifact)) or [b"null"]
        yield b"}"

    def _arguments(self, group: str) -> dict[str, Any]:
        from headway.runtime.expressions import evaluate

        used = self._graph.nodes[address(group).stage].spec.used
        assert used is not None
        values = {name: spec.default for name, spec in used.inputs.items() if spec.default is not None}
        for name, expression in used.arguments.items():
            try:
                value = evaluate(expression.text, partial(self.value, group))
            except UsageError as error:
                raise ArtifactError(f'The `with` of "{group}" gives no {name}: {error}') from None
            if value is not None or used.inputs[name].required:
                values[name] = value
        return values

    def _read_source(self, path: str, source: str) -> bytes | None:
        if source == INPUT:
            return self.input_json(path)
        if source == PREVIOUS:
            previous = self.previous(path)
            return None if previous is None else self._artifacts.read(previous.body)
        item = self._graph.place(path).item
        return None if item is None else bytes(self.item(item))


def _is_spelling(variable: str, stage: str) -> bool:
    return variable in (stage, variable_for(stage))


def _quoted(chunks: Iterable[bytes]) -> Iterator[bytes]:
    yield b'"'
    yield from (encode(text)[1:-1] for text in codecs.iterdecode(chunks, "utf-8"))
    yield b'"'


def _is_text(chunks: Iterable[bytes]) -> bool:
    try:
        deque(codecs.iterdecode(chunks, "utf-8"), maxlen=0)
    except UnicodeDecodeError:
        return False
    return True
