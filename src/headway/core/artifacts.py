"""What a run's rows say of an output. Field names and defaults are part of the stored format."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from msgspec import Struct

if TYPE_CHECKING:
    pass


FINGERPRINT_CHARS = 16


class Blob(Struct, frozen=True, array_like=True, gc=False):
    digest: str
    """This is the SHA-256 of the bytes, in hex."""
    size: int


class SecretRef(Struct, frozen=True, array_like=True, gc=False):
    """Names the secret behind the next `count` masks of a stored text. With no `variable`, there is none."""

    variable: str
    fingerprint: str
    count: int


class Artifact(Struct, frozen=True, omit_defaults=True, gc=False):
    body: Blob
    format: Literal["text", "json"] = "text"
    """It is `json` if it was gated as JSON, gathered by a fan-out, or is a Python value other than text."""
    files: dict[str, Blob] | None = None
    """These are the files that the stage left in `HEADWAY_OUT`, by relative path."""
    types: str | None = None
    """The Python types that the stored form does not show, as `headway.runtime.typed_json` writes them."""
    secrets_at: tuple[tuple[int, int], ...] = ()
    """These are the offsets of each secret's first place in the body, so that any reader can mask it."""
    child_losses: tuple[str, ...] = ()
    """These sentences describe the items that were lost by the runs which its stage started."""
    masked: dict[str, tuple[SecretRef, ...]] | None = None
    """If it holds a step's arguments, these are the secrets that were masked in each of them."""

    @property
    def size(self) -> int:
        return self.body.size + sum(blob.size for blob in (self.files or {}).values())

    @property
    def fingerprint(self) -> str:
        """Return a prefix of the digest that is long enough for the journal's audit trail."""
        return self.body.digest[:FINGERPRINT_CHARS]
