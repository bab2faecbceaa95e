"""Makes the request of a `prompt:` stage by filling in its templates."""

from __future__ import annotations

from typing import Any

import msgspec
from msgspec.structs import replace

from headway.core.artifacts import Artifact
from headway.core.errors import PermanentError
from headway.core.paths import variable_for
from headway.core.quantities import format_size
from headway.core.spec import INPUT, PREVIOUS, Prompt
from headway.execution.job import Job
from headway.execution.output import off_loop
from headway.execution.prompt_media import media_for
from headway.execution.scope import Scope
from headway.models import templates
from headway.models.media import with_media
from headway.models.request import ModelRequest
from headway.runtime.jinja_data import data_or_text
from headway.store.artifacts import INLINE_BYTES

MAX_PROMPT_BYTES = 32 * 1024 * 1024


async def request_for(scope: Scope) -> ModelRequest:
    job = scope.job
    prompt = job.stage.action
    assert isinstance(prompt, Prompt)
    sources = [("system", prompt.system)] if prompt.system else []
    sources.append(("user", prompt.template))
    texts = [*(source for _, source in sources), *(each.path for each in prompt.attach)]
    values = await _values(scope, {name for text in texts for name in templates.names_in(text)})
    messages = [{"role": role, "content": templates.render(source, values)} for role, source in sources]
    if not messages[-1]["content"].strip():
        raise PermanentError("The prompt is empty once it is filled in. Fix the template or its data.")
    attached = [
        (
            replace(each, path=templates.render(each.path, values).strip()),
            _handed(scope, each.stage) if each.stage else None,
        )
        for each in prompt.attach
    ]
    request = ModelRequest(
        [message for message in messages if message["content"].strip()], job.stage.gate.schema
    )
    if attached:
        request = replace(
            request, messages=with_media(request.messages, await off_loop(media_for, job, attached))
        )
    return request.with_feedback(job.context.feedback) if job.context.feedback else request


async def _values(scope: Scope, names: set[str]) -> dict[str, Any]:
    """Only what the templates name is read, since each artifact that is read goes on record as an input."""
    job = scope.job
    values: dict[str, Any] = {INPUT: job.input}
    if job.context.index is not None:
        values |= {"item": job.context.item, "index": job.context.index}
    stages = {variable_for(short): short for short in (*job.program.graph.visible(job.stage.name), PREVIOUS)}
    for name in names - values.keys():
        if (stage := stages.get(name)) is None:
            continue
        if (artifact := _handed(scope, stage)) is None:
            values[name] = None
            continue
        is_long = artifact.body.size > INLINE_BYTES or job.store.db.remote
        values[name] = await off_loop(_value_of, job, stage, artifact, is_long=is_long)
    return values


def _handed(scope: Scope, stage: str) -> Artifact | None:
    if (artifact := scope.job.inputs.get(stage)) is not None:
        scope.handed[stage] = artifact
    return artifact


def _value_of(job: Job, stage: str, artifact: Artifact) -> Any:
    if artifact.body.size > MAX_PROMPT_BYTES:
        raise PermanentError(
            f'The output of "{stage}" is {format_size(artifact.body.size)}, and a prompt can hold '
            f"{format_size(MAX_PROMPT_BYTES)}. Split it with for_each.",
            kind="context_length",
        )
    data = job.artifacts.read(artifact.body)
    if artifact.format == "json":
        return msgspec.json.decode(data)
    try:
        return data_or_text(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise PermanentError(
            f'The output of "{stage}" is not UTF-8 text (byte {error.start:,}), so a prompt cannot hold it. '
            "Convert it first, such as with iconv.",
            kind="invalid_request",
        ) from None
