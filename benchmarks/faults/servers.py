"""The servers that Temporal and Prefect need: private, on loopback, and gone afterwards.

Each context manager gives the variables by which a contestant finds its server.
"""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.environment import ROOT

HOST = "127.0.0.1"
START_SECONDS = 120


def _free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


def _listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextlib.contextmanager
def _serving(command, variables, ready):
    with tempfile.TemporaryFile("w+") as log:
        environment = {**os.environ, **variables}
        server = subprocess.Popen(command, env=environment, stdout=log, stderr=log, start_new_session=True)
        try:
            give_up = time.monotonic() + START_SECONDS
            while not ready():
                if server.poll() is not None or time.monotonic() > give_up:
                    log.seek(0)
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read()[-2000:]}")
                time.sleep(0.2)
            yield variables
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()


def _temporal_program():
    path = os.pathsep.join([*os.get_exec_path(), str(ROOT / ".cache/cluster/tools/bin")])
    if not shutil.which("temporal", path=path):
        subprocess.run([ROOT / "scripts/cluster", "with", "true"])  # It installs what is missing.
    if program := shutil.which("temporal", path=path):
        return program
    raise RuntimeError("The `temporal` command is missing, and scripts/cluster could not install it.")


@contextlib.contextmanager
def temporal():
    program, port = _temporal_program(), _free_port()
    address = f"{HOST}:{port}"

    def ready():
        describe = [
            program,
            "operator",
            "namespace",
            "describe",
            "--namespace=default",
            f"--address={address}",
        ]
        return _listening(port) and subprocess.run(describe, capture_output=True).returncode == 0

    with tempfile.TemporaryDirectory() as folder:
        command = [program, "server", "start-dev", "--headless", f"--ip={HOST}", f"--port={port}"]
        command += [f"--db-filename={folder}/temporal.db"]
        # By default a timer may fire up to a second late, which would be unfair to a one-second limit.
        command += ["--dynamic-config-value", 'history.timerProcessorMaxTimeShift="10ms"']
        with _serving(command, {"FAULT_TEMPORAL": address}, ready) as variables:
            yield variables


@contextlib.contextmanager
def prefect():
    port = _free_port()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        command = [str(Path(sys.executable).with_name("prefect")), "server", "start", "--no-ui"]
        command += ["--host", HOST, "--port", str(port)]
        variables = {"PREFECT_HOME": folder, "PREFECT_API_URL": f"http://{HOST}:{port}/api"}
        with _serving(command, variables, lambda: _listening(port)):
            yield variables


def none():
    return contextlib.nullcontext({})
