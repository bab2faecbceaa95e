"""This module reads a run's input from the command line, and checks it against the pipeline's inputs."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from headway.core.errors import UsageError
from headway.core.nesting import is_used
from headway.core.spec import InputSpec, InputType, PipelineSpec
from headway.core.suggestions import did_you_mean
from headway.runtime.json_data import (
    Unquoted,
    as_json,
    as_written,
    describe,
    is_json,
    is_unquoted_number,
    plain_scalar,
    python_types,
)
from headway.runtime.option_errors import moved_under
from headway.runtime.typed_json import named_types

if TYPE_CHECKING:
    from pathlib import Path

_FORMS: dict[InputType, tuple[Any, str]] = {
    "integer": (int, "a whole number"),
    "number": (int | float, "a number"),
    "boolean": (bool, "true or false"),
    "array": (list, 'a JSON list, such as ["a", "b"]'),
    "object": (dict, 'a JSON object, such as {"a": 1}'),
}
_TYPES_OF_DEFAULTS: dict[type, InputType] = {
    bool: "boolean",
    int: "number",
    float: "number",
    list: "array",
    dict: "object",
}
_WORDS_FOR_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}


class _Encoded(msgspec.Struct):
    """This keeps a checked list or mapping from a file as JSON, which takes far less memory than objects."""

    json: bytes
    kind: type


def bind_input(spec: PipelineSpec, given: Mapping[str, Any]) -> dict[str, Any]:
    """Check `given`, and fill in the declared defaults. A parameter's default stays with its function."""
    for name in given:
        if name not in spec.inputs:
            raise UsageError(_unknown(spec, str(name)))
    bound, missing = {}, []
    for name, declared in spec.inputs.items():
        if isinstance(value := given.get(name), _Encoded):
            _check_type(name, declared, value.kind())
            bound[name] = msgspec.Raw(value.json)
        elif isinstance(value, str) and _type_of(declared):
            bound[name] = _checked(name, _from_text(name, declared, value))
        elif name in given or declared.default is not None:
            bound[name] = _checked(name, given.get(name, declared.default))
            _check_type(name, declared, bound[name])
        elif declared.required:
            missing.append(name)
    if missing:
        listed = ", ".join(f'"{name}"' for name in missing)
        raise UsageError(
            f"{spec.name} needs the input{'s' if len(missing) > 1 else ''} {listed}. "
            f"Add --input {missing[0]}=VALUE, or in Python run({missing[0]}=...)."
        )
    for stage, command in spec.commands:
        if not is_used(spec, spec.by_name[stage]):  # A used pipeline's inputs are known only when it runs.
            refuse_unset_variables(stage, command.argv, bound)
    return bound


def input_types(spec: PipelineSpec, given: Mapping[str, Any]) -> str | None:
    """Return the Python types that an input's JSON does not show. Call it after `bind_input`."""
    types = {}
    for name, declared in spec.inputs.items():
        value = given.get(name)
        if name not in given:
            types[name] = declared.default_types
        elif not (isinstance(value, _Encoded) or (isinstance(value, str) and _type_of(declared))):
            types[name] = _checked(name, value, python_types)
    return named_types(types) if any(types.values()) else None


def from_unquoted(kind: InputType | None, written: Unquoted) -> Any:
    """Convert an unquoted YAML number or boolean for an input that the stages use as `kind`."""
    if kind == "string":
        return written.text
    if kind == "any" and written.is_ambiguous:
        raise UsageError(
            f"{describe(written)} could be a number or text, and the parameter that takes it does not say. "
            "Annotate that parameter as float or str."
        )
    return written.value if kind in _FORMS else as_written(written)


def refuse_unset_variables(stage: str, argv: Sequence[str], input: Mapping[str, Any]) -> None:
    """Refuse a command that reads an input's variable which will be unset, since it could still succeed."""
    if "HEADWAY_INPUT_" not in (command_line := " ".join(argv)):
        return
    from headway.runtime.stage_variables import input_variable, input_variables

    held, reads_file = input_variables(input), re.search(r"\bHEADWAY_INPUT\b", command_line)
    for name, value in input.items():
        variable = input_variable(name)
        # A command that also reads the file may fall back on it. `${NAME+x}` only asks whether it is set.
        use = rf"\$({variable}\b|\{{{variable}\}})" if reads_file else rf"\b{variable}\b(?!:?\+)"
        if value is not None and variable not in held and re.search(use, command_line):
            raise UsageError(
                f'Stage "{stage}" reads ${variable}, which holds only a number, a boolean, or text of up to '
                f'100 kB (400 kB in all) with no NUL. Read "{name}" from the JSON file $HEADWAY_INPUT.'
            )


