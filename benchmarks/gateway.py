"""The gateway beside the LiteLLM proxy and TensorZero, each in its own process, in front of one local server.

What is compared is the CPU time of each gateway's process. Headway prices every call and stores its
transcript. The peers store nothing, since they need a database server for that.
"""

from __future__ import annotations

import asyncio
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from statistics import median
from typing import NamedTuple

import aiohttp
import psutil

from benchmarks.environment import ROOT

PEERS = ("litellm[proxy]==1.108.36", "tensorzero==2026.6.0")
PEERS_VENV = ROOT / ".cache/gateway-peers/venv"
"""The proxy's pins conflict with those of the other benchmarks' peers."""
MODEL, CHUNKS, AT_ONCE, ROUNDS, SECONDS = "gpt-4o", 200, 8, 3, 0.8
HEADWAY = [sys.executable, "-m", "headway", "exec", "--deadline", "10m"]
WORDS = (ROOT / "docs/models.md").read_text().encode("ascii", "ignore").decode()
WORKLOADS = {
    "a request of 1 kB": (1000, {}),
    f"a stream of {CHUNKS} chunks": (1000, {"stream": True}),
    "the same, 1 ms apart": (1000, {"stream": True, "seed": 1}),
    "a request of 1 MB": (10**6, {}),
}
LITELLM_DOWNLOADS = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)
LITELLM = """
model_list:
  - {model_name: MODEL, litellm_params: {model: openai/MODEL, api_base: "URL", api_key: none}}
"""
TENSORZERO = """
gateway = {disable_pseudonymous_usage_analytics = true, observability = {enabled = false}}
[models.MODEL]
routing = ["local"]
providers.local = {type = "openai", model_name = "MODEL", api_base = "URL", api_key_location = "none"}
"""
START_TENSORZERO = """
import openai, pathlib, tensorzero, time
client = openai.OpenAI(api_key="none")
tensorzero.patch_openai_client(client, config_file="tensorzero.toml", async_setup=False)
pathlib.Path("address").write_text(str(client.base_url))
time.sleep(600)
"""
ONE_REQUEST = {
    "the openai SDK": f'import openai; openai.OpenAI().chat.completions.create(model="{MODEL}", messages=[])',
    "urllib": f"""
import json, os, urllib.request as r
body = json.dumps({{"model": "{MODEL}", "messages": []}}).encode()
r.urlopen(r.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)).read()""",
}
KEY = f"sk-{os.urandom(32).hex()}"
_numbers = count()


async def _serve() -> None:
    head = {"id": "chat", "model": MODEL, "created": 1}
    usage = {"prompt_tokens": 250, "completion_tokens": CHUNKS, "total_tokens": 250 + CHUNKS}
    message = {"role": "assistant", "content": "word " * CHUNKS}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    whole = json.dumps({**head, "object": "chat.completion", "choices": [choice], "usage": usage})
    parts = [{"choices": [{"index": 0, "delta": {"content": f"word{n} "}}]} for n in range(CHUNKS)]
    parts += [
        {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]},
        {"choices": [], "usage": usage},
    ]
    events = [*(json.dumps({**head, "object": "chat.completion.chunk", **part}) for part in parts), "[DONE]"]
    chunks = [f"{len(event) + 8:x}\r\ndata: {event}\n\n\r\n".encode() for event in events]
    opening = "HTTP/1.1 200 OK\r\ncontent-type: {}\r\n{}\r\n\r\n"

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while (headers := (await reader.readuntil(b"\r\n\r\n")).lower()).startswith(b"post"):
                body = json.loads(
                    await reader.readexactly(int(headers.split(b"content-length:")[1].split()[0]))
                )
                if not body.get("stream"):
                    writer.write(
                        (opening.format("application/json", f"content-length: {len(whole)}") + whole).encode()
                    )
                    continue
                writer.write(opening.format("text/event-stream", "transfer-encoding: chunked").encode())
                for chunk in chunks:
                    writer.write(chunk)
                    if body.get("seed"):
                        await asyncio.sleep(0.001)
                writer.write(b"0\r\n\r\n")
        writer.close()

    server = await asyncio.start_server(converse, "127.0.0.1", 0, limit=2**21)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


class Gateway(NamedTuple):
    process: psutil.Process
    url: str
    model: str
    start_seconds: float


@contextmanager
def _running(command: list[str], folder: Path, **options):
    with subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.kill()


