"""This module turns the arguments of `Models.ask` into messages."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from headway.core.errors import UsageError
from headway.models.media import Media, media_of, read_media, with_media, within_limits
from headway.models.request import Message

_File = str | os.PathLike[str] | bytes
Files = Sequence[_File] | _File
Prompt = str | Sequence[Mapping[str, Any]]


def messages_of(prompt: Prompt, system: str | None, attach: Files) -> list[Message]:
    return with_media(_messages(prompt, system), _media(attach))


def _messages(prompt: Prompt, system: str | None) -> list[Message]:
    turns = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    is_list = isinstance(turns, Sequence) and len(turns) > 0
    if not is_list or not all(
        isinstance(turn, Mapping) and turn.keys() >= {"role", "content"} for turn in turns
    ):
        raise UsageError(
            'Ask with text, or with a list of messages such as {"role": "user", "content": "Hello"}.'
        )
    if isinstance(prompt, str) and not prompt.strip():
        raise UsageError("The prompt is empty.")
    return [*([{"role": "system", "content": system}] if system else []), *map(dict, turns)]


def _media(attach: Files) -> list[Media]:
    files = [attach] if isinstance(attach, str | bytes | os.PathLike) else attach
    return within_limits(
        media_of(f"attach[{index}]", file) if isinstance(file, bytes) else read_media(Path(file).expanduser())
        for index, file in enumerate(files)
    )
