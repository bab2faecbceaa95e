"""This module hands a prompt's images and PDFs to an agent CLI."""

from __future__ import annotations

import json
from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from headway.models import media
from headway.models.request import Message


@contextmanager
def with_files(argv: list[str], prompt: str, messages: list[Message]) -> Iterator[tuple[list[str], str]]:
    """Give the command line and the stdin that hand the agent the prompt and the messages' files."""
    if not (files := media.files_in(messages)):
        yield argv, prompt
    elif argv[0] == "claude":
        turns = (each["content"] for each in media.in_form_of("messages", messages))
        blocks = [part for turn in turns if isinstance(turn, list) for part in turn if "source" in part]
        message = {"role": "user", "content": [*blocks, {"type": "text", "text": prompt}]}
        line = json.dumps({"type": "user", "message": message})
        yield [*argv, "--input-format", "stream-json"], f"{line}\n"
    else:
        with TemporaryDirectory() as folder:
            flags, end = [], argv.index("--")
            for number, (media_type, encoded) in enumerate(files):
                path = Path(folder, f"{number}.{media_type.rpartition('/')[2]}")
                path.write_bytes(b64decode(encoded))
                flags.append(f"--image={path}")
            yield [*argv[:end], *flags, *argv[end:]], prompt
