"""Serves the page of a run, and the page of one of its stages or items."""

from __future__ import annotations

from functools import partial
from typing import Any, Literal, NamedTuple

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from headway.core.coordinator.questions import last_attempt_number, needs_undone
from headway.core.explain import needing_person, standing_verdict, unit_line, unit_name
from headway.core.graph import Graph
from headway.core.paths import address, seen_from
from headway.core.status import BUSY, ArtifactState, RunStatus, StageStatus
from headway.core.waits import needing_people, needs_verdict
from headway.engines import dead_letters
from headway.runtime.clock import active_clock
from headway.service.dashboard.excerpt import Excerpt
from headway.service.dashboard.parsing import Number, query_of, refused_as, run_in, service_of
from headway.service.dashboard.previews import artifact_preview, input_preview, log_preview
from headway.service.dashboard.rendering import page
from headway.service.dashboard.timeline import TimelineChart
from headway.store import Store, overview
from headway.store.shared import RUN_RETRIES
from headway.views import effect_steps
from headway.views.records import RunRecord, StageRecord
from headway.views.waits import asking_lines

_STAGES_IN_FULL = 20
_MOST_QUESTIONS = 20
_MOST_REVIEWS = 3
_ITEMS_A_PAGE = 100


class Review(NamedTuple):
    stage: StageRecord
    content: list[StageRecord]
    """These are all the stages whose output the effect will be handed, the nearest first."""


class _RunQuery(msgspec.Struct):
    scale: Literal["deadline", "fit"] | None = None


class _StageQuery(msgspec.Struct):
    item: Number | None = None
    start: Number = 0
    only: Literal["unsuccessful"] | None = None


def run(request: Request) -> Response:
    service, view = service_of(request), query_of(request, _RunQuery)
    excerpt = Excerpt(service.store, run_in(request))
    record, stages = excerpt.record, list(excerpt.record.stages.values())
    waiting = [unit for unit in record.state.units() if needs_verdict(unit) and not unit.spec]
    return page(
        "run",
        **_template_values(request, excerpt),
        timeline=TimelineChart(record, active_clock.get().wall(), view.scale and view.scale == "deadline"),
        in_full=_most_relevant(stages),
        reviews=[_review(record, StageRecord(record, unit)) for unit in waiting[:_MOST_REVIEWS]],
        asking=_asked_without_form(service.store, record),
        questions=_questions(record),
        last_attempt_number=partial(last_attempt_number, record.state),
        needs_undone=partial(needs_undone, record.state),
        losses=excerpt.loss_lines(),
        inner_retries=service.store.shared.get(RUN_RETRIES, record.run_id, int) or 0,
        late=excerpt.run.ending is None and excerpt.run.deadline_at < active_clock.get().wall(),
        letter=overview.letter_brief(service.store.db, excerpt.run),
        moves=dead_letters.MOVES,
        served=service.catalog.serving(excerpt.run),
        obstacle=service.resumer.obstacles.get(record.run_id),
        input_preview=partial(input_preview, record),
    )


def stage(request: Request) -> Response:
    view = query_of(request, _StageQuery)
    excerpt = Excerpt(service_of(request).store, run_in(request))
    with refused_as(404):
        whole = excerpt.unit(request.path_params["stage"])
        unit = excerpt.unit(whole.path, view.item)
    if view.only:
        items = excerpt.unsuccessful_items(whole.row, start=view.start, limit=_ITEMS_A_PAGE + 1)
    else:
        items = excerpt.items(whole.row, range(view.start, unit.row.fan_out.count or 0)[: _ITEMS_A_PAGE + 1])
    return page(
        "stage",
        **_template_values(request, excerpt),
        unit=unit,
        view=view,
        items=items[:_ITEMS_A_PAGE],
        next_item=items[_ITEMS_A_PAGE].index if len(items) > _ITEMS_A_PAGE else None,
    )


def _template_values(request: Request, excerpt: Excerpt) -> dict[str, Any]:
    record = excerpt.record
    return {
        "excerpt": excerpt,
        "record": record,
        "run": excerpt.run,
        "api": f"/api/runs/{record.run_id}",
        "is_live": record.status in (RunStatus.RUNNING, RunStatus.WAITING),
        "unit_name": unit_name,
        "stage_of": _stage_of,
        "standing_verdict": standing_verdict,
        "unit_line": partial(unit_line, record.state),
        "artifact_preview": partial(artifact_preview, record),
        "log_preview": partial(log_preview, service_of(request).store, excerpt.run),
    }


def _stage_of(unit: StageRecord) -> str:
    """Return the path that names the unit together with its `index`, if it has one."""
    return unit.path if unit.index is None else address(unit.path).parent


def _most_relevant(stages: list[StageRecord]) -> list[StageRecord]:
    """Choose the stages to show in full: those that are busy or went wrong, then the latest."""
    begun = [stage for stage in stages if stage.started_at or stage.error or stage.status in BUSY]
    ranked = sorted(begun, key=lambda stage: stage.status is not StageStatus.SUCCEEDED)
    chosen = {stage.name for stage in ranked[-_STAGES_IN_FULL:]}
    return [stage for stage in begun if stage.name in chosen]


def _asked_without_form(store: Store, record: RunRecord) -> list[str]:
    """Say what the run asks for that its page has no form for: answers, and verdicts on steps."""
    asking = list(needing_people(record.state))
    if any(unit.spec and needs_verdict(unit) for unit in asking):
        whole = RunRecord.load(store, record.state.run)
        return [*asking_lines(whole.state), *effect_steps.questions(whole)]
    return [] if all(map(needs_verdict, asking)) else asking_lines(record.state)


def _review(record: RunRecord, waiting: StageRecord) -> Review:
    graph = Graph(record.spec)
    ancestors = set(graph.visible(waiting.row.stage).values())
    before = (
        record.stage(seen_from(waiting.path, name)) for name in reversed(graph.nodes) if name in ancestors
    )
    return Review(waiting, [stage for stage in before if stage.artifact_state is ArtifactState.VALIDATED])


def _questions(record: RunRecord) -> list[StageRecord]:
    if record.status is not RunStatus.NEEDS_ATTENTION:
        return []
    units = list(needing_person(record.state))
    return [StageRecord(record, unit) for unit in units[:_MOST_QUESTIONS]]
