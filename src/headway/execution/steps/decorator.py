"""`headway.step`: a function that is not done again when its stage is."""

from __future__ import annotations

import inspect
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, Literal, overload

from msgspec import Struct

from headway.core.errors import UsageError
from headway.core.quantities import Duration
from headway.core.spec import RetryPolicy, StageSpec
from headway.core.status import Role
from headway.execution.steps.call import StepCall
from headway.execution.steps.flows import Flow, run_flow, run_flow_async
from headway.execution.steps.plain import plain_step, plain_step_with_key
from headway.execution.steps.session import enclosing_stage, session_of
from headway.execution.steps.signatures import StepSignature
from headway.policies.replay import digest_of
from headway.policies.wrapping import Args, Function, Kwargs, name_of, wrap
from headway.runtime import defined_steps
from headway.runtime.context import CARRY_CONTEXT, StageContext
from headway.runtime.threads import possible_stages

Hook = Callable[..., Any] | str | list[str]
_IGNORE_IT = 'If it does not matter, give the step ignore=["{name}"].'
_IGNORE_IT_OR_KEY = f"{_IGNORE_IT} Or say what identifies a call, as in key=lambda order: order.id."


@overload
def step(function: Function, /) -> Function: ...


@overload
def step(
    *,
    name: str | None = ...,
    key: Callable[..., object] | None = ...,
    ignore: str | Iterable[str] = ...,
    retry: Mapping[str, Any] | None = ...,
    effect: bool | None = ...,
    idempotent: bool = ...,
    reconcile: Hook | None = ...,
    settle: Duration | None = ...,
    compensate: Hook | None = ...,
    approved_by: Literal["human"] | None = ...,
) -> Callable[[Function], Function]: ...


def step(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    key: Callable[..., object] | None = None,
    ignore: str | Iterable[str] = (),
    **options: Any,
) -> Any:
    """In a stage, commit the function's result, and give it back when the stage comes to this call again.

    Calls are told apart by their arguments, less those that `ignore` names, or by what `key` returns.
    The other options mean what they do for a stage. Outside a stage the function is simply called.
    """

    def decorate(function: Function) -> Function:
        plain = function.__func__ if isinstance(function, staticmethod | classmethod) else function
        ignored = (ignore,) if isinstance(ignore, str) else tuple(ignore)
        defined = define_step(plain, name, key, ignored, options) if callable(plain) else None
        return wrap(function, defined, "@step")

    return decorate if function is None else decorate(function)


def define_step(
    function: Callable[..., Any],
    name: str | None,
    key: Callable[..., object] | None,
    ignored: tuple[str, ...],
    options: Mapping[str, Any],
) -> Step:
    name = name or re.sub(r"[^\w-]", "", name_of(function).rpartition(".")[2])
    defined = Step(name, defined_steps.address_of(function, name), function, key, ignored)
    parameters = inspect.signature(function).parameters
    if unknown := [each for each in ignored if each not in parameters]:
        raise UsageError(f'step "{name}": ignore names "{unknown[0]}", which is not one of its parameters.')
    if key is not None:
        defined.key_parameters = _key_parameters(name, key, parameters)
    if options or not name.isidentifier():
        from headway.execution.steps.options import apply_options

        apply_options(defined, options)
    return defined


def _key_parameters(name: str, key: object, parameters: Iterable[str]) -> tuple[str, ...] | None:
    if not callable(key):
        raise UsageError(f'step "{name}": key is a function of its arguments, as in key=lambda order: order.')
    own = inspect.signature(key).parameters
    by_name = all(each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) for each in own.values())
    return tuple(own) if by_name and own.keys() <= set(parameters) else None


class Step(Struct, eq=False, weakref=True):
    """It may be copied to a worker with its function, so nothing in it changes once it is defined."""

    name: str
    address: str
    function: Callable[..., Any]
    key: Callable[..., object] | None = None
    ignored: tuple[str, ...] = ()
    key_parameters: tuple[str, ...] | None = None
    """If `key` names only parameters of the step, it is given these. Otherwise it is given the whole call."""
    retry: RetryPolicy | None = None
    spec: StageSpec | None = None
    """Only a step with an effect has one."""
    hooks: dict[str, Callable[..., Any]] = {}
    """These are its `reconcile` and `compensate`, where they are functions."""

    def __post_init__(self) -> None:
        """A copy in a worker comes here too. Headway's own steps have no address."""
        if self.address:
            defined_steps.by_address[self.address] = self

    def run(self, function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
        stage = self._stage()
        if stage is None:
            return self._or_stub(function)(*args, **kwargs)
        return run_flow(self._flow(stage, args, kwargs))

    async def run_async(self, function: Callable[..., Awaitable[Any]], args: Args, kwargs: Kwargs) -> Any:
        stage = self._stage()
        if stage is None:
            return await self._or_stub(function)(*args, **kwargs)
        return await run_flow_async(self._flow(stage, args, kwargs))

    def _or_stub(self, function: Callable[..., Any]) -> Callable[..., Any]:
        stand_in = defined_steps.stand_in.get()
        return (stand_in and stand_in(self)) or function

    def _stage(self) -> StageContext | None:
        """Return the stage to commit to. In a `reset`, `reconcile` or `compensate` a step is a plain call."""
        stage = enclosing_stage()
        if stage is not None and stage.role is Role.MAIN and stage.channel:
            return stage
        if self.spec is not None and self.spec.approver is not None:
            raise UsageError(f'step "{self.name}" needs approval, so it can be called only inside a stage.')
        if stage is None and self.spec is not None and (possible := possible_stages()):
            raise UsageError(
                f'step "{self.name}" was not run: this thread may be working for the task stage '
                f'"{possible[0].path}", but is outside it. Give that stage `isolation: process`, or '
                f"{CARRY_CONTEXT}"
            )
        return None

    def _flow(self, stage: StageContext, args: Args, kwargs: Kwargs) -> Flow[Any]:
        session = session_of(stage)
        if (signature := session.signatures.get(self)) is None:
            signature = session.signatures[self] = StepSignature(self.name, self.function, self.ignored)
        arguments, within = signature.bind(args, kwargs), stage.within
        if self.key is None:
            digest = signature.digest(arguments, advice=_IGNORE_IT_OR_KEY)
            identity = yield from session.identify(self.name, digest, within)
        else:
            # A verdict binds every argument, so none may be left out of the digest unnoticed.
            digest = signature.digest(
                arguments, advice=_IGNORE_IT if self.spec and self.spec.approver else None
            )
            identity = digest_of(within[-1:], self.name, self._key_digest(signature, args, kwargs))
            session.replay.count("")
        function = self._or_stub(self.function)
        call = StepCall(self, function, args, kwargs, stage, session, signature, arguments, digest, identity)
        session.activity.begin(call, identity)
        try:
            if self.spec is not None:
                from headway.execution.steps.effects import EffectCall

                return (yield from EffectCall(call, self.spec).flow())
            return (yield from plain_step(call) if self.key is None else plain_step_with_key(call))
        finally:
            session.activity.end(call)

    def _key_digest(self, signature: StepSignature, args: Args, kwargs: Kwargs) -> str:
        assert self.key is not None
        if self.key_parameters is not None:
            given = signature.bind(args, kwargs, with_ignored=True)
            args, kwargs = (), {name: given[name] for name in self.key_parameters}
        return signature.digest({"key": self.key(*args, **kwargs)}, advice="Make it return text or a number.")