def parse_input(spec: PipelineSpec, pairs: Sequence[str], file: Path | None = None) -> dict[str, Any]:
    """Read `--input-file`, and override it with each `--input name=value`. Call `bind_input` next."""
    given = {} if file is None else _read_file(spec, file)
    seen: set[str] = set()
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals or not name:
            raise UsageError(f"--input takes NAME=VALUE, but got {describe(pair)}.")
        if name not in spec.inputs:
            raise UsageError(_unknown(spec, name))
        if name in seen:
            raise UsageError(f'The input "{name}" is given twice. Give it once; write a list as ["a", "b"].')
        seen.add(name)
        given[name] = _from_text(name, spec.inputs[name], text)
    return given


def _type_of(declared: InputSpec) -> InputType | None:
    """Return the type that text is converted to for an input, or None if it is text or may be anything."""
    if declared.type in (None, "any"):
        return _TYPES_OF_DEFAULTS.get(type(declared.default))
    return None if declared.type == "string" else declared.type


def _from_text(name: str, declared: InputSpec, text: str) -> Any:
    kind = _type_of(declared)
    if kind is None:
        return text
    # Only its default makes it a number, so a command or a prompt gets 3.10 as it was typed.
    if (kind, declared.type) == ("number", None) and is_unquoted_number(typed := plain_scalar(text.strip())):
        return as_written(typed)
    try:
        if kind == "boolean":
            return _WORDS_FOR_BOOLEANS[text.strip().lower()]
        return msgspec.json.decode(text, type=_FORMS[kind][0])
    except (KeyError, ValueError, RecursionError, msgspec.DecodeError):
        raise _wrong_type(name, kind, text) from None


def _read_file(spec: PipelineSpec, file: Path) -> dict[str, Any]:
    from headway.authoring.files import is_yaml, parse_data, read_data_text

    given = parse_data(text := read_data_text(file), file)
    if not isinstance(given, dict):
        example = next(iter(spec.inputs), "topic")
        raise UsageError(
            f'{file} holds {describe(given)}. Write inputs by name, such as {{"{example}": ...}}.'
        )
    if not is_yaml(file):
        given |= _decimals_as_text(spec, given, text)
    return {
        name: _from_file(name, spec.inputs.get(name, InputSpec()), value)
        for name, value in given.items()
        if value is not None or not is_yaml(file)
    }


def _decimals_as_text(spec: PipelineSpec, given: dict[str, Any], text: str) -> dict[str, str]:
    """Return the numbers in a JSON file that are wanted as text, such as 3.10, as the file spells them."""
    wanted = [name for name, declared in spec.inputs.items() if declared.type == "string"]
    if not (names := [name for name in wanted if isinstance(given.get(name), float)]):
        return {}
    spelled = json.loads(text, parse_float=str, parse_constant=str)
    return {name: spelled[name] for name in names}


def _from_file(name: str, declared: InputSpec, value: object) -> Any:
    """Convert a file's value to its input's type, since numbers and text may be written as each other."""
    if isinstance(value, Unquoted):
        is_text = declared.type in (None, "any") and isinstance(declared.default, str)
        kind = "string" if is_text else _type_of(declared) if declared.type == "any" else None
        return _checked(name, value, lambda written: as_json(from_unquoted(kind or declared.type, written)))
    if isinstance(value, str):
        return _from_text(name, declared, value)
    value = value if is_json(value) else _checked(name, as_written(value))
    return _Encoded(msgspec.json.encode(value), type(value)) if isinstance(value, list | dict) else value


def _check_type(name: str, declared: InputSpec, value: Any) -> None:
    """Refuse a value of the wrong type now, since a stage might refuse it only after an effect."""
    if (kind := _type_of(declared)) and value is not None:
        try:
            msgspec.convert(value, _FORMS[kind][0], strict=False)
        except msgspec.ValidationError:
            raise _wrong_type(name, kind, value) from None


def _wrong_type(name: str, kind: InputType, value: object) -> UsageError:
    return UsageError(f'The input "{name}" takes {_FORMS[kind][1]}, but got {describe(value)}.')


def _checked(name: str, value: object, read: Callable[[Any], Any] = as_json) -> Any:
    try:
        return read(value)
    except UsageError as error:
        raise UsageError(f"input {moved_under(error, name)}") from None


def _unknown(spec: PipelineSpec, name: str) -> str:
    listed = f" Its inputs are: {', '.join(spec.inputs)}." if spec.inputs else ' Declare it under "inputs".'
    return f"{spec.name} has no input {describe(name)}.{did_you_mean(name, spec.inputs) or listed}"
