"""`report` measures the SLIs of the runs in history."""

from __future__ import annotations

from headway.api.pipeline import Pipeline
from headway.core.program import Program
from headway.core.status import RunStatus
from headway.core.suggestions import did_you_mean
from headway.insight import sources
from headway.insight.sli_counter import SliCounter
from headway.insight.slis import Report
from headway.insight.sources import Home, Since, StoreLike
from headway.insight.step_counter import StepCounter
from headway.store.history import read_history, read_logs
from headway.store.overview import pipeline_names
from headway.views.queries import list_runs


def report(
    pipeline: Pipeline | Program | str | None = None,
    *,
    since: Since = None,
    limit: int | None = None,
    home: Home = None,
    store: StoreLike = None,
) -> Report:
    """Return the SLIs of one pipeline, or of all. `since` and `limit` select the newest runs."""
    if pipeline is None or isinstance(pipeline, str):
        name, source = pipeline, None
    else:
        program = sources.program_of(pipeline)
        name, source = program.spec.name, sources.source_of_history(program)
    opened = sources.store_of(pipeline, home, store)
    counter = SliCounter(lambda run: opened.runs.spec(opened.runs.find(run.run_id)))
    ownerless = {run.run_id for run, _ in list_runs(opened, pipeline=name, status=RunStatus.INTERRUPTED)}
    start, counted, steps = sources.instant_of(since), set(), StepCounter()
    for run, units, attempts in read_history(opened.db, name, since=start, limit=limit, source=source):
        counted.add(run.run_id)
        if run.finished_at is None and run.run_id in ownerless:
            run.status = RunStatus.INTERRUPTED
        counter.add(run, units, attempts)
        steps.add_effects(run.run_id, units, attempts)
    found = counter.report(name)
    logged = read_logs(opened.db, name, since=start, limit=limit)
    steps.add_logs(each for each in logged if each[0] in counted)
    found.model_calls, found.steps = steps.calls, steps.summaries()
    if not found.runs_by_status:
        others = pipeline_names(opened.db)
        which = "" if name is None else f' of "{name}"'
        period = "" if since is None else " in that period"
        hint = "" if name is None or name in others else did_you_mean(name, others)
        found.notes.append(f"There are no runs{which}{period}.{hint}")
    return found
