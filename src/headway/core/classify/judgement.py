"""Weighs the evidence about one failure: an exact code, then the status, and wording last."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache

from headway.core.classify.vocabulary import (
    BROAD_CODES,
    CODE_OUTRANKS,
    EXACT_CODES,
    STATUS_MENTIONS,
    STATUSES,
    WORDINGS,
)
from headway.core.failures import FailureKind

READ_CHARS = 8000
# Not part of a path, a file's name, a call or an assignment.
_CODE_IN_TEXT = (
    r"(?<![/\w-])(?:[A-Za-z]++(?:_[A-Za-z]++)++|(?:[A-Z]++[a-z]++){2,}+|UNAVAILABLE|UNAUTHENTICATED)"
    r"(?![\w/=-]|\.\w)"
)


def judge(text: str, broad: FailureKind | None = None, codes: Sequence[str] = ()) -> FailureKind | None:
    """`broad` is what the status or the exception's type says; `codes` are the provider's own."""
    lowered = text.lower()
    if _can_never_fit(lowered):
        return FailureKind.CONTEXT_LENGTH
    plain_codes = [code.replace("_", "").lower() for code in codes]
    if exact := next((EXACT_CODES[code] for code in plain_codes if code in EXACT_CODES), None):
        return exact
    named = [BROAD_CODES[code] for code in plain_codes if code in BROAD_CODES]
    broad = next((kind for kind in named if broad is None or kind in CODE_OUTRANKS.get(broad, ())), broad)
    for wording in WORDINGS:
        if broad in wording.narrows and any_line_of(wording.patterns).search(lowered):
            return wording.kind
    return broad


def judge_text(text: str, broad: FailureKind | None = None) -> FailureKind | None:
    """For an error known only by its words, which may mention a status and codes."""
    return judge(text, kind_of_status(status_in(text)) or broad, codes_in(text))


def kind_of_status(status: int | None) -> FailureKind | None:
    if status is None or not 400 <= status <= 599:
        return None
    return STATUSES.get(status, FailureKind.INVALID_REQUEST if status < 500 else FailureKind.SERVER_ERROR)


def status_in(text: str) -> int | None:
    # In "order 404 not found" the number is the order's; a status line capitalises its phrase.
    text = re.sub(r"(?<=[a-z] 404)(?<!rror 404) not found", " is missing", text)
    match = any_line_of(STATUS_MENTIONS).search(text.lower())
    return int(match[match.lastindex or 0]) if match else None


def codes_in(text: str) -> list[str]:
    """Words shaped like `insufficient_quota` or `ThrottlingException`."""
    return re.findall(_CODE_IN_TEXT, text)


def both_ends(text: str, limit: int = READ_CHARS) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]} … {text[-(limit // 2) :]}"


@cache
def any_line_of(patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(line.strip() for line in patterns.strip().splitlines()), re.DOTALL)


def _can_never_fit(lowered: str) -> bool:
    """One request that is larger than a whole minute's allowance."""
    match = re.search(r"\(tpm\): limit (\d{1,12}), (?:used \d{1,12}, )?requested ~?(\d{1,12})", lowered)
    return match is not None and 0 < int(match[1]) < int(match[2])
