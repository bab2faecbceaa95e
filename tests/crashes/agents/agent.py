"""The agent that is killed: a bare loop, whose model words each refund anew whenever it is really asked."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.request import ProxyHandler, Request, build_opener

import headway

TURNS = 12
pipeline = headway.Pipeline(
    "agent", deadline="20m", retry={"base": 0, "attempts": 100, "on": "SIGKILL"}, retry_quota=100
)


def note(*words):
    with open("trace", "a") as trace:
        trace.write(" ".join(map(str, words)) + "\n")


def call(url, body=None):
    request = Request(url, body and json.dumps(body).encode(), {"Content-Type": "application/json"})
    with build_opener(ProxyHandler({})).open(request) as response:
        return json.load(response)


def post(tool, turn):
    return call(f"{os.environ['SERVICE']}/{tool}/{turn}/{headway.current().key}", {"sent": True})


def was_refunded(turn: int):
    return call(f"{os.environ['SERVICE']}/refund/{turn}/{headway.current().key}")


@headway.step
def look_up(turn: int, reason: str) -> str:
    note("begin", "look_up", turn)
    time.sleep(0.01)
    return os.urandom(4).hex()


@headway.step(reconcile=was_refunded, settle="1s")
def refund(turn: int, reason: str) -> dict:
    return post("refund", turn)


@headway.step(idempotent=True)
def upsert(turn: int, reason: str) -> dict:
    return post("upsert", turn)


@headway.step(effect=True)
def mail(turn: int, reason: str):
    post("mail", turn)


@pipeline.stage
def agent():
    note("worker", os.getpid())
    messages = [{"role": "user", "content": "Help."}]
    for turn in range(TURNS):
        request = {"model": "scripted", "user": str(turn), "messages": messages}
        reply = call(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", request)["choices"][0]["message"]
        note("end", "model", turn)
        tools = [look_up, (refund, upsert, mail)[turn % 3]]
        with ThreadPoolExecutor() as pool:
            found, _ = [each.result() for each in [pool.submit(t, turn, reply["content"]) for t in tools]]
        note("end", "look_up", turn)
        messages += [reply, {"role": "user", "content": found}]
