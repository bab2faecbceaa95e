"""This module enforces spend caps. A call reserves its worst case (a hold), and settles its cost after.

The request of a process that died may have been billed, so its hold counts as spent, and other calls do
not wait for it. A child run spends under its parents' caps as well as its own.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from math import inf
from pathlib import Path

from msgspec import Struct

from headway.core.errors import PermanentError
from headway.core.failures import Failure, FailureClass, FailureKind
from headway.core.state import ParentStage
from headway.runtime.clock import active_clock
from headway.runtime.context import StageContext, has_cap
from headway.store import Store, open_store
from headway.store.presence import Presence

_KIND = "spend"
_DAY = 86400
_SETTLING_SECONDS = 5.0
_ROUNDING = 1e-9
_LEAST_BUDGET = 0.0001


class _Holder(Struct, frozen=True, array_like=True):
    process: str
    """This is the process's name in the `Presence` of the cap's home."""
    unit: str
    attempt: int


class _Account(Struct, omit_defaults=True):
    spent: float = 0.0
    holds: dict[str, tuple[float, float]] = {}
    """This maps a hold's id to its amount, and to the time by which its call must have ended."""
    so_far: dict[str, float] = {}
    """This maps a hold's id to what its agent has spent so far, which is charged if the hold is lost."""
    holders: dict[str, _Holder] = {}


class _Cap(Struct, frozen=True):
    store: Store
    label: str
    key: str
    limit: float
    expires_at: float


class Hold(Struct, frozen=True):
    id: str
    amount: float
    caps: tuple[_Cap, ...]


class SpendRefused(PermanentError):
    """A spend cap refused a call. Unlike a user's `PermanentError`, this does not mean that nothing ran."""

    def __init__(self, message: str) -> None:
        super().__init__(message, kind="spend")
        self.failure = Failure(FailureClass.PERMANENT, FailureKind.SPEND, message)


def unpriced(model: str) -> SpendRefused:
    advice = (
        "Give it a price in USD per million tokens, in models or exec's --model: "
        f"{{model: {model}, price: {{input: 3, output: 15}}}}. For govern, pass price."
    )
    return unbounded(f"The price of {model} is not known", advice)


def unbounded(cause: str, advice: str) -> SpendRefused:
    return SpendRefused(f"{cause}, so the spend cap could not hold and the call was not made. {advice}")


def hold(store: Store, context: StageContext, worst_case: float | Callable[[float], float]) -> Hold | None:
    """Reserve `worst_case`. Return None if calls in flight block it, and raise if waiting cannot help.

    A function is given what is left under the caps, and returns the worst case of a call that is cut to fit.
    """
    caps = _caps(store, context)
    if callable(worst_case) or len(caps) > 1:
        # Reading every cap first finds a refusal behind a cap that is busy, and spares undoing a write.
        balances = [_balance(cap, _read(cap), context) for cap in caps]
        if callable(worst_case):
            worst_case = worst_case(min(left for left, _ in balances))
        if not all([_fits(cap, each, worst_case) for cap, each in zip(caps, balances, strict=True)]):  # noqa: C419
            return None
    wanted = Hold(os.urandom(8).hex(), worst_case, caps)
    with ExitStack() as undo:
        for cap in wanted.caps:
            if not _take(cap, wanted, context):
                return None
            undo.callback(settle, Hold(wanted.id, worst_case, (cap,)), 0.0)
        undo.pop_all()
    return wanted


def hold_what_is_left(store: Store, context: StageContext, at_most: float = inf) -> Hold | None:
    """Reserve what is left under the caps, for an agent that takes that amount as its own budget."""
    balances = _balances_for_agent(store, context)
    wanted = min(at_most, *(left for left, _ in balances))
    free = min(wanted, *(left - in_flight for left, in_flight in balances))
    # An agent that runs out halfway wastes all it spent, so it waits until half of its budget is free.
    return hold(store, context, max(free if free >= wanted / 2 else wanted, _LEAST_BUDGET))


def left_for_agent(store: Store, context: StageContext) -> float:
    return min(left for left, _ in _balances_for_agent(store, context))


def _balances_for_agent(store: Store, context: StageContext) -> list[tuple[float, float]]:
    caps = _caps(store, context)
    balances = [_balance(cap, _read(cap), context) for cap in caps]
    for cap, (left, _) in zip(caps, balances, strict=True):
        if left < _LEAST_BUDGET:
            raise SpendRefused(
                f"{cap.label} of {_usd(cap.limit)} is used up, so it was not started. Raise it to go on."
            )
    return balances


def settle(held: Hold, cost: float) -> None:
    def change(account: _Account | None) -> tuple[_Account, None]:
        account = account or _Account()
        account.holds.pop(held.id, None)
        account.so_far.pop(held.id, None)
        account.holders.pop(held.id, None)
        account.spent += cost
        return account, None

    for cap in held.caps:
        cap.store.shared.update(_KIND, cap.key, _Account, change, expires_at=cap.expires_at)


def note_progress(held: Hold, cost: float) -> None:
    def change(account: _Account | None) -> tuple[_Account | None, None]:
        if account is not None and held.id in account.holds:
            account.so_far[held.id] = max(min(cost, held.amount), account.so_far.get(held.id, 0.0))
        return account, None

    for cap in held.caps:
        cap.store.shared.update(_KIND, cap.key, _Account, change, expires_at=cap.expires_at)


