"""One of a user's functions: how it is given its values, and what its result or its error means."""

from __future__ import annotations

import inspect
import sys
import types
import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import StrEnum
from functools import partial
from typing import Any, BinaryIO

from msgspec.structs import replace

from headway.core.errors import UsageError
from headway.core.failures import Failure, FailureClass, FailureKind
from headway.core.spec import INDEX, RetryPolicy
from headway.execution.python.values import TEXT, Format, Mismatch, Shape, Value
from headway.runtime.json_roundtrip import SecretLoss

Result = tuple[bytes | BinaryIO, Format]
SUBJECT = ""
"""Among a call's values: the output that a gate or a return annotation is to judge."""
POSITION = "#"
"""Among a call's values: the item's position, for a parameter `index` that would otherwise get nothing."""
STEP_HOOK = "<hook>"
"""Among a call's values: which function of a step is to be called, in place of the stage's own."""
SOURCES = "<sources>"
"""Among a function's hints: the return annotations of the stages whose results it is given."""
_NOTHING: Result = (b"", TEXT)
_ANYTHING = Shape(Any)


class Purpose(StrEnum):
    STAGE = "stage"
    """The result is checked against the return annotation, and kept."""
    VERIFY = "verify"
    """The function is not called: `SUBJECT` stands for its result."""
    GATE = "gate"
    ANSWER = "answer"
    """The result is kept as it is."""
    ACT = "act"
    """The result is ignored."""


class CallFailed(Exception):
    def __init__(
        self, failure: Failure, *, began: bool = True, acted: bool = False, refused: bytes = b""
    ) -> None:
        super().__init__(failure.message)
        self.failure = failure
        self.began = began
        self.acted = acted
        self.refused = refused
        """The result that failed its annotation, for people to look at."""


def complaint(message: str) -> Failure:
    return Failure(FailureClass.LOGICAL, FailureKind.GATE, _printable(message))


def unusable(message: str) -> CallFailed:
    failure = Failure(FailureClass.PERMANENT, FailureKind.INVALID_REQUEST, _printable(message), harmless=True)
    return CallFailed(failure, began=False)


class Function:
    def __init__(self, call: Callable[..., Any], hints: Mapping[str, Any]) -> None:
        self.call = call
        sources = hints.get(SOURCES, ())
        self._shapes = {name: Shape(hint, sources) for name, hint in hints.items() if name != SOURCES}
        self._unannotated = Shape(Any, sources) if sources else _ANYTHING

    def arguments(self, values: Mapping[str, Value | None], stage: str) -> dict[str, Any]:
        arguments = {}
        for name, value in values.items():
            parameter = name or self._subject_parameter(values, stage)
            if name == POSITION:
                parameter = INDEX if self._takes_position(values, stage) else None
            if parameter is None:
                continue
            try:
                arguments[parameter] = value and self._shapes.get(parameter, self._unannotated).load(value)
            except Mismatch as error:
                if name == SUBJECT:
                    raise CallFailed(complaint(f"The output was refused: {error}")) from None
                raise unusable(f'The parameter "{name}" cannot be given its value: {error}') from None
        return arguments

    def result(self, returned: Any, purpose: Purpose) -> Result:
        if purpose is Purpose.STAGE:
            shape = self._shapes.get("return", _ANYTHING)
        elif purpose is Purpose.ANSWER:
            shape = _ANYTHING
        else:
            return _judged(returned) if purpose is Purpose.GATE else _NOTHING
        try:
            return shape.dump(returned)
        except Mismatch as error:
            failure = complaint(f"The result was refused: {error}")
            # Plain text may be a secret by its annotation alone.
            refused = b"" if isinstance(error.__cause__, SecretLoss) else _shown(returned)
            raise CallFailed(failure, acted=True, refused=refused) from None

    def verify(self, subject: Value | None) -> Result:
        shape = self._shapes.get("return", _ANYTHING)
        try:
            if subject is not None:
                return shape.dump(shape.load(subject, strict=True))
            with suppress(Mismatch):
                return shape.dump(None)
            return shape.dump("")
        except Mismatch as error:
            raise CallFailed(complaint(f"The output was refused: {error}")) from None

    def _takes_position(self, values: Mapping[str, object], stage: str) -> bool:
        parameter = inspect.signature(self.call).parameters.get(INDEX)
        if parameter is None or parameter.default is not parameter.empty:
            return False
        return SUBJECT not in values or self._subject_parameter(values, stage) != INDEX

    def _subject_parameter(self, values: Mapping[str, object], stage: str) -> str | None:
        """Returns the parameter that is named after the stage, or else the first that nothing fills."""
        parameters = inspect.signature(self.call).parameters
        free = [
            name
            for name, parameter in parameters.items()
            if name not in values
            and parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        ]
        return stage if stage in free else next(iter(free), None)