async def _ask(session: aiohttp.ClientSession, url: str, model: str, size: int, fields: dict) -> None:
    """No two prompts begin alike, and a long one does not repeat itself, so none is cheap to store."""
    number = next(_numbers)
    text = f"{number} {WORDS[number % 5000 :][:size]}" if size < 10**4 else os.urandom(size // 2).hex()
    body = {"model": model, "messages": [{"role": "user", "content": text}], "max_tokens": 500, **fields}
    async with session.post(f"{url.rstrip('/')}/chat/completions", json=body) as response:
        reply = await response.read()
    if response.status != 200 or (f"word{CHUNKS - 1} " if fields else "word word").encode() not in reply:
        raise RuntimeError(f"{url} answered {response.status}: {reply[:500]!r}")


async def _start(
    stack: ExitStack, session, folder: Path, command: list[str], model: str, url: str = ""
) -> Gateway:
    """Without a `url`, the command writes its own into the file `address`."""
    (address := folder / "address").write_text(url)
    began = time.perf_counter()
    process = stack.enter_context(
        _running(command, folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    )
    while process.poll() is None:
        with suppress(aiohttp.ClientConnectionError):
            if url := address.read_text().strip():
                await _ask(session, url, model, 1000, {})
                return Gateway(psutil.Process(process.pid), url, model, time.perf_counter() - began)
        await asyncio.sleep(0.01)
    raise RuntimeError(f"{command[0]} exited with {process.returncode}.")


async def _cpu_ms(session: aiohttp.ClientSession, gateway: Gateway, size: int, fields: dict) -> float:
    async def ask_until(end: float) -> int:
        for asked in count(1):
            await _ask(session, gateway.url, gateway.model, size, fields)
            if time.perf_counter() > end:
                return asked

    before, end = sum(gateway.process.cpu_times()[:2]), time.perf_counter() + SECONDS
    asked = sum(await asyncio.gather(*(ask_until(end) for _ in range(AT_ONCE))))
    return (sum(gateway.process.cpu_times()[:2]) - before) / asked * 1000


def _row(name: str, values, form: str = "{:.2f}") -> None:
    print(f"{name:32}" + "".join(f"{form.format(value):>13}" for value in values))


async def _compare(folder: Path, upstream: str) -> None:
    for name, text in (("litellm.yaml", LITELLM), ("tensorzero.toml", TENSORZERO)):
        (folder / name).write_text(text.replace("MODEL", MODEL).replace("URL", upstream))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    wait = ["sh", "-c", 'echo "$OPENAI_BASE_URL" > address; sleep 600']
    proxy = [
        str(PEERS_VENV / "bin/litellm"),
        "--config",
        "litellm.yaml",
        "--host",
        "127.0.0.1",
        "--port",
        port,
    ]
    commands = {
        "Headway": ([*HEADWAY, "--gateway", *wait], MODEL),
        "with a cap": ([*HEADWAY, "--spend", "1000000", *wait], MODEL),
        "LiteLLM": (proxy, MODEL, f"http://127.0.0.1:{port}/v1"),
        "TensorZero": (
            [str(PEERS_VENV / "bin/python"), "-c", START_TENSORZERO],
            f"tensorzero::model_name::{MODEL}",
        ),
    }
    with ExitStack() as stack:
        async with aiohttp.ClientSession(headers={"authorization": f"Bearer {KEY}"}) as session:
            gateways = [await _start(stack, session, folder, *each) for each in commands.values()]
            _row("", commands, "{}")
            _row("start to first reply, s", (each.start_seconds for each in gateways))
            _row("memory then, MB", (each.process.memory_info().rss / 1e6 for each in gateways), "{:.0f}")
            print(f"ms of CPU, {AT_ONCE} at once")
            for name, workload in WORKLOADS.items():
                rounds = [
                    [await _cpu_ms(session, each, *workload) for each in gateways] for _ in range(ROUNDS)
                ]
                _row(f"  {name}", map(median, zip(*rounds, strict=True)))


def _whole_run(script: str, home: Path, *flags: str) -> tuple[float, float, float]:
    """Returns the run's seconds and CPU seconds, and the runner's megabytes."""
    script += "\nimport os; os.system('ps -o rss= -p $RUNNER')"
    command = ["sh", "-c", 'export RUNNER=$$; exec "$@"', "sh", *HEADWAY, *flags]
    env = os.environ | {"HEADWAY_HOME": str(home), "OPENAI_API_KEY": KEY}
    before, began = sum(os.times()[2:4]), time.perf_counter()
    size = subprocess.check_output(
        [*command, sys.executable, "-c", script], env=env, stdin=subprocess.DEVNULL
    )
    return time.perf_counter() - began, sum(os.times()[2:4]) - before, int(size) * 1024 / 1e6


def _added_to_a_run(folder: Path, client: str, script: str) -> None:
    def measure(new_home: Path) -> list[tuple[float, float, float]]:
        used, cap = folder / "home", ("--spend", "1")
        return [_whole_run(script, *each) for each in ((used,), (used, *cap), (new_home, *cap))]

    print()
    _row(f"one request by {client}", ("s", "runner's CPU", "runner's MB"), "{}")
    rounds = [measure(folder / f"{client} {number}") for number in range(7)]
    names = ("without the gateway", "under a cap", "the same, in a new home")
    for name, measured in zip(names, zip(*rounds, strict=True), strict=True):
        _row(f"  {name}", map(median, zip(*measured, strict=True)))


def _install_peers() -> None:
    stamp = PEERS_VENV / ".installed"
    if not stamp.exists() or stamp.read_text() != str(PEERS):
        subprocess.run([sys.executable, "-m", "venv", PEERS_VENV], check=True)
        subprocess.run([PEERS_VENV / "bin/python", "-m", "pip", "install", "--quiet", *PEERS], check=True)
        stamp.write_text(str(PEERS))


def main() -> None:
    _install_peers()
    print(", ".join(PEERS))
    serve = [sys.executable, "-m", "benchmarks.gateway", "serve"]
    with tempfile.TemporaryDirectory() as name, _running(serve, ROOT, stdout=subprocess.PIPE) as server:
        upstream = f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
        os.environ.update(HEADWAY_HOME=f"{name}/home", OPENAI_BASE_URL=upstream, NO_PROXY="127.0.0.1")
        os.environ.update(
            {f"LITELLM_LOCAL_{name}": "True" for name in LITELLM_DOWNLOADS}, LITELLM_MASTER_KEY=KEY
        )
        asyncio.run(_compare(Path(name), upstream))
        for client, script in ONE_REQUEST.items():
            _added_to_a_run(Path(name), client, script)


if __name__ == "__main__":
    asyncio.run(_serve()) if sys.argv[1:] == ["serve"] else main()
