"""The examples of effects and fan-out, really run."""

import runpy
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from tests.effects.services import serving

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("loses_reply", [False, True])
def test_the_blog_is_published_once(loses_reply, cli):
    host = runpy.run_path(EXAMPLES / "blog_publish/blog_service.py")

    class Forgetful(host["Handler"]):
        def reply(self, status, value):
            if not (loses_reply and status == 201):
                super().reply(status, value)

    with serving(host["make_server"](0, Forgetful)) as server:
        exit_code, run = cli(
            "run", EXAMPLES / "blog_publish/pipeline.yaml", "--input", f"service={server.url}"
        )
    assert (exit_code, run["output"], len(server.posts)) == (0, {"post": 1}, 1)
    assert bool(run["stages"]["publisher"]["recovery_attempts"]) == loses_reply


def test_an_order_is_placed_once_or_undone(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_DB", str(tmp_path / "shop.db"))
    standing = runpy.run_path(EXAMPLES / "orders/shop.py")["standing"]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "uvicorn", "app:app", "--fd", str(listener.fileno())]
        server = subprocess.Popen(command, cwd=EXAMPLES / "orders", pass_fds=[listener.fileno()])

        def place(number, **changes):
            order = {"customer": "c1", "product": "kettle", "quantity": 1, "country": "KR", **changes}
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/orders/{number}"
            return httpx.put(url, json=order, timeout=60, trust_env=False)

        try:
            with ThreadPoolExecutor() as pool:
                replies = list(pool.map(place, [1, 1, 1]))
            assert {(reply.status_code, reply.text) for reply in replies} == {(201, replies[0].text)}
            placed = standing()
            assert [kind for kind, _, _ in placed] == ["order", "payment", "stock", "shipment"]
            assert place(1, quantity=2).status_code == 400
            for number, change in enumerate([{"quantity": 99}, {"product": "teapot"}, {"country": "AQ"}], 2):
                assert place(number, **change).status_code == 409
            assert standing() == placed
        finally:
            server.terminate()
            server.wait()


def test_research_reports_on_the_pages_that_could_be_read(tmp_path, cli):
    (tmp_path / "tides.md").write_text("Cats sleep. The moon pulls the tides twice daily.")
    (tmp_path / "folder.md").mkdir()
    inputs = ["--input", f"source={tmp_path}", "--input", "question=what pulls the tides"]
    _, run = cli("run", EXAMPLES / "research/pipeline.yaml", *inputs)
    assert "- The moon pulls the tides twice daily. (tides.md)" in run["output"]
    assert "1 pages read, 1 failed." in run["output"]
