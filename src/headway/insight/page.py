"""Renders a report or advice as the self-contained page that `--html` saves."""

from __future__ import annotations

from importlib.resources import files

from jinja2 import Environment

from headway.insight import views
from headway.insight.advice import Advice
from headway.insight.slis import Report


def page(record: Report | Advice) -> str:
    source = files("headway.insight").joinpath("page.html").read_text(encoding="utf-8")
    template = Environment(autoescape=True, trim_blocks=True).from_string(source)
    if isinstance(record, Advice):
        return template.render(
            title=f"Advice for {record.pipeline}",
            tables=[views.comparison_table(record), views.limits_table(record)],
            notes=record.notes,
            plots=views.advice_plots(record),
            measured="Single attempts",
        )
    return template.render(
        title=f"Report on {record.pipeline or 'all pipelines'}",
        subtitle=views.runs_sentence(record),
        figures=views.headline(record),
        tables=views.report_tables(record),
        notes=views.finding_lines(record) + record.notes,
        plots=views.report_plots(record),
        measured="The stage with its retries",
    )
