"""The `serve` process: crashes, stops, edits and company."""

import json
import signal
import stat
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import pytest

from tests.cli.shell import ask, headway, pipeline, start, wait_for_file
from tests.service.serving import eventually, lines_of, until_file

EVERY_SECOND = 'deadline: 90s\noverlap: allow\nschedule: "* * * * * *"'
HELD = until_file("go")


def test_after_a_kill_a_restart_finishes_the_runs_and_repeats_no_effect(serve):
    files = [
        pipeline(
            f"""
            draft: {{run: echo draft >> done}}
            mail: {{run: echo mail >> done, effect: true}}
            post:
              run: 'echo post >> done; {HELD}'
              reconcile: 'grep -q post done && echo ''{{"happened": true, "output": "posted"}}'''
              settle: 100ms
            tell: {{run: echo tell >> done}}
            """
        ),
        pipeline(f"pay: {{run: 'echo pay >> paid; {HELD}', effect: true}}", name="blind"),
    ]
    first = serve(*files)
    known, blind = first.start(), first.start("blind")
    eventually(lambda: "post" in lines_of("done") and lines_of("paid"))
    first.stop(signal.SIGKILL)
    second = serve(*files)
    assert second.token == first.token
    assert second.wait(known)["status"] == "SUCCEEDED"
    assert second.wait(blind)["stages"]["pay"]["status"] == "IN_DOUBT"
    assert (lines_of("done"), lines_of("paid")) == (["draft", "mail", "post", "tell"], ["pay"])


def test_a_stop_lets_an_effect_finish_and_leaves_the_rest_for_the_next_start(serve):
    file = pipeline(
        f"""
        post: {{run: 'echo post >> done; {HELD}', effect: true, compensate: echo undo >> done}}
        tell: {{run: '{until_file("go-on")}'}}
        """
    )
    first = serve(file)
    run = first.start()
    wait_for_file("done")
    first.process.terminate()
    eventually(lambda: "running effects" in first.log)
    assert "stopping" in first.post("/api/runs", 503, pipeline="job")["error"]
    Path("go").touch()
    assert first.process.wait() == 0
    left = ask("show", run)
    assert (left["status"], left["stages"]["post"]["status"]) == ("INTERRUPTED", "SUCCEEDED")
    Path("go-on").touch()
    assert serve(file).wait(run)["status"] == "SUCCEEDED"
    assert lines_of("done") == ["post"]


def test_a_stop_waits_for_an_effect_only_so_long(serve):
    server = serve(pipeline(f"post: {{run: 'echo post > done; {HELD}', effect: true}}"), "--drain", "100ms")
    server.start()
    wait_for_file("done")
    assert server.stop(signal.SIGINT) == 0
    assert ask("show", "last")["status"] == "INTERRUPTED"


def test_it_leaves_a_run_that_it_joined_alone_and_takes_it_over_when_its_owner_dies(serve):
    file = pipeline(f"a: {{run: 'echo began >> began; {HELD}'}}")
    with start("run", file, "--key", "k") as owner:
        try:
            wait_for_file("began")
            first = serve(file)
            run = first.post("/api/runs", pipeline="job", key="k")["run_id"]
            assert first.stop() == 0
            second = serve(file)
            assert second.get(f"/api/runs/{run}")["status"] == "RUNNING"
        finally:
            owner.kill()
    eventually(lambda: len(lines_of("began")) == 2)
    Path("go").touch()
    assert second.wait(run)["status"] == "SUCCEEDED"


def test_it_resumes_no_run_of_another_file_of_the_same_name(serve):
    file = pipeline(f"a: {{run: 'echo began >> began; {HELD}'}}")
    with start("run", file) as owner:
        wait_for_file("began")
        owner.kill()
    Path("other.yaml").write_text("name: job\ndeadline: 1m\nstages: {a: {run: 'true'}}")
    server = serve("other.yaml")
    run = server.get("/api/runs")[0]["run_id"]
    for verb in ("resume", "retry", "cancel"):
        assert f"headway {verb} {run}" in server.post(f"/api/runs/{run}/{verb}", 403)["error"]
    server.wait(server.start())
    assert (server.get(f"/api/runs/{run}")["status"], lines_of("began")) == ("INTERRUPTED", ["began"])


