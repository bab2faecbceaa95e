"""The FastAPI example, under a real uvicorn that is stopped and started again."""

import json
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from tests.cluster.servers import until
from tests.models.provider import Provider, say
from tests.waiting.test_tokens import halting

FOLDER = Path(__file__).parents[2] / "examples/web"
pytest.importorskip("fastapi")


@contextmanager
def serving(stop_with):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port, fd = listener.getsockname()[1], listener.fileno()
        command = [sys.executable, "-m", "uvicorn", "app:app", "--app-dir", FOLDER, "--fd", str(fd)]
        with subprocess.Popen(command, pass_fds=[fd], stderr=subprocess.PIPE, text=True) as server:
            try:
                with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client:
                    yield client
            finally:
                server.send_signal(stop_with)
                said = server.communicate(timeout=60)[1]
    assert "Traceback" not in said, said


def events_until(client, run_id, kind):
    seen = []
    with client.stream("GET", f"/runs/{run_id}/events") as response:
        for line in filter(None, response.iter_lines()):
            seen.append(json.loads(line.removeprefix("data: ")))
            if seen[-1]["kind"] == kind:
                return seen
    raise AssertionError(seen)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_stopping_the_server_cancels_no_run_and_the_next_one_takes_the_answer(site, monkeypatch, number):
    with Provider() as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "test")
        cut_off = threading.Event()
        provider.on("gpt-6.2-sol", say("Tides rise."), halting("Waves ", cut_off, None), say("Waves break."))
        with serving(number) as client:
            waiting = client.post("/runs", json={"topic": "tides"}).json()["run_id"]
            events = events_until(client, waiting, "wait")
            assert "".join(each["text"] for each in events if each["kind"] == "token") == "Tides rise."
            until(lambda: site.record(waiting).state.run.idle_until)
            working = client.post("/runs", json={"topic": "waves"}).json()["run_id"]
            events_until(client, working, "token")
        cut_off.set()
        assert [site.record(run).status for run in (waiting, working)] == ["WAITING", "INTERRUPTED"]

        with serving(number) as client:
            assert events_until(client, working, "wait")[-1]["text"].endswith("Waves break.")
            answer = {"name": "review", "value": {"title": "Tides"}}
            assert "publish" in client.post(f"/runs/{waiting}/answer", json=answer).json()["error"]
            answer["value"]["publish"] = True
            client.post(f"/runs/{waiting}/answer", json=answer).raise_for_status()
            assert events_until(client, waiting, "run")[-1]["status"] == "SUCCEEDED"
            assert client.get(f"/runs/{waiting}").json()["output"] == "# Tides\n\nTides rise."
        assert len(provider.requests) == 3
