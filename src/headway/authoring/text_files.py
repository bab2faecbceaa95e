"""This module opens a data file as a stream of text, in whichever encoding a spreadsheet saved it."""

from __future__ import annotations

import codecs
import io
import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from headway.authoring.files import open_bytes, over_limit
from headway.core.errors import UsageError

_CHUNK_BYTES = 2**16
_CODE_PAGES = ("cp1252", "cp1250", "cp1251", "cp949", "cp932", "gb18030", "big5")
_LEAST_CONFIDENCE = 0.01
_WORD = re.compile(rb"[^\s,;]+")
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_SAVE_AS = 'In a spreadsheet, save it as "CSV UTF-8".'


@contextmanager
def open_text(path: Path, limit: int) -> Iterator[IO[str]]:
    """Open a file of up to `limit` bytes, with its line endings as they are. The stream can seek."""
    with ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(open_bytes(path))
        if not file.seekable():
            pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
            while file.tell() <= limit and (chunk := pipe.read(_CHUNK_BYTES)):
                file.write(chunk)
        if file.seek(0, io.SEEK_END) > limit:
            raise over_limit(path, limit)
        encoding = _encoding_of(file, path)
        file.seek(0)
        try:
            yield io.TextIOWrapper(file, encoding, newline="")
        except UnicodeError:
            raise UsageError(f"{path} is not all in one encoding. {_SAVE_AS}") from None


def _encoding_of(file: IO[bytes], path: Path) -> str:
    if (head := next(_chunks(file), b"")).startswith(_WORKBOOKS):
        raise UsageError(f"{path} is a workbook or an archive, not text. {_SAVE_AS}")
    unicode = json.detect_encoding(head)
    try:
        for _ in codecs.iterdecode(_chunks(file), unicode):
            pass
    except UnicodeError:
        return _code_page_of(file, path)
    return unicode


def _code_page_of(file: IO[bytes], path: Path) -> str:
    import chardet

    # Given whole rows, chardet judges by their English, and so misreads a few Korean names among them.
    file.seek(0)
    sample = bytearray()
    while len(sample) < _CHUNK_BYTES and (lines := file.readlines(_CHUNK_BYTES)):
        sample += b"".join(word + b" " for word in _WORD.findall(b"".join(lines)) if not word.isascii())
    guess = chardet.detect(sample, include_encodings=_CODE_PAGES, no_match_encoding=None)
    if guess["encoding"] is None or guess["confidence"] < _LEAST_CONFIDENCE:
        raise UsageError(f"{path} is not UTF-8 text, and its encoding is not clear. {_SAVE_AS}")
    return guess["encoding"]


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    return iter(partial(file.read, _CHUNK_BYTES), b"")