def test_it_closes_an_ownerless_run_that_is_past_its_deadline(serve):
    file = pipeline(f"a: {{run: 'echo began >> began; {HELD}'}}", "deadline: 3s")
    with start("run", file) as owner:
        wait_for_file("began")
        owner.kill()
    eventually(lambda: headway("show", "last").stdout.count("deadline passed"))
    assert serve(file).wait("last")["status"] == "TIMED_OUT"
    assert lines_of("began") == ["began"]


def test_a_run_that_a_newer_one_replaced_is_not_resumed(serve):
    file = pipeline(f"a: {{run: 'echo began >> began; {HELD}'}}", "deadline: 90s\noverlap: replace")
    with start("run", file) as owner:
        wait_for_file("began")
        owner.kill()
    old = ask("show", "last")["run_id"]
    Path("go").touch()
    headway("run", file)
    server = serve(file)
    eventually(lambda: "has taken its place" in server.get("/"))
    assert "Resume" in server.get(f"/runs/{old}")
    server.post(f"/api/runs/{old}/cancel")
    assert (server.wait(old)["status"], len(lines_of("began"))) == ("CANCELLED", 2)


def test_two_servers_on_one_store_run_each_slot_once(serve):
    file = pipeline("a: {run: 'echo $HEADWAY_RUN_ID >> ran'}", EVERY_SECOND)
    first, second = serve(file), serve(file)
    seen = len(lines_of("ran"))
    eventually(lambda: len(lines_of("ran")) >= seen + 3)
    assert first.stop() == 0
    eventually(lambda: len(lines_of("ran")) >= seen + 5)
    assert second.stop() == 0
    runs = ask("runs")
    assert len({run["slot"] for run in runs}) == len(runs)
    for run in runs:
        assert run["status"] != "CANCELLED"
        assert lines_of("ran").count(run["run_id"]) <= len(run["stages"]["a"]["attempts"])


def test_a_frozen_server_wakes_to_missed_slots_and_no_backlog(serve):
    server = serve(pipeline("a: {run: echo ran >> ran}", EVERY_SECOND))
    wait_for_file("ran")
    server.process.send_signal(signal.SIGSTOP)
    time.sleep(4)
    server.process.send_signal(signal.SIGCONT)
    missed = eventually(lambda: server.get("/api/runs", status="missed"))
    assert len(missed) >= 2
    assert "did not start" in server.get("/")
    assert "The slot passed" in server.get(f"/runs/{missed[0]['run_id']}")


def test_an_edit_reaches_new_runs_only_and_a_broken_one_none(serve):
    def version(word):
        return pipeline(f"hold: {{run: '{HELD}'}}\nsay: {{run: echo {word}}}")

    server = serve(version("one"))
    before = server.start()
    version("two")
    after = server.start()
    Path("job.yaml").write_text("deadline: 1m\nstages:\n  a: {rnu: x}\n")
    assert "job.yaml:3" in eventually(lambda: server.get("/api/pipelines")[0]["problem"])
    eventually(lambda: "last good version" in server.log)
    assert "1 thing needs you" in server.get("/")
    assert 'headway_file_broken{pipeline="job"} 1' in server.get("/metrics")
    broken = server.start()
    Path("go").touch()
    assert [server.wait(run)["output"] for run in (before, after, broken)] == ["one\n", "two\n", "two\n"]
    pipeline("say: {run: echo three >> ran}", EVERY_SECOND)
    eventually(lambda: lines_of("ran"))
    assert server.get("/api/pipelines")[0]["problem"] is None


