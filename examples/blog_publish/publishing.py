"""Sending the post, and finding out whether it arrived."""

import json
from urllib.request import Request, urlopen

import headway


def publish(writer: str, service: str) -> dict:
    body = json.dumps({"reference": headway.current().key, "text": writer}).encode()
    with urlopen(Request(f"{service}/posts", body, {"Content-Type": "application/json"})) as reply:
        return {"post": json.load(reply)["id"]}


def was_published(service: str) -> dict:
    with urlopen(f"{service}/posts?reference={headway.current().key}") as reply:
        posts = json.load(reply)
    return {"happened": True, "output": {"post": posts[0]["id"]}} if posts else {"happened": False}
