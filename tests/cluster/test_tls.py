"""The development server has no TLS, so a proxy that asks for a client certificate stands in front of it."""

import asyncio
import ssl
import subprocess
import threading
from contextlib import suppress

import pytest

from tests.cluster.servers import setting

pytestmark = pytest.mark.cluster


def certificate(folder, name, *options):
    files = ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}"]
    subprocess.run([*request, *files, *options], cwd=folder, check=True, capture_output=True)
    return folder / f"{name}.pem", folder / f"{name}.key"


async def pour(reader, writer):
    with suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)
    writer.close()


async def relay(reader, writer):
    answers, requests = await asyncio.open_connection(*setting("CLUSTER_TEMPORAL").split(":"))
    await asyncio.gather(pour(reader, requests), pour(answers, writer))


@pytest.fixture
def guarded(site, tmp_path, monkeypatch):
    authority, authority_key = certificate(tmp_path, "authority")
    signed = ["-CA", authority, "-CAkey", authority_key, "-addext", "basicConstraints=CA:FALSE"]
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=authority)
    context.load_cert_chain(
        *certificate(tmp_path, "server", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    )
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])
    client, client_key = certificate(tmp_path, "client", *signed)
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        server, done = runner.run(asyncio.start_server(relay, "127.0.0.1", 0, ssl=context)), asyncio.Event()
        serving = threading.Thread(target=runner.run, args=[done.wait()])
        serving.start()
        monkeypatch.setenv("HEADWAY_TEMPORAL", f"127.0.0.1:{server.sockets[0].getsockname()[1]}")
        monkeypatch.setenv("TEMPORAL_TLS_SERVER_CA_CERT_PATH", str(authority))
        monkeypatch.setenv("TEMPORAL_TLS_CLIENT_CERT_PATH", str(client))
        monkeypatch.setenv("TEMPORAL_TLS_CLIENT_KEY_PATH", str(client_key))
        site.pipeline("greet: {run: echo hello from $WHO}")
        yield site
        runner.get_loop().call_soon_threadsafe(done.set)
        serving.join()
        server.close()


def test_a_run_reaches_a_worker_over_mutual_tls_with_an_api_key(guarded, monkeypatch):
    monkeypatch.setenv("TEMPORAL_API_KEY", "not-a-real-key")
    [worker] = guarded.workers()
    assert guarded.headway("run", "pipeline.yaml").printed == f"hello from {worker.name}\n"


@pytest.mark.parametrize("missing", [["SERVER_CA_CERT"], ["CLIENT_CERT", "CLIENT_KEY"]], ids="+".join)
def test_without_a_certificate_the_tls_settings_are_named(guarded, monkeypatch, missing):
    for name in missing:
        monkeypatch.delenv(f"TEMPORAL_TLS_{name}_PATH")
    assert "TEMPORAL_TLS" in guarded.headway("run", "pipeline.yaml", code=2).said
