"""Checks that a stream is one JSON value, a piece at a time, and builds nothing from it.

msgspec does the judging. What is sound so far is replaced by a short text that can go on in the same ways.
"""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable

import msgspec

_skim = msgspec.json.Decoder(msgspec.Raw).decode
_ALL_BUT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_CLOSERS = bytes.maketrans(b"[{", b"]}")
_POSITION = re.compile(r"(?<=\(byte )\d+")
_LONGEST_ESCAPE = len(r"\ud83d\ude00")
_LONG_TOKEN = re.compile(
    rb"""(") (?: [^"\\\x00-\x1f]+ | \\["\\/bfnrt]
               | \\u(?i: (?!d[89a-f])[\da-f]{4} )
               | \\u(?i: d[89ab][\da-f]{2} ) \\u(?i: d[c-f][\da-f]{2} ) )* ("|.*)
       | ([ \t\r\n]) [ \t\r\n]+
       | (\d\d) \d+""",
    re.VERBOSE | re.DOTALL,
)
"""Its groups are what must stay of a string, of white space or of a number."""


def check_syntax(chunks: Iterable[bytes]) -> None:
    """Raises `msgspec.DecodeError`, `UnicodeDecodeError` or `RecursionError`."""
    text, size, utf8 = b"", 0, codecs.getincrementaldecoder("utf-8")()
    try:
        for chunk in chunks:
            utf8.decode(chunk)
            text, size = _with_short_tokens(_after_last_comma(text)) + chunk, size + len(chunk)
        _skim(text)
    except msgspec.DecodeError as error:
        message = _POSITION.sub(lambda found: str(int(found[0]) + size - len(text)), str(error))
        raise msgspec.DecodeError(message) from None


def _after_last_comma(text: bytes) -> bytes:
    """`[{"a": 1, "b` becomes `[{"":0, "b`."""
    unescaped = text.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in text else text
    end, quotes = len(text), unescaped.count(b'"')
    while (comma := unescaped.rfind(b",", 0, end)) >= 0:
        quotes -= unescaped.count(b'"', comma, end)
        if quotes % 2 == 0:
            opened = _left_open(unescaped[:comma])
            member = b'"":0' if opened.endswith(b"{") else b"0"
            _skim(text[: comma + 1] + member + opened[::-1].translate(_CLOSERS))
            return opened.replace(b"{", b'{"":') + b"0" + text[comma:]
        end = unescaped.rfind(b'"', 0, comma)
        quotes -= 1
    return text


def _left_open(unescaped: bytes) -> bytes:
    structure = unescaped.translate(None, _ALL_BUT_STRUCTURE).replace(b'""', b"")
    brackets, opened = b"".join(structure.split(b'"')[::2]), bytearray()
    for _ in range(4):  # Spares the loop below nearly all of its work.
        brackets = brackets.replace(b"[]", b"").replace(b"{}", b"")
    for bracket in brackets:
        if bracket in b"[{":
            opened.append(bracket)
        else:
            del opened[-1:]
    return bytes(opened)


def _with_short_tokens(text: bytes) -> bytes:
    try:
        _skim(text)
    except msgspec.DecodeError as error:
        # A fault at the very end may only be a token that the next chunk finishes.
        if (found := _POSITION.search(str(error))) and int(found[0]) < len(text) - _LONGEST_ESCAPE:
            raise
    return _LONG_TOKEN.sub(rb"\1\2\3\4", text)
