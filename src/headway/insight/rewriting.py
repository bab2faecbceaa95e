"""Writes limits into a pipeline file. Only the values change: comments and layout stay as they were."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping
from functools import reduce
from pathlib import Path
from typing import Any

from msgspec import Struct
from ruamel.yaml import YAML, events

from headway.authoring import split_source
from headway.authoring.files import read_bytes, read_text
from headway.authoring.yaml_file import program_in
from headway.core.errors import UsageError
from headway.core.program import Program
from headway.core.spec import PipelineSpec
from headway.insight.limits import Limits
from headway.insight.saving import save_text
from headway.runtime.option_errors import keys_to

_Edit = tuple[int, int, str]


class _Node(Struct):
    """A YAML value with its position in the text."""

    event: Any
    end: int
    last_value_end: int
    entries: dict[str, tuple[_Node, _Node]] = {}

    @property
    def start(self) -> int:
        return int(self.event.start_mark.index)


class Rewrite:
    """A pending rewrite of a file. It is made before the search, so that a bad file is refused early."""

    def __init__(self, program: Program, target: str | os.PathLike[str]) -> None:
        source = program.source
        if source is None or split_source(source)[0].endswith(".py"):
            raise UsageError(
                f"{program.spec.name} is not in a YAML file, and only YAML can be rewritten. Leave out "
                "--write, and pass the advised limits to each @stage."
            )
        self._source, self._target = Path(source), Path(target)
        self._wanted: Mapping[str, Limits] = {}
        self._text = read_text(self._source)
        self._newline = "\r\n" if b"\r\n" in read_bytes(self._source) else "\n"

    def save(self, limits: Mapping[str, Limits], *, has_history: bool = False) -> list[str]:
        """Write the new file, and return notes about it for the user."""
        self._wanted = limits
        text, spec = self._text, self._spec(self._text)
        if has_history and spec.named_after_file and self._target.resolve() != self._source.resolve():
            text = _with_name(text, spec.name)  # Unnamed, the copy would not share the original's history.
        # A stage that shares settings through an anchor may inherit a change, which another pass overrides.
        for _ in range(len(limits) + 2):
            if not (edits := list(self._edits(text, limits))):
                break
            for start, end, new in sorted(edits, reverse=True):
                text = text[:start] + new + text[end:]
        else:
            raise self._cannot_rewrite()
        save_text(self._target, text.replace("\n", self._newline))
        if self._target.resolve().parent == self._source.resolve().parent:
            return []
        return [f"Paths in {self._target} are relative to its own folder. Move it beside {self._source}."]

    def _spec(self, text: str) -> PipelineSpec:
        try:
            return program_in(text, self._source).spec
        except UsageError as error:
            raise self._cannot_rewrite() from error

    def _edits(self, text: str, limits: Mapping[str, Limits]) -> Iterator[_Edit]:
        root = _parse(text)
        for stage in (each for each in self._spec(text).stages if each.name in limits):
            have, want = Limits.of(stage).as_written(), limits[stage.name].as_written()
            if changes := {key: value for key, value in want.items() if have.get(key) != value}:
                try:
                    node = reduce(lambda outer, key: outer.entries[str(key)][1], keys_to(stage.name), root)
                except KeyError:
                    raise self._cannot_rewrite() from None
                yield from _edits_to_stage(node, changes, text)
            elif "attempt_timeout" in have and "attempt_timeout" not in want:
                raise self._cannot_rewrite()

    def _cannot_rewrite(self) -> UsageError:
        lines = "".join(
            f"\n  {name}: " + ", ".join(map(": ".join, limits.as_written().items()))
            for name, limits in self._wanted.items()
        )
        return UsageError(
            f"The limits cannot be written into {self._source}, whose stages share settings in a way that "
            f"they would change. {self._target} was not written. Copy them in yourself:{lines}"
        )


def _parse(text: str) -> _Node:
    stream = iter(YAML(typ="safe", pure=True).parse(text))
    return _parse_node(
        next(event for event in stream if isinstance(event, events.MappingStartEvent)), stream, text
    )


def _with_name(text: str, name: str) -> str:
    root = _parse(text)
    first = next(iter(root.entries.values()))[0]
    after = ", " if root.event.flow_style else "\n" + " " * first.event.start_mark.column
    return f"{text[: first.start]}name: {json.dumps(name, ensure_ascii=False)}{after}{text[first.start :]}"


def _parse_node(event: Any, stream: Iterator[Any], text: str) -> _Node:
    if not isinstance(event, events.CollectionStartEvent):
        end = event.start_mark.index + len(text[event.start_mark.index : event.end_mark.index].rstrip())
        return _Node(event, end, end)
    members = []
    while not isinstance(inner := next(stream), events.CollectionEndEvent):
        members.append(_parse_node(inner, stream, text))
    last = members[-1].end if members else event.end_mark.index
    node = _Node(event, inner.end_mark.index if event.flow_style else last, last)
    if isinstance(event, events.MappingStartEvent):
        pairs = zip(members[::2], members[1::2], strict=True)
        node.entries = {getattr(key.event, "value", ""): (key, value) for key, value in pairs}
    return node


def _edits_to_stage(stage: _Node, changes: dict[str, str], text: str) -> Iterator[_Edit]:
    added = [f"{key}: {value}" for key, value in changes.items() if key not in stage.entries]
    if isinstance(stage.event, events.AliasEvent):
        yield stage.start, stage.end, "{" + ", ".join([f"<<: *{stage.event.anchor} ", *added]) + "}"
        return
    for name in changes.keys() & stage.entries.keys():
        key, old = stage.entries[name]
        is_anchored = old.event.anchor and not isinstance(old.event, events.AliasEvent)
        anchor = f"&{old.event.anchor} " if is_anchored else ""
        # The comments of a budget that took several lines stay, above the one line that replaces it.
        comments = re.findall(r"(?<=\s)#.*", text[key.end : old.end])
        above = "".join(f"{comment}\n{' ' * key.event.start_mark.column}" for comment in comments)
        yield key.start, old.end, f"{above}{name}: {anchor}{changes[name]}"
    if added and stage.event.flow_style:
        yield stage.last_value_end, stage.last_value_end, "".join(f", {entry}" for entry in added)
    elif added:
        indent = " " * next(iter(stage.entries.values()))[0].event.start_mark.column
        line_end = (text + "\n").index("\n", stage.end)
        yield line_end, line_end, "".join(f"\n{indent}{entry}" for entry in added)
