"""This module turns a pipeline's options and stages, from YAML or Python, into a checked program."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from headway.authoring import groups
from headway.authoring.namespaces import Namespace, check_stage_count, namespaces
from headway.authoring.parameter_binding import ParameterBinder
from headway.authoring.references import check_modules, check_references, with_columns
from headway.authoring.stage_rules import Options
from headway.authoring.stages import StageBuilder
from headway.core.program import Program
from headway.core.spec import PipelineSpec, StageSpec
from headway.runtime.json_data import check_text
from headway.runtime.option_errors import OptionError, keys_to, under
from headway.runtime.pipeline_secrets import alert_with_references


@dataclass
class Definition:
    """A definition holds values that were each checked by their `Kind`. `program` checks them together."""

    settings: Options
    stages: Mapping[str, Options]
    folder: Path
    infers_inputs: bool = False

    def program(self, source: str | None = None) -> Program:
        settings = self.settings
        for path in (str(self.folder), source or ""):
            check_text(path)
        written = namespaces(self.stages)
        builder = StageBuilder(settings, written, self.folder)
        binder = ParameterBinder(settings.get("inputs", {}), self.infers_inputs)
        stages: list[StageSpec] = []
        with groups.reading(os.path.realpath(source) if source else id(self)):
            for name, names in written.items():
                with under(*keys_to(name)):
                    stage, *used = builder.build(name)
                    binder.bind(stage, names, groups.member_names(names, used), builder.signatures[name])
                stages += (stage, *used)
                check_stage_count(len(stages), name)
        spec = PipelineSpec(
            name=settings.get("name") or settings["file_name"],
            named_after_file="name" not in settings,
            deadline=settings["deadline"],
            stages=with_columns(stages, written),
            folder=str(self.folder),
            inputs=binder.finish(),
            grace=settings.get("grace"),
            retry_quota=settings.get("retry_quota"),
            spend_run=settings.get("spend", {}).get("run"),
            spend_day=settings.get("spend", {}).get("day"),
            models=tuple(entry for entry in settings.get("models", ()) if entry.model),
            alerts=tuple(map(alert_with_references, settings.get("alerts", ()))),
            schedule=settings.get("schedule"),
            overlap=settings.get("overlap", "forbid" if "schedule" in settings else "allow"),
        )
        program = Program(spec, builder.functions, source)
        for name, names in written.items():
            with under(*keys_to(name)):
                check_references(program, names, builder.signatures[name])
        for stage in stages:
            self._check_prices(spec, stage, written.get(stage.name))
        check_modules(spec)
        return program

    def _check_prices(self, spec: PipelineSpec, stage: StageSpec, names: Namespace | None) -> None:
        """A stage of a used pipeline has no `names`."""
        if not stage.models or not (self.settings.get("spend") or _has_own_cap(spec, stage)):
            return
        from headway.models.prices import is_priced

        owner = keys_to(stage.name) if names is None or "models" in names.options else ()
        for index, entry in enumerate(stage.models):
            if not is_priced(entry):
                raise OptionError(
                    f'"{entry.model or entry.agent}" has no known price, so the spend cap could not hold. '
                    'Add "price: {input: ..., output: ...}", in USD per million tokens (0 if it is free).',
                    *owner,
                    "models",
                    index,
                )


def _has_own_cap(spec: PipelineSpec, stage: StageSpec) -> bool:
    return stage.spend is not None or bool(stage.group and _has_own_cap(spec, spec.by_name[stage.group]))
