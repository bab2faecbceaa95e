"""This module works out where each parameter gets its value, and so which inputs a pipeline has."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec.structs import replace

from headway.authoring.inputs import from_unquoted
from headway.authoring.namespaces import Namespace
from headway.authoring.signatures import Parameter, Signature
from headway.core.spec import INDEX, INPUT, ITEM, PREVIOUS, InputSpec, InputType, StageSpec
from headway.core.suggestions import did_you_mean
from headway.runtime.json_data import as_json
from headway.runtime.option_errors import OptionError, keys_to, under
from headway.runtime.option_kinds import InputDefault, check_distinct

_TYPO_SIMILARITY = 0.85
# Of two uses of one input, text wins over a number: a parameter can convert it, and the spelling is kept.
_PRECEDENCE: dict[InputType | None, int] = {None: 0, "any": 1, "string": 3, "array": 4, "object": 4}


class ParameterBinder:
    """This binds parameters to stages and inputs. With `infer`, as in Python, an unknown name is an input."""

    def __init__(self, declared: Mapping[str, InputDefault | None], infer: bool) -> None:
        self._infer = infer
        self._above: set[str] = set()
        self._gates: list[tuple[Namespace, Signature]] = []
        self._defaults = {name: default or InputDefault(None) for name, default in declared.items()}
        self.inputs = {
            name: InputSpec(default.value is None, default.value, default_types=default.types)
            for name, default in self._defaults.items()
        }

    def bind(
        self, stage: StageSpec, names: Namespace, members: list[str], signatures: Mapping[str, Signature]
    ) -> None:
        """Bind the parameters of a stage's functions. Call it for each stage, in the order written."""
        for key, signature in signatures.items():
            if key == "gate":
                self._gates.append((names, signature))
                continue
            for parameter in signature.parameters:
                if not _is_supplied(names.at(key, members), key, parameter.name):
                    self._take_from_input(names, key, parameter, signature)
        if stage.fan_out is not None and stage.fan_out.source == INPUT:
            name, *rest = stage.fan_out.path
            if name not in self.inputs and not self._infer:
                advice = did_you_mean(name, self.inputs) or ' Declare it under "inputs".'
                raise OptionError(f'there is no input "{name}".{advice}', "for_each")
            kind: InputType = "string" if stage.fan_out.file else "object" if rest else "array"
            self._use(name, required=True, kind=None if rest and rest[0].isdigit() else kind)
        self._above.add(stage.name)

    def finish(self) -> dict[str, InputSpec]:
        with under("inputs"):
            check_distinct(self.inputs)
            for name, default in self._defaults.items():
                if default.unquoted is not None:
                    with under(name):
                        value = as_json(from_unquoted(self.inputs[name].type, default.unquoted))
                    self.inputs[name] = replace(self.inputs[name], default=value)
        for names, signature in self._gates:
            with under(*keys_to(names.name)):
                self._check_gate(names, signature)
        return self.inputs

    def _check_gate(self, names: Namespace, signature: Signature) -> None:
        """Check that a parameter gets the artifact: one named after the stage, or else the first unbound."""
        free = {
            each.name: each
            for each in signature.parameters
            if each.name == names.short_name
            or not (each.name in self.inputs or _is_supplied(names, "gate", each.name))
        }
        if signature.parameters and not free:
            raise OptionError(
                f'"{signature.parameters[0].name}" names an input or another stage, so no parameter would '
                f'get the artifact to check. Add one named "{names.short_name}".',
                "gate",
            )
        free.pop(names.short_name if names.short_name in free else next(iter(free), ""), None)
        for parameter in free.values():
            if parameter.required and not _takes_position(names, parameter):
                raise self._unknown_parameter(names, "gate", parameter.name)

    def _take_from_input(
        self, names: Namespace, key: str, parameter: Parameter, signature: Signature
    ) -> None:
        name = parameter.name
        if name == "run_key" and self._infer and parameter.required:
            raise OptionError(
                'run() keeps "run_key" for itself. Rename it, or use headway.current().key.', key
            )
        if _takes_position(names, parameter):
            parameter = replace(parameter, required=False)
        elif name not in self.inputs and self._infer:
            self._refuse_likely_typo(names, key, name, signature)
        if name in self.inputs or self._infer:
            self._use(name, required=parameter.required, kind=parameter.type)
        elif parameter.required:
            raise self._unknown_parameter(names, key, name)

    def _unknown_parameter(self, names: Namespace, key: str, name: str) -> OptionError:
        advice = did_you_mean(name, [*names.stages, *self.inputs]) or ' Declare it under "inputs".'
        advice = (
            ' Only a stage with "for_each" has an item.'
            if name in (ITEM, INDEX) and not names.batch
            else advice
        )
        advice = ' Only a stage with "until" has a round before.' if name == PREVIOUS else advice
        return OptionError(f'the parameter "{name}" names no stage and no input.{advice}', key)

    def _refuse_likely_typo(self, names: Namespace, key: str, name: str, signature: Signature) -> None:
        from difflib import get_close_matches

        taken = {parameter.name for parameter in signature.parameters}
        above = (short for short, full in names.stages.items() if full in self._above)
        stages = {stage.lower(): stage for stage in above if stage not in taken}
        for near in get_close_matches(name.lower(), stages, n=1, cutoff=_TYPO_SIMILARITY):
            raise OptionError(
                f'the parameter "{name}" names no stage. Did you mean "{stages[near]}"? '
                f'If it is an input, declare it: Pipeline(..., inputs=["{name}"]).',
                *([] if key == "call" else [key]),
            )

    def _use(self, name: str, *, required: bool, kind: InputType | None) -> None:
        known = self.inputs.get(name, InputSpec(required=False))
        required = known.required or (required and known.default is None)
        kind = max(known.type, kind, key=lambda each: _PRECEDENCE.get(each, 2))
        self.inputs[name] = replace(known, required=required, type=kind)


def _takes_position(names: Namespace, parameter: Parameter) -> bool:
    """Return whether the parameter gets the item's position in a run that has no input named `index`."""
    fits = parameter.type in (None, "any", "integer", "number")
    return bool(names.batch) and parameter.name == INDEX and parameter.required and fits


def _is_supplied(names: Namespace, key: str, name: str) -> bool:
    if name == INDEX and names.batch and key in ("when", "until"):
        return True
    if names.stage_called(name) == names.name:
        return key in ("compensate", "until")
    return name in names.stages or name in names.values
