"""Who may ask. One server, which this module starts, takes all the requests."""

from contextlib import closing

import pytest

from tests.service.serving import Server

READS = ["/", "/runs", "/api/runs", "/metrics", "/healthz", "/events", "/static/app.js", "/no-such-page"]
START = {"url": "/api/runs", "json": {"pipeline": "job"}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guard")
    (folder / "job.yaml").write_text("deadline: 90s\ninputs: {text: ''}\nstages: {a: {run: 'true'}}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HEADWAY_HOME", str(folder / "home"))
        for name in ("HEADWAY_STORE", "HEADWAY_TEMPORAL"):
            patch.delenv(name, raising=False)
        started = Server("job.yaml", "--allow-host", "headway.test", cwd=folder)
    with closing(started):
        yield started


@pytest.fixture
def starts_nothing(server):
    before = len(server.get("/api/runs"))
    yield
    assert len(server.get("/api/runs")) == before


def test_it_listens_on_loopback(server):
    assert server.url.startswith("http://127.0.0.1:")


@pytest.mark.parametrize(
    "headers", [{}, {"Authorization": "Bearer wrong"}, {"Authorization": b"Bearer \xe9"}]
)
def test_nothing_is_answered_without_the_token(server, headers, starts_nothing):
    with server.client(**headers) as client:
        for path in (*READS, "/?token=wrong", "/?token="):
            assert client.get(path).status_code == 401, path
        assert client.post(**START).status_code == 401


@pytest.mark.parametrize("origin", ["http://other.test", "null", "http://127.0.0.1:1", "http://headway.test"])
def test_a_foreign_origin_is_refused_even_with_the_token(server, origin, starts_nothing):
    assert server.http.post(**START, headers={"Origin": origin}).status_code == 403
    assert server.http.get("/api/runs", headers={"Origin": origin}).status_code == 403


@pytest.mark.parametrize("host", ["other.test", "127.0.0.1.other.test", "other.test@localhost", "[", ""])
def test_a_foreign_host_is_refused_even_with_the_token(server, host, starts_nothing):
    assert server.http.post(**START, headers={"Host": host}).status_code in (400, 403)
    assert server.http.get(server.link, headers={"Host": host}).status_code in (400, 403)


@pytest.mark.parametrize("host", ["localhost:9000", "[::1]:8321", "Headway.test"])
def test_its_own_names_are_answered(server, host):
    assert server.http.get("/healthz", headers={"Host": host}).json()["status"] == "ok"


def test_the_link_becomes_a_cookie_which_alone_changes_nothing(server):
    with server.client(Accept="text/html") as browser:
        opened = browser.get(f"/runs?status=failed&token={server.token}")
        assert (opened.status_code, opened.headers["Location"]) == (303, "/runs?status=failed")
        cookie = opened.headers["Set-Cookie"]
        assert "HttpOnly" in cookie and "SameSite=lax" in cookie and server.token not in cookie
        page = browser.get("/")
        assert page.status_code == 200 and server.token not in page.text
        assert "default-src 'none'" in page.headers["Content-Security-Policy"]
        assert "unsafe" not in page.headers["Content-Security-Policy"]
        assert browser.post(**START).status_code == 403
        assert browser.post(**START, headers={"Origin": server.url}).status_code == 202
        assert (
            browser.get(f"{server.url}//other.test?token={server.token}").headers["Location"] == "/other.test"
        )


def test_a_large_request_is_refused(server, starts_nothing):
    body = b'{"pipeline": "job", "input": {"text": "%s"}}' % (b"x" * 1_000_000)
    assert server.http.post("/api/runs", content=body).status_code == 413
    assert server.http.post("/api/runs", content=iter([body])).status_code == 413


@pytest.mark.parametrize("name", ["other", "job.yaml", "../job.yaml"])
def test_it_starts_only_what_it_was_given(server, name, starts_nothing):
    assert "was not given" in server.post("/api/runs", 404, pipeline=name)["error"]


@pytest.mark.parametrize(
    "body",
    [
        *(b"", b"{", b"[]", b"\xff", b'{"pipeline": "\xff"}', b'{"pipeline": 1}'),
        b'{"pipeline": "job", "file": "x"}',
        b'{"pipeline": "job", "input": {"txet": 1}}',
        b'{"pipeline": "job", "input": {"text": "\\ud800"}}',
        b'{"pipeline": "job", "key": ""}',
        pytest.param(
            b'{"pipeline": "job", "input": {"text": %s}}' % (b"[" * 50_000 + b"]" * 50_000), id="deep"
        ),
    ],
)
def test_a_bad_body_is_explained(server, body, starts_nothing):
    response = server.http.post("/api/runs", content=body)
    assert response.status_code == 400 and response.json()["error"]


@pytest.mark.parametrize(
    ("path", "code"),
    [
        *((f"/runs?{query}", 400) for query in ("status=x", "before=-1", f"before={10**30}", "pipeline=%00")),
        *(("/api/runs?limit=0", 400), ("/dead-letters?before=x", 400), ("/api/dead-letters?status=x", 400)),
        *(("/runs/nope", 404), ("/api/runs/%00", 404), ("/api/dead-letters/nope", 404)),
        ("/static/%2e%2e/guard.py", 404),
    ],
)
def test_a_bad_address_is_explained(server, path, code):
    assert server.http.get(path).status_code == code