def record_reported(store: Store, context: StageContext, cost_usd: float) -> None:
    """Count what a stage says it spent."""
    if 0 < cost_usd < inf:
        settle(Hold("", cost_usd, _caps(store, context)), cost_usd)


def reached_cap(store: Store, context: StageContext, *, allowing_zero: bool = False) -> str | None:
    """Describe a cap that is used up, if any. With `allowing_zero`, a cap of 0 counts only after a cost."""
    for cap in _caps(store, context):
        left, _ = _balance(cap, _read(cap), context)
        if left <= _ROUNDING and (left < cap.limit or not allowing_zero):
            return f"{cap.label} of {_usd(cap.limit)} is used up"
    return None


def _caps(store: Store, context: StageContext) -> tuple[_Cap, ...]:
    *parents, own = context.lineage()
    caps = _caps_of(own, store, "")
    for parent in reversed(parents):
        if has_cap(parent):
            is_shared = parent.store_url == store.url and (store.url or parent.home == context.home)
            theirs = store if is_shared else open_store(parent.home, parent.store_url or "")
            caps += _caps_of(parent, theirs, f' (in "{parent.pipeline}", which started this run)')
    # A pipeline that runs itself has one account for the day, which must be charged once.
    tightest = {(cap.store, cap.key): cap for cap in sorted(caps, key=lambda cap: -cap.limit)}
    return tuple(cap for cap in caps if tightest[cap.store, cap.key] is cap)


def _caps_of(stage: ParentStage, store: Store, whose: str) -> list[_Cap]:
    now = active_clock.get().wall()
    today = datetime.fromtimestamp(now, UTC).date()
    # A run can be retried long after it ended, and its spending must still count then.
    kept = now + 366 * _DAY
    caps = (
        ("stage", f"{stage.run_id} {stage.stage}", stage.spend_stage, kept),
        *(("group", f"{stage.run_id} {group}", cap, kept) for group, cap in stage.spend_groups),
        ("run", stage.run_id, stage.spend_run, kept),
        ("day", f"{today} {stage.pipeline}", stage.spend_day, now + 2 * _DAY),
    )
    return [
        _Cap(store, f"The {scope}'s spend cap{whose}", f"{scope} {key}", limit, until)
        for scope, key, limit, until in caps
        if limit is not None
    ]


def _read(cap: _Cap) -> _Account:
    return cap.store.shared.get(_KIND, cap.key, _Account) or _Account()


def _take(cap: _Cap, wanted: Hold, context: StageContext) -> bool:
    ends_at = active_clock.get().wall() + context.remaining + _SETTLING_SECONDS
    process = _presence(cap.store.home, os.getpid()).announce_until(min(ends_at, cap.expires_at))
    holder = _Holder(process, _unit(context), context.attempt)

    def change(account: _Account | None) -> tuple[_Account, bool]:
        account = account or _Account()
        if fits := _fits(cap, _balance(cap, account, context), wanted.amount):
            account.holds[wanted.id], account.holders[wanted.id] = (wanted.amount, ends_at), holder
        return account, fits

    return cap.store.shared.update(_KIND, cap.key, _Account, change, expires_at=cap.expires_at)


@cache
def _presence(home: Path, pid: int) -> Presence:
    """Return this process's own `Presence`. The cache is keyed by `pid`, so a forked child gets another."""
    return Presence(home)


def _unit(context: StageContext) -> str:
    return f"{context.run_id} {context.path}"


def _balance(cap: _Cap, account: _Account, context: StageContext) -> tuple[float, float]:
    """Return what is left of the cap, and how much of that is held by calls in flight."""
    now, unit, presence = active_clock.get().wall(), _unit(context), _presence(cap.store.home, os.getpid())
    dead = set(filter(presence.has_died, {holder.process for holder in account.holders.values()}))
    lost = in_flight = 0.0
    for key, (amount, ends_at) in account.holds.items():
        holder = account.holders.get(key)
        # A death on another machine cannot be seen, but a unit's attempts never overlap.
        if ends_at <= now or (
            holder and (holder.process in dead or (holder.unit == unit and holder.attempt < context.attempt))
        ):
            lost += account.so_far.get(key, amount)
        else:
            in_flight += amount
    return cap.limit - account.spent - lost, in_flight


def _fits(cap: _Cap, balance: tuple[float, float], amount: float) -> bool:
    if amount == 0:
        return True
    left, in_flight = balance
    if amount > left + _ROUNDING:
        or_ask_less = ", or lower max_tokens" if left > _ROUNDING else ""
        raise SpendRefused(
            f"{cap.label} of {_usd(cap.limit)} has {_usd(max(left, 0))} left, and this call could cost "
            f"{_usd(amount)}, so it was not made. Raise the cap{or_ask_less}."
        )
    return amount <= left - in_flight + _ROUNDING


def _usd(amount: float) -> str:
    return f"${amount:.2f}" if amount >= 1 or round(amount, 2) == amount else f"${Decimal(f'{amount:.3g}'):f}"