def _shown(result: Any) -> bytes:
    with suppress(Mismatch):
        if isinstance(data := _ANYTHING.dump(result)[0], bytes):
            return data
    return b""


def _judged(verdict: Any) -> Result:
    if verdict is False:
        raise CallFailed(complaint("The gate returned False."))
    if isinstance(verdict, str) and verdict:
        raise CallFailed(complaint(verdict))
    if verdict is True or verdict is None or isinstance(verdict, str):
        return _NOTHING
    # A count, a list or a match could as well mean what was wanted as what was wrong.
    message = (
        f"The gate returned {type(verdict).__name__}, which is no verdict. "
        "Return True or None to pass, and False or the complaint as text to fail."
    )
    raise CallFailed(Failure(FailureClass.PERMANENT, FailureKind.INVALID_REQUEST, message))


def failure_from(error: BaseException, purpose: Purpose, policy: RetryPolicy | None) -> CallFailed:
    if isinstance(error, CallFailed):
        return error
    from headway.core.classify import classify_exit
    from headway.core.errors import LogicalError
    from headway.policies.classify import classify
    from headway.runtime.clock import active_clock

    if purpose is Purpose.GATE or isinstance(error, LogicalError):
        stated = isinstance(error, LogicalError | AssertionError | ValueError) and str(error)
        message = _printable(stated or classify(error).message)
        if purpose is Purpose.GATE:
            return CallFailed(complaint(message))
        return CallFailed(replace(classify(error, policy), message=message))
    if isinstance(error, SystemExit):
        now = active_clock.get().wall()
        code, text = (error.code, "") if isinstance(error.code, int) else (1, str(error.code or ""))
        return CallFailed(classify_exit(code, "", text or "the function called sys.exit()", policy, now=now))
    return CallFailed(classify(error, policy))


def traceback_of(error: BaseException) -> bytes:
    """Formats the traceback, starting at the user's own code."""
    import traceback

    if isinstance(error, CallFailed):
        return b""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(
        ("headway.execution", "asyncio")
    ):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).encode(errors="replace")


def _printable(text: str) -> str:
    return text.encode(errors="replace").decode()


def hints_of(call: Callable[..., Any]) -> dict[str, Any]:
    """Leaves out a parameter's annotation that cannot be evaluated, but refuses such a return annotation."""
    call = _annotated(call)
    hints = {}
    for name, written in getattr(call, "__annotations__", {}).items():
        try:
            hints[name] = written if isinstance(written, type) else _evaluated(written, call)
        except Exception as error:
            if name == "return":
                raise UsageError(
                    f"its return annotation {written!r} is its gate, but cannot be evaluated ({error}). "
                    "Define or import that type at the top level of the module, not under TYPE_CHECKING."
                ) from None
    return hints


def _annotated(call: Any) -> Any:
    """Returns the function under any decorators, partials and methods."""
    call = inspect.unwrap(call)
    if isinstance(call, partial):
        return _annotated(call.func)
    if isinstance(call, types.MethodType):
        return _annotated(call.__func__)
    return call if isinstance(call, types.FunctionType | type) else inspect.unwrap(type(call).__call__)


def _evaluated(written: Any, call: Any) -> Any:
    enclosing = {}
    if isinstance(call, types.FunctionType):
        for name, cell in zip(call.__code__.co_freevars, call.__closure__ or (), strict=True):
            with suppress(ValueError):
                enclosing[name] = cell.cell_contents
    module = getattr(call, "__globals__", None) or vars(sys.modules[call.__module__])
    holder = types.SimpleNamespace(__annotations__={"it": written})
    return typing.get_type_hints(holder, module, enclosing, include_extras=True)["it"]