def test_a_script_is_reloaded_when_a_module_beside_it_changes(serve):
    Path("words.py").write_text("WORD = 'one'\n")
    Path("job.py").write_text(
        "from headway import Pipeline\nfrom words import WORD\nprint('loading')\n"
        "job = Pipeline('job', deadline='90s')\n@job.stage\ndef say() -> str:\n    return WORD\n"
    )
    server = serve("job.py")
    assert server.wait(server.start())["output"] == "one"
    Path("words.py").write_text("WORD = 'second'\n")
    assert server.wait(server.start())["output"] == "second"


def test_a_log_that_nobody_reads_stalls_nothing():
    file = pipeline("a: {run: 'seq 200 >&2; exit 65'}", name="j" * 200)
    with start("serve", file, "--port", "0") as server:
        try:
            url, token = server.stdout.readline().split()[-1].split("/?token=")
            with httpx.Client(
                headers={"Authorization": f"Bearer {token}"}, trust_env=False, timeout=60
            ) as http:
                for _ in range(150):  # More lines than a pipe holds.
                    assert http.post(f"{url}/api/runs", json={"pipeline": "j" * 200}).status_code == 202
                eventually(lambda: 'status="FAILED"} 150' in http.get(f"{url}/metrics").text)
            server.terminate()
            assert server.wait(60) == 0
        finally:
            server.kill()


@pytest.fixture
def webhook():
    """Refuses its first request."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(500 if len(server.received) == 1 else 200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_it_delivers_an_alert_that_is_still_owed(serve, webhook):
    file = pipeline("a: {run: exit 65}", f"deadline: 90s\nalerts: ['json://127.0.0.1:{webhook.server_port}']")
    run = ask("run", file, code=1)["run_id"]
    serve(file)
    eventually(lambda: len(webhook.received) >= 2)
    assert run in webhook.received[1]["message"]


def test_what_cannot_be_served_is_refused_at_once(serve, home):
    def refusal(*arguments):
        return headway("serve", "--port", "0", *arguments, code=2).stderr

    file = pipeline("a: {run: 'true'}")
    port = serve(file).url.rpartition(":")[2]
    assert stat.S_IMODE((home / "dashboard.token").stat().st_mode) == 0o600
    assert f"Port {port} is in use" in refusal(file, "--port", port)
    Path("twin.yaml").write_text(Path(file).read_text())
    assert 'both named "job"' in refusal(file, "twin.yaml")
    Path("short").write_text("abc\n")
    assert "must hold one token" in refusal(file, "--token-file", "short")
    pipeline("a: {run: 'true'}", f"{EVERY_SECOND}\ninputs: {{topic: }}")
    assert 'input "topic" has no default' in refusal(file)


def test_a_slot_that_waits_to_replace_a_run_does_not_start_after_sigterm(serve):
    stages = f"""
        book: {{run: echo booked >> booked, compensate: 'echo undoing > undoing; {HELD}'}}
        work: {{run: sleep 600}}
    """
    server = serve(pipeline(stages, 'deadline: 90s\noverlap: replace\nschedule: "*/3 * * * * *"'))
    wait_for_file("undoing")
    server.process.send_signal(signal.SIGTERM)
    eventually(lambda: "for running effects" in server.log)
    Path("go").touch()
    assert (server.process.wait(90), lines_of("booked")) == (0, ["booked"])
    assert ask("runs")[0]["status"] == "CANCELLED"


def test_late_doubt_still_needs_a_person_and_offers_a_fresh_deadline(serve):
    server = serve(pipeline("pay: {run: kill -9 $$, effect: true}\nmail: {run: echo sent}", "deadline: 4s"))
    run = server.wait(server.start())["run_id"]
    server.post(f"/api/dead-letters/{run}/resolve", 200)
    assert "may or may not have happened" in server.get("/")
    eventually(lambda: 'name="fresh_deadline" checked' in server.get(f"/runs/{run}"))
    server.post(f"/api/runs/{run}/reconcile", stage="pay", happened=True, fresh_deadline=True)
    assert server.wait(run)["output"] == "sent\n"
