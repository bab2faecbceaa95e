"""This module turns a pipeline's options and stages, from YAML or Python, into a checked program."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from headway.authoring.options import ITEM
from headway.authoring.parameter_binding import ParameterBinder
from headway.authoring.stage_rules import Options
from headway.authoring.stages import StageBuilder
from headway.core.program import Program
from headway.core.spec import INPUT, PipelineSpec, Prompt, StageSpec
from headway.runtime.json_data import check_text
from headway.runtime.option_errors import OptionError, under
from headway.runtime.option_kinds import check_distinct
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
        with under("stages"):
            check_distinct(self.stages)
        builder = StageBuilder(settings, self.stages, self.folder)
        binder = ParameterBinder(settings.get("inputs", {}), self.stages, self.infers_inputs)
        stages: list[StageSpec] = []
        for name in self.stages:
            with under("stages", name):
                stages.append(builder.build(name, stages[-1].name if stages else None))
                binder.bind(stages[-1], builder.signatures[name])
        spec = PipelineSpec(
            name=settings.get("name") or settings["file_name"],
            named_after_file="name" not in settings,
            deadline=settings["deadline"],
            stages=tuple(stages),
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
        for stage in stages:
            if isinstance(stage.action, Prompt):
                self._check_templates(program, stage, stage.action)
            self._check_prices(stage)
        return program

    def _check_templates(self, program: Program, stage: StageSpec, prompt: Prompt) -> None:
        from headway.models import templates

        known = {INPUT, *program.graph.ancestors(stage.name), *((ITEM, "index") if stage.fan_out else ())}
        key = "prompt" if "prompt" in self.stages[stage.name] else "prompt_file"
        for at, template in {key: prompt.template, "system": prompt.system}.items():
            if template is not None:
                with under("stages", stage.name, at):
                    templates.check(template, known, program.spec.inputs)

    def _check_prices(self, stage: StageSpec) -> None:
        if not stage.models or (stage.spend is None and not self.settings.get("spend")):
            return
        from headway.models.prices import is_priced

        owner = ("stages", stage.name) if "models" in self.stages[stage.name] else ()
        for index, entry in enumerate(stage.models):
            if not is_priced(entry):
                raise OptionError(
                    f'"{entry.model or entry.agent}" has no known price, so the spend cap could not hold. '
                    'Add "price: {input: ..., output: ...}", in USD per million tokens (0 if it is free).',
                    *owner,
                    "models",
                    index,
                )
