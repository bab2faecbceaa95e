"""Runs a pipeline the way a user would: from a file."""

import asyncio
import json

from headway.authoring import load
from headway.engines import open_engine
from headway.store import open_store


def write(folder, stages, **keys):
    path = folder / "pipeline.yaml"
    defaults = {"name": "test", "deadline": "2m", "retry": {"attempts": 3, "base": "1ms"}}
    path.write_text(json.dumps({**defaults, **keys, "stages": stages}))
    return path


def run_file(path, **input):
    """The run's record, however it ended."""
    return asyncio.run(open_engine().run(load(path), input))


def run(folder, stages, **keys):
    return run_file(write(folder, stages, **keys))


def calls_of(stage):
    """For each attempt, each call's model and how it ended."""
    return [[(call.model, call.failure_kind or "ok") for call in attempt.calls] for attempt in stage.attempts]


def logged_calls(context):
    """The model calls of the attempt that has this `StageContext`."""
    return open_store(context.home).log.calls(context.run_number, context.path, context.role, context.attempt)
