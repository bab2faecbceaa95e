"""Spend caps. A call holds its worst case in the store before it is made, and settles up after.

A hold that outlives its call's limit belongs to a process that died. The request may well have been
billed, so from then on the hold counts as spent: nobody waits for it, and nobody forgets it.
"""

from __future__ import annotations

import os
from datetime import UTC, datetime
from decimal import Decimal
from math import inf

from msgspec import Struct

from headway.clock import active_clock
from headway.context import StageContext
from headway.core.failures import Failure, FailureClass, FailureKind
from headway.errors import PermanentError
from headway.store import Store

_KIND = "spend"
_DAY = 86400
_SETTLING_SECONDS = 5.0
_ROUNDING = 1e-9
_LEAST_BUDGET = 0.0001


class _Account(Struct, omit_defaults=True):
    spent: float = 0.0
    holds: dict[str, tuple[float, float]] = {}
    """By id: the amount, and when its call must have ended."""
    so_far: dict[str, float] = {}
    """By id: what an agent has shown that it spent, which counts in place of its hold if that is lost."""


class _Cap(Struct, frozen=True):
    label: str
    key: str
    limit: float
    expires_at: float


class Hold(Struct, frozen=True):
    id: str
    amount: float
    caps: tuple[_Cap, ...]


class SpendRefused(PermanentError):
    """A call was not made. Unlike a user's `PermanentError`, it does not vouch that a stage did nothing."""

    def __init__(self, message: str) -> None:
        super().__init__(message, kind="spend")
        self.failure = Failure(FailureClass.PERMANENT, FailureKind.SPEND, message)


def is_capped(context: StageContext | None) -> bool:
    return context is not None and (context.spend_stage, context.spend_run, context.spend_day) != (None,) * 3


def unpriced(model: str) -> SpendRefused:
    return SpendRefused(
        f"The price of {model} is not known, so the spend cap could not hold and the call was not made. "
        "Give it a price: {input, output}, in USD per million tokens."
    )


def unbounded(cause: str, advice: str) -> SpendRefused:
    return SpendRefused(f"{cause}, so the spend cap could not hold and the call was not made. {advice}")


def hold(store: Store, context: StageContext, worst_case: float) -> Hold | None:
    """None if only calls in flight are in the way. Raises `SpendRefused` if waiting cannot help."""
    wanted = Hold(os.urandom(8).hex(), worst_case, _caps(context))
    now = active_clock.get().wall()
    # Reading first keeps those who wait from writing, and finds a refusal behind a cap that is only busy.
    if not all([_fits(cap, _read(store, cap), worst_case, now) for cap in wanted.caps]):  # noqa: C419
        return None
    ends_at = now + context.remaining + _SETTLING_SECONDS
    taken: list[_Cap] = []
    try:
        for cap in wanted.caps:
            if not _take(store, cap, wanted, now, ends_at):
                return None
            taken.append(cap)
    finally:
        if len(taken) < len(wanted.caps):
            settle(store, Hold(wanted.id, worst_case, tuple(taken)), 0.0)
    return wanted


def hold_what_is_left(store: Store, context: StageContext, at_most: float = inf) -> Hold | None:
    """For an agent, which is given the amount as its own budget."""
    now = active_clock.get().wall()
    caps = _caps(context)
    balances = [_balance(cap, _read(store, cap), now) for cap in caps]
    for cap, (left, _) in zip(caps, balances, strict=True):
        if left < _LEAST_BUDGET:
            raise SpendRefused(
                f"{cap.label} of {_usd(cap.limit)} is used up, so it was not started. Raise it to go on."
            )
    wanted = min(at_most, *(left for left, _ in balances))
    free = min(wanted, *(left - in_flight for left, in_flight in balances))
    # An agent that runs out halfway wastes all it spent, so it waits rather than start on scraps.
    return hold(store, context, max(free if free >= wanted / 2 else wanted, _LEAST_BUDGET))


