"""This module reads the images and PDFs that go with a prompt, and writes them in each API's form."""

from __future__ import annotations

import re
from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

from msgspec import Struct

from headway.core.errors import UsageError
from headway.core.failures import FailureKind
from headway.core.quantities import format_size
from headway.models.request import ModelError

Part = dict[str, Any]
MAX_MEDIA_BYTES = 20_000_000
"""This limits a prompt's files together. In base64 they then fit Anthropic's limit of 32 MB a request."""
MAX_MEDIA_FILES = 100
KINDS = "a PNG, JPEG, GIF or WebP image, or a PDF"
PDF = "application/pdf"
_DATA_URL = re.compile(r"data:([\w/+.-]+);base64,")
_SIGNATURE = re.compile(
    rb"(?P<png>\x89PNG\r\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)"
    rb"|\s*(?P<pdf>%PDF-)",
    re.DOTALL,
)


class Media(Struct, frozen=True):
    name: str
    type: str
    data: bytes

    def __repr__(self) -> str:
        return f"Media({self.name})"

    def as_part(self) -> Part:
        """Return the file as a part of a message, in the form of Chat Completions."""
        url = f"data:{self.type};base64,{b64encode(self.data).decode()}"
        if self.type == PDF:
            return {"type": "file", "file": {"filename": f"{Path(self.name).stem}.pdf", "file_data": url}}
        return {"type": "image_url", "image_url": {"url": url}}


def type_of(data: bytes) -> str | None:
    """Return the media type that a file's first bytes show, since providers refuse a wrong one."""
    found = _SIGNATURE.match(data)
    return None if found is None else PDF if found.lastgroup == "pdf" else f"image/{found.lastgroup}"


def media_of(name: str, data: bytes) -> Media:
    if (media_type := type_of(data)) is None:
        raise UsageError(f"{name} is not {KINDS}. Convert it, or put its text in the prompt.")
    return Media(name, media_type, data)


def read_media(path: Path) -> Media:
    try:
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is not a file. Name each file to attach.")
        check_size([path.stat().st_size], str(path))
        return media_of(str(path), path.read_bytes())
    except (OSError, ValueError) as error:
        raise UsageError(f"{path} cannot be attached: {getattr(error, 'strerror', error)}.") from None


def within_limits(media: Iterable[Media]) -> list[Media]:
    """Collect the files, and stop reading at the first that is too many."""
    found: list[Media] = []
    for each in media:
        found.append(each)
        check_size([len(file.data) for file in found], each.name)
    return found


def check_size(sizes: Sequence[int], last: str) -> None:
    if len(sizes) > MAX_MEDIA_FILES or sum(sizes) > MAX_MEDIA_BYTES:
        raise UsageError(
            f"With {last}, the attachments are over the limit of {MAX_MEDIA_FILES} files and "
            f"{format_size(MAX_MEDIA_BYTES)} in all. Shrink them, or split them with for_each."
        )


def with_media(messages: list[Part], media: Sequence[Media]) -> list[Part]:
    """Put the files before the text of the last message, where models read them best."""
    if not media:
        return messages
    *earlier, last = messages
    if last["role"] != "user":
        raise UsageError("Files go with the last message, so its role must be user.")
    text = (
        [{"type": "text", "text": last["content"]}] if isinstance(last["content"], str) else last["content"]
    )
    return [*earlier, {**last, "content": [*(each.as_part() for each in media), *text]}]


def files_in(messages: list[Part]) -> list[tuple[str, str]]:
    """Return the media type and the base64 of each file in the messages."""
    parts = (part for each in messages if isinstance(each["content"], list) for part in each["content"])
    return list(filter(None, map(_file_in, parts)))


def _file_in(part: object) -> tuple[str, str] | None:
    inner = part.get("image_url") or part.get("file") if isinstance(part, dict) else None
    url = inner.get("url") or inner.get("file_data") if isinstance(inner, dict) else None
    found = _DATA_URL.match(url) if isinstance(url, str) else None
    return found and (found[1], found.string[found.end() :])


def in_form_of(api: str, messages: list[Part]) -> list[Part]:
    """Rewrite the files in the messages for an API, or for `gemini`."""
    return [
        {**each, "content": [_converted(part, api) for part in each["content"]]}
        if isinstance(each["content"], list)
        else each
        for each in messages
    ]


def _converted(part: Part, api: str) -> Part:
    if api == "chat" or (file := _file_in(part)) is None:
        return part
    media_type, encoded = file
    if api == "messages":
        source = {"type": "base64", "media_type": media_type, "data": encoded}
        return {"type": "document" if media_type == PDF else "image", "source": source}
    if api == "gemini":  # Its Chat Completions has no part for a file, and takes a PDF as it does an image.
        return (
            {"type": "image_url", "image_url": {"url": part["file"]["file_data"]}} if "file" in part else part
        )
    if "file" in part:
        return {"type": "input_file", **part["file"]}
    image = part["image_url"]
    return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail", "auto")}


def refuse_pdfs(messages: list[Part]) -> None:
    """Raise for an entry that would answer without reading a PDF."""
    if any(media_type == PDF for media_type, _ in files_in(messages)):
        message = (
            "It cannot read a PDF, so it was not asked. Attach the pages as images, or give it their text."
        )
        raise ModelError.of_kind(FailureKind.INVALID_REQUEST, message, harmless=True)


def pages_in(encoded: str) -> int | None:
    """Count the pages of a PDF that is given in base64."""
    from pypdf import PdfReader

    try:
        return len(PdfReader(BytesIO(b64decode(encoded))).pages)
    except Exception:  # A damaged file can make pypdf raise nearly anything.
        return None
