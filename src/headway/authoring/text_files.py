"""This module opens a data file as a stream of text, in whichever encoding a spreadsheet saved it."""

from __future__ import annotations

import io
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from headway.authoring.files import open_bytes, over_limit
from headway.core.errors import UsageError

_SAMPLE_BYTES = 200_000
# Code pages of one byte a letter are left out: any bytes fit them, so a wrong guess would pass unseen.
_ENCODINGS = (
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "cp949",
    "cp932",
    "gb18030",
    "big5",
)
_LEAST_CONFIDENCE = 0.05
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_SAVE_AS = 'In a spreadsheet, save it as "CSV UTF-8".'


@contextmanager
def open_text(path: Path, limit: int) -> Iterator[IO[str]]:
    """Open a file of up to `limit` bytes, with its line endings as they are. The stream can seek."""
    with ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(open_bytes(path))
        if not file.seekable():
            pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
            while file.tell() <= limit and (chunk := pipe.read(_SAMPLE_BYTES)):
                file.write(chunk)
        if file.seek(0, io.SEEK_END) > limit:
            raise over_limit(path, limit)
        encoding = _encoding_of(file, path)
        file.seek(0)
        try:
            yield io.TextIOWrapper(file, encoding, newline="")
        except UnicodeError:
            raise UsageError(f"{path} is not UTF-8, and its encoding is not clear. {_SAVE_AS}") from None


def _encoding_of(file: IO[bytes], path: Path) -> str:
    """A file of which chardet is not sure must be UTF-8."""
    import chardet

    file.seek(0)
    if (head := file.read(_SAMPLE_BYTES)).startswith(_WORKBOOKS):
        raise UsageError(f"{path} is a workbook or an archive, not text. {_SAVE_AS}")
    guess = chardet.detect(head, include_encodings=_ENCODINGS, no_match_encoding=None)
    return guess["encoding"] if guess["encoding"] and guess["confidence"] > _LEAST_CONFIDENCE else "utf-8-sig"
