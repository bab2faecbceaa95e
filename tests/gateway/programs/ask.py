"""A small client that follows the SDKs' variables. `python ask.py [MODEL]` prints the reply's text."""

import json
import os
import sys
from urllib.error import HTTPError
from urllib.request import Request, urlopen


def post(path, body, base_url=None):
    """Returns the status and the body of the reply."""
    headers = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "content-type": "application/json"}
    request = Request((base_url or os.environ["OPENAI_BASE_URL"]) + path, json.dumps(body).encode(), headers)
    try:
        with urlopen(request) as reply:
            return reply.status, reply.read().decode()
    except HTTPError as error:
        return error.code, error.read().decode()


def ask(model="gpt-4o", prompt="Hello", base_url=None, **fields):
    body = {"model": model, "messages": [{"role": "user", "content": prompt}], **fields}
    status, reply = post("/chat/completions", body, base_url)
    if status != 200:
        raise RuntimeError(f"something went wrong: {status}")
    return json.loads(reply)["choices"][0]["message"]["content"]


if __name__ == "__main__":
    print(ask(*sys.argv[1:]), end="")
