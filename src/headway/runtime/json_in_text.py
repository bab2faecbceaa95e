"""This module finds the JSON in a text such as a model's reply."""

from __future__ import annotations

import re

import msgspec

# Some chat templates put the opening tag in the prompt, so a reply has only this one.
_END_OF_THOUGHT = re.compile(r"</think(?:ing)?>")


def extract_json(text: str) -> str:
    """Return the JSON after a reply's reasoning or in its only JSON code fence, or else the whole reply."""
    if (thought := _END_OF_THOUGHT.search(text)) and not _is_json(text):
        answer = _out_of_fence(text[thought.end() :].strip())
        if _is_json(answer) or text.lstrip().startswith("<think"):
            return answer
    return _out_of_fence(text)


def _out_of_fence(text: str) -> str:
    if "```" not in text or _is_json(text):
        return text
    whole = re.fullmatch(r"```[a-zA-Z]*+(.*)```", text.strip(), re.DOTALL)
    if whole and _is_json(whole[1]):
        return whole[1].strip()
    # JSON has no line break inside a string, so a fence at the start of a line is never part of it.
    blocks = re.split(r"(?m)^[ \t]*+```[\w-]*+|```(?i:json)[ \t\r]*+$", text)[1::2]
    found = [block.strip() for block in blocks if _is_json(block)]
    return found[0] if len(found) == 1 else text


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return True
