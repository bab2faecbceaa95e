"""The API's GET handlers. They return the same records that the command line prints."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import PurePosixPath
from typing import Annotated
from urllib.parse import quote

import msgspec
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from headway.core.schedule import next_slot
from headway.core.state import Run
from headway.policies.shared_breakers import list_breakers
from headway.runtime.clock import active_clock
from headway.runtime.masking import mask_json
from headway.service.dashboard.parsing import (
    Limit,
    Number,
    RunFilter,
    query_of,
    reference_in,
    refused_as,
    run_in,
    service_of,
)
from headway.service.dashboard.rendering import json_response
from headway.store import Store
from headway.store.letters import LetterStatus
from headway.views import queries
from headway.views.record_json import list_chunks, run_chunks
from headway.views.records import RunRecord, iso

_BATCH_BYTES = 256 * 1024
# These headers stop a browser from running a stage's output as a page of this site.
_INERT = {"Content-Security-Policy": "default-src 'none'; sandbox"}


class _LetterFilter(msgspec.Struct):
    pipeline: str | None = None
    status: LetterStatus | None = None
    limit: Limit = 50
    offset: Number = 0


class _OutputQuery(msgspec.Struct):
    stage: str | None = None
    item: Number | None = None
    attempt: Annotated[int, msgspec.Meta(ge=1)] | None = None
    partial: bool = False
    file: str | None = None


def pipelines(request: Request) -> Response:
    now, listed = active_clock.get().wall(), []
    for served in service_of(request).catalog:
        spec, schedule = served.program.spec, served.program.spec.schedule
        inputs = {
            name: {"required": one.required, "default": one.default} for name, one in spec.inputs.items()
        }
        listed.append(
            {
                "name": spec.name,
                "source": served.program.source,
                "deadline_seconds": spec.deadline,
                "stages": [stage.name for stage in spec.stages],
                "inputs": mask_json(inputs),
                "schedule": schedule and msgspec.structs.asdict(schedule),
                "next_slot": schedule and iso(next_slot(schedule, now)),
                "overlap": spec.overlap,
                "problem": served.problem,
            }
        )
    return json_response(listed)


def runs(request: Request) -> Response:
    store, wanted = service_of(request).store, query_of(request, RunFilter)
    found = queries.list_runs(
        store, pipeline=wanted.pipeline, status=wanted.status, before_number=wanted.before
    )
    listed, headers = [run for run, _ in islice(found, wanted.limit)], {}
    if next(found, None):
        older = request.url.remove_query_params("token").include_query_params(before=listed[-1].number)
        headers["Link"] = f'<{older.path}?{older.query}>; rel="next"'
    chunks = list_chunks(run_chunks(RunRecord.load(store, each)) for each in listed)
    return StreamingResponse(_batched(chunks), 200, headers, "application/json")


def run(request: Request) -> Response:
    return record_response(service_of(request).store, run_in(request))


def record_response(store: Store, run: Run | str, status_code: int = 200) -> Response:
    record = RunRecord.load(store, run)
    headers = {"Location": f"/api/runs/{record.run_id}"} if status_code == 202 else {}
    return StreamingResponse(_batched(run_chunks(record)), status_code, headers, "application/json")


def logs(request: Request) -> Response:
    store, wanted = service_of(request).store, query_of(request, _OutputQuery)
    record = RunRecord.load(store, run_in(request))
    with refused_as(404):
        attempts = queries.choose_attempts(record, wanted.stage, item=wanted.item, attempt=wanted.attempt)

    def chunks() -> Iterator[bytes]:
        for attempt in attempts:
            if data := store.files.read_log(record.state.run, attempt):
                yield f"==> {queries.attempt_label(attempt)} <==\n".encode() if len(attempts) > 1 else b""
                yield data if data.endswith(b"\n") else data + b"\n"

    return StreamingResponse(_batched(chunks()), 200, _INERT, "text/plain")


def artifact(request: Request) -> Response:
    wanted = query_of(request, _OutputQuery)
    record = RunRecord.load(service_of(request).store, run_in(request))
    stage = wanted.stage or record.output_stage.path
    with refused_as(404):
        chosen = queries.choose_artifact(
            record, stage, item=wanted.item, partial=wanted.partial, attempt=wanted.attempt
        )
        blob = chosen.body if wanted.file is None else queries.choose_file(chosen, wanted.file)
    name = PurePosixPath(wanted.file or f"{stage}.{'json' if chosen.format == 'json' else 'txt'}").name
    headers = {
        **_INERT,
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}",
        "Content-Length": str(blob.size),
    }
    return StreamingResponse(queries.verified_chunks(record, blob), 200, headers, "application/octet-stream")


def letters(request: Request) -> Response:
    wanted = query_of(request, _LetterFilter)
    statuses = [wanted.status] if wanted.status else []
    queue = service_of(request).store.letters
    return json_response(
        queue.newest(statuses=statuses, pipeline=wanted.pipeline, limit=wanted.limit, offset=wanted.offset)
    )


def letter(request: Request) -> Response:
    with refused_as(404):
        return json_response(service_of(request).store.letters.find(reference_in(request)))


def breakers(request: Request) -> Response:
    return json_response(list_breakers(service_of(request).store))


def _batched(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Join small chunks, since each one that is sent costs a trip to a thread and back."""
    batch = bytearray()
    for chunk in chunks:
        batch += chunk
        if len(batch) >= _BATCH_BYTES:
            yield bytes(batch)
            batch.clear()
    yield bytes(batch)