def settle(store: Store, held: Hold, cost: float) -> None:
    def change(account: _Account | None) -> tuple[_Account, None]:
        account = account or _Account()
        account.holds.pop(held.id, None)
        account.so_far.pop(held.id, None)
        account.spent += cost
        return account, None

    for cap in held.caps:
        store.shared.update(_KIND, cap.key, _Account, change, expires_at=cap.expires_at)


def note_progress(store: Store, held: Hold, cost: float) -> None:
    def change(account: _Account | None) -> tuple[_Account | None, None]:
        if account is not None and held.id in account.holds:
            account.so_far[held.id] = max(min(cost, held.amount), account.so_far.get(held.id, 0.0))
        return account, None

    for cap in held.caps:
        store.shared.update(_KIND, cap.key, _Account, change, expires_at=cap.expires_at)


def record_reported(store: Store, context: StageContext, cost_usd: float) -> None:
    """Count what a stage says it spent."""
    if 0 < cost_usd < inf:
        settle(store, Hold("", cost_usd, _caps(context)), cost_usd)


def refuse_if_stage_is_spent(store: Store, context: StageContext) -> None:
    """For a stage whose calls Headway cannot see: no new attempt or item once its own cap is used up."""
    if context.spend_stage is not None:
        cap = _caps(context)[0]
        left, _ = _balance(cap, _read(store, cap), active_clock.get().wall())
        if left <= _ROUNDING and left < cap.limit:
            raise PermanentError(
                f"{cap.label} of {_usd(cap.limit)} is used up. Raise it to go on.", kind="spend"
            )


def _caps(context: StageContext) -> tuple[_Cap, ...]:
    now = active_clock.get().wall()
    today = datetime.fromtimestamp(now, UTC).date()
    # A run can be retried long after it ended, and its spending must still count then.
    kept = now + 366 * _DAY
    caps = (
        ("The stage's spend cap", f"stage {context.run_id} {context.stage}", context.spend_stage, kept),
        ("The run's spend cap", f"run {context.run_id}", context.spend_run, kept),
        ("The day's spend cap", f"day {today} {context.pipeline}", context.spend_day, now + 2 * _DAY),
    )
    return tuple(_Cap(label, key, limit, until) for label, key, limit, until in caps if limit is not None)


def _read(store: Store, cap: _Cap) -> _Account:
    return store.shared.get(_KIND, cap.key, _Account) or _Account()


def _take(store: Store, cap: _Cap, wanted: Hold, now: float, ends_at: float) -> bool:
    def change(account: _Account | None) -> tuple[_Account, bool]:
        account = account or _Account()
        if fits := _fits(cap, account, wanted.amount, now):
            account.holds[wanted.id] = (wanted.amount, ends_at)
        return account, fits

    return store.shared.update(_KIND, cap.key, _Account, change, expires_at=cap.expires_at)


def _balance(cap: _Cap, account: _Account, now: float) -> tuple[float, float]:
    """What is left of the cap, and how much of that calls in flight hold."""
    lost = sum(
        account.so_far.get(key, amount) for key, (amount, ends_at) in account.holds.items() if ends_at <= now
    )
    in_flight = sum(amount for amount, ends_at in account.holds.values() if ends_at > now)
    return cap.limit - account.spent - lost, in_flight


def _fits(cap: _Cap, account: _Account, amount: float, now: float) -> bool:
    if amount == 0:
        return True
    left, in_flight = _balance(cap, account, now)
    if amount > left + _ROUNDING:
        or_ask_less = ", or lower max_tokens" if left > _ROUNDING else ""
        raise SpendRefused(
            f"{cap.label} of {_usd(cap.limit)} has {_usd(max(left, 0))} left, and this call could cost "
            f"{_usd(amount)}, so it was not made. Raise the cap{or_ask_less}."
        )
    return amount <= left - in_flight + _ROUNDING


def _usd(amount: float) -> str:
    return f"${amount:.2f}" if amount >= 1 or round(amount, 2) == amount else f"${Decimal(f'{amount:.3g}'):f}"
