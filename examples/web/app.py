"""A FastAPI service whose runs outlive it: one can be started before a deploy, and answered after it.

pip install fastapi uvicorn
export OPENAI_API_KEY=...
uvicorn app:app --app-dir examples/web --timeout-graceful-shutdown 5

curl localhost:8000/runs --json '{"topic": "tides"}'
curl -N localhost:8000/runs/ID/events
curl localhost:8000/runs/ID/answer --json '{"name": "review", "value": {"publish": true}}'
"""

import json
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel

import headway

posts = headway.Pipeline("posts", deadline="7d", inputs=["topic"], models="openai/gpt-6.2-sol")
posts.add("draft", prompt="Write three sentences about {{ input.topic }}.", budget="2m")


class Review(BaseModel):
    publish: bool
    title: str = "Untitled"


@posts.stage(budget="1m")
def finish(draft: str) -> str:
    review = headway.wait_for("review", f"Shall this be published?\n\n{draft}", schema=Review)
    if not review.publish:
        raise headway.Rejected("The reviewer said no.")
    return f"# {review.title}\n\n{draft}"


@asynccontextmanager
async def lifespan(app: FastAPI):
    await posts.arecover()
    yield
    await posts.adrain()


app = FastAPI(lifespan=lifespan)


class NewPost(BaseModel):
    topic: str


class Answer(BaseModel):
    name: str
    value: Any


@app.exception_handler(headway.UsageError)
def refused(request: Request, error: headway.UsageError):
    return JSONResponse({"error": str(error)}, 409)


@app.post("/runs", status_code=202)
async def start(post: NewPost):
    return (await posts.astart(topic=post.topic)).to_dict()


@app.get("/runs/{run_id}")
def show(run_id: str):
    return posts.record(run_id).to_dict()


@app.get("/runs/{run_id}/events")
def events(run_id: str):
    lines = (f"data: {json.dumps(event.to_dict())}\n\n" async for event in posts.events(run_id))
    return StreamingResponse(lines, media_type="text/event-stream")


@app.post("/runs/{run_id}/answer")
async def answer(run_id: str, given: Answer):
    return (await posts.aanswer(run_id, given.name, given.value, by="web")).to_dict()
