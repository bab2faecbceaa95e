"""Turns what a person gave into an answer, and checks it against the rules of its wait."""

from __future__ import annotations

import io
from contextlib import suppress
from typing import Any

import msgspec

from headway.core.errors import UsageError
from headway.core.spec import Gate
from headway.execution.content import complaint_about
from headway.execution.python.values import Format, Value
from headway.runtime.json_data import as_json

MAX_ANSWER_BYTES = 16 * 2**20


def as_answer(given: Any) -> Value:
    """Text and bytes are kept as they are. Any other value becomes JSON."""
    if isinstance(given, str | bytes):
        try:
            value = Value(given.encode() if isinstance(given, str) else given, Format("text"))
        except UnicodeEncodeError:
            raise UsageError("The answer is not valid Unicode. Give it as bytes, or mend it.") from None
    else:
        value = Value(msgspec.json.encode(as_json(given)), Format("json"))
    if len(value.data) > MAX_ANSWER_BYTES:
        raise UsageError("The answer is over 16 MiB, the limit. Give one that points to it.")
    return value


def fitted(value: Value, gate: Gate) -> Value:
    """Return the answer in the form in which it passes the gate, or raise `UsageError` with the reason.

    Under a schema, text is read as JSON, or else as a string, so that a person can type `b` for `"b"`.
    """
    forms = [value]
    if gate.json or gate.schema is not None:
        forms = [Value(value.data, Format("json"))]
    if gate.schema is not None and value.format.name == "text":
        with suppress(UnicodeDecodeError):
            forms.append(Value(msgspec.json.encode(value.data.decode()), Format("json")))
    complaints = []
    for form in forms:
        if (complaint := complaint_about(io.BytesIO(form.data), gate)) is None:
            return form
        complaints.append(complaint)
    looks_like_json = value.data.lstrip()[:1] in tuple(bytes([mark]) for mark in b'{["-0123456789')
    raise UsageError(complaints[0 if looks_like_json else -1].replace("The output", "The answer"))
