"""`headway.retry`: the rules that stages retry by, around any function."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from types import CoroutineType
from typing import Any, overload

from msgspec.structs import replace

from headway.core.errors import DeadlineExceeded, UsageError
from headway.core.quantities import Duration, parse_duration
from headway.core.spec import RetryPolicy
from headway.policies.calls import RecordedTry
from headway.policies.children import raise_after_last_retry
from headway.policies.classify import classify
from headway.policies.deadline import DeadlinePerCall, remaining
from headway.policies.layers import Layer, give_up
from headway.policies.stage import current_stage, current_store, off_the_loop
from headway.policies.wrapping import Args, Function, Kwargs, name_of, wrap
from headway.runtime.clock import active_clock

Rule = str | re.Pattern[str] | type[BaseException]
_Classes = tuple[type[BaseException], ...]
_ANYTHING = ("",)
_DEFAULT = RetryPolicy()


@overload
def retry(function: Function, /) -> Function: ...


@overload
def retry(
    *,
    attempts: int = ...,
    base: Duration = ...,
    cap: Duration = ...,
    factor: float = ...,
    jitter: bool = ...,
    within: Duration | None = ...,
    on: Rule | Iterable[Rule] = ...,
    never: Rule | Iterable[Rule] = ...,
) -> Callable[[Function], Function]: ...


def retry(
    function: Callable[..., Any] | None = None,
    /,
    *,
    attempts: int = _DEFAULT.attempts,
    base: Duration = _DEFAULT.base,
    cap: Duration = _DEFAULT.cap,
    factor: float = _DEFAULT.factor,
    jitter: bool = _DEFAULT.jitter,
    within: Duration | None = None,
    on: Rule | Iterable[Rule] = (),
    never: Rule | Iterable[Rule] = (),
) -> Any:
    """Try again after a transient failure, and raise the last error when that is no longer allowed.

    `within` is a deadline for all tries and waits together. `on` and `never` overrule the classifier:
    each takes regular expressions or exception classes.
    """
    if type(attempts) is not int or attempts < 1:
        raise UsageError(f"@retry: attempts counts the first try, so it is 1 or more, not {attempts!r}.")
    if not isinstance(factor, int | float) or not factor >= 1:
        raise UsageError(f"@retry: factor multiplies each wait, so it is 1 or more, not {factor!r}.")
    (on_patterns, on_classes), (never_patterns, never_classes) = (
        _split_rules(on),
        _split_rules(never),
    )
    policy = RetryPolicy(
        attempts, parse_duration(base), parse_duration(cap), factor, jitter, on_patterns, never_patterns
    )
    layer = _Retrying(policy, on_classes, never_classes)
    limit = None if within is None else _Within(parse_duration(within))

    def decorate(function: Function) -> Function:
        retried = wrap(function, layer, "@retry")
        return retried if limit is None else wrap(retried, limit, "@retry")

    return decorate if function is None else decorate(function)


def retrying(function: Function, policy: RetryPolicy) -> Function:
    return wrap(function, _Retrying(policy, (), ()), "@retry")


def _split_rules(rules: Rule | Iterable[Rule]) -> tuple[tuple[str, ...], _Classes]:
    patterns, classes = [], []
    for rule in [rules] if isinstance(rules, str | type) or not isinstance(rules, Iterable) else rules:
        if isinstance(rule, type) and issubclass(rule, BaseException):
            classes.append(rule)
            continue
        try:
            pattern = re.compile(rule)
        except (re.error, TypeError):
            raise UsageError(
                f"@retry: {rule!r} is neither a regular expression nor an exception class."
            ) from None
        flags = "".join(letter for letter in "aisx" if pattern.flags & re.RegexFlag[letter.upper()])
        patterns.append((f"(?{flags})" if flags else "") + pattern.pattern)
    return tuple(patterns), tuple(classes)


class _Retrying:
    def __init__(self, policy: RetryPolicy, on: _Classes, never: _Classes) -> None:
        self.policy = policy
        self.on = on
        self.never = never

    def run(self, function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
        _refuse_if_late(function)
        stage, layer = current_stage(), Layer()
        while True:
            try:
                if stage is None:
                    return function(*args, **kwargs)
                with RecordedTry(name_of(function), repeat=layer.failure is not None) as this_try:
                    result = function(*args, **kwargs)
                    this_try.recorded |= type(result) is CoroutineType
                    return result
            except Exception as error:
                if (wait := layer.failed(error, self._policy_for(error))) is None:
                    raise_after_last_retry(error)
            active_clock.get().sleep(wait)

    async def run_async(self, function: Callable[..., Awaitable[Any]], args: Args, kwargs: Kwargs) -> Any:
        _refuse_if_late(function)
        stage, layer = current_stage(), Layer()
        while True:
            try:
                if stage is None:
                    return await function(*args, **kwargs)
                with RecordedTry(name_of(function), repeat=layer.failure is not None):
                    return await function(*args, **kwargs)
            except Exception as error:
                decide = partial(layer.failed, error, self._policy_for(error))
                if (wait := await off_the_loop(current_store() if stage else None, decide)) is None:
                    raise_after_last_retry(error)
            import asyncio

            await asyncio.sleep(wait)

    def _policy_for(self, error: Exception) -> RetryPolicy:
        if isinstance(error, self.never):
            return replace(self.policy, never=_ANYTHING)
        if isinstance(error, self.on):
            return replace(self.policy, on=_ANYTHING)
        return replace(self.policy, attempts=1) if _may_have_landed_in_effect(error) else self.policy


class _Within(DeadlinePerCall):
    """Limits all tries and waits together. No outer layer retries a call that this has cut off."""

    async def run_async(self, function: Callable[..., Awaitable[Any]], args: Args, kwargs: Kwargs) -> Any:
        try:
            return await super().run_async(function, args, kwargs)
        except DeadlineExceeded as error:
            give_up(error)
            raise


def _may_have_landed_in_effect(error: Exception) -> bool:
    """Returns whether the failed try may have done an effect, which must then not be repeated."""
    from headway.core.classify.exceptions import doubt_left_by

    return is_in_unrepeatable_effect() and doubt_left_by(error, classify(error)) is not None


def is_in_unrepeatable_effect() -> bool:
    from headway.runtime.threads import possible_stages

    stages = [stage] if (stage := current_stage()) else possible_stages()
    return any(each.effect and not each.idempotent for each in stages)


def _refuse_if_late(function: Callable[..., Any]) -> None:
    if not remaining():
        raise DeadlineExceeded(f"{name_of(function)} was not called: its deadline had already passed.")
