"""This module combines the failures of all the entries of a chain into one error."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from headway.core.errors import AllModelsFailed
from headway.core.failures import LEAVES_DOUBT, Failure, FailureClass, FailureKind
from headway.core.spec import ModelEntry
from headway.models.callers import CallContext
from headway.models.endpoints import public_url
from headway.models.providers import name_of
from headway.runtime.masking import mask


class FailedEntry(Struct, frozen=True):
    entry: ModelEntry
    error: Exception
    failure: Failure
    caused_by_own_load: bool = False
    asked: bool = True


def summarize(
    failed: list[FailedEntry], chain: Sequence[ModelEntry], unasked: list[ModelEntry], context: CallContext
) -> AllModelsFailed:
    lines = [
        f"{_label(each.entry, chain)} [{each.failure.kind}]: {each.failure.message}".lstrip()
        for each in failed
    ]
    skipped = "It was not asked, since the effect may already have happened."
    lines += [f"{name_of(entry)}: {skipped}" for entry in unasked]
    message = mask(lines[0] if len(lines) == 1 else "\n  ".join(["No model answered.", *lines]))
    error = AllModelsFailed(message, [(name_of(each.entry), each.error) for each in failed])
    harmless = all(each.failure.harmless for each in failed)
    vars(error)["failure"] = replace(
        _overall_failure(failed, context), message=message, harmless=harmless, calls=1
    )
    return error


def _label(entry: ModelEntry, chain: Sequence[ModelEntry]) -> str:
    """Return an entry's name, with its address if the chain has the same model at another address too."""
    url = entry.base_url
    if url and any(other.model == entry.model and other.base_url != url for other in chain):
        return f"{name_of(entry)} at {public_url(url) if '://' in url else url}"
    return name_of(entry)


def _overall_failure(failed: Sequence[FailedEntry], context: CallContext) -> Failure:
    """Choose the failure that decides retries: a chain is retried as soon as any of its entries can be."""
    transient = [each for each in failed if each.failure.failure_class is FailureClass.TRANSIENT]
    logical = [each for each in failed if each.failure.failure_class is FailureClass.LOGICAL]
    chosen = min(logical or transient, key=lambda each: each.failure.retry_after or 0.0, default=None)
    # An entry with no key is often meant for other machines, so any other failure is more relevant.
    most_relevant = min(failed, key=lambda each: each.failure.kind is FailureKind.AUTH and not each.asked)
    failure = (chosen or most_relevant).failure
    if chosen is not None and not chosen.asked and (failure.retry_after or 0.0) >= context.time_for_retries():
        failure = replace(failure, exhausted=True)
    if context.stage_context is None or not context.stage_context.effect:
        return failure
    # What became of the effect matters more than which entry will recover first.
    acted = [each.failure for each in failed if not each.failure.harmless]
    worst = next((other for other in acted if other.kind in LEAVES_DOUBT or other.killed), None)
    return worst or (failure if context.may_repeat or not acted else acted[0])
