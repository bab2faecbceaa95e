"""A real `headway serve` on a free port, and ways to wait for what it does."""

import signal
import subprocess
import tempfile
import time
from pathlib import Path

import httpx

from tests.cli.shell import HEADWAY

ENDED = ("SUCCEEDED", "FAILED", "REJECTED", "NEEDS_ATTENTION", "TIMED_OUT", "CANCELLED", "SKIPPED_OVERLAP")


def eventually(look, seconds=60):
    """What `look` gives, once that is true."""
    give_up = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.03)
    return found


def until_file(name):
    """A shell command that waits for the test to make a file."""
    return f"until [ -e {name} ]; do sleep 0.02; done"


def lines_of(name):
    return Path(name).read_text().splitlines() if Path(name).exists() else []


class Server:
    def __init__(self, *arguments, cwd=None):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        command = [*HEADWAY, "serve", "--port", "0", *arguments]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=self._log, text=True, cwd=cwd)
        line = self.process.stdout.readline()
        assert line, self.log
        self.link = line.split()[-1]
        self.url, self.token = self.link.split("/?token=")
        self.http = self.client(Authorization=f"Bearer {self.token}")

    def client(self, **headers):
        return httpx.Client(base_url=self.url, headers=headers, trust_env=False, timeout=60, verify=False)

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def get(self, path, **parameters):
        response = self.http.get(path, params=parameters or None)
        assert response.status_code == 200, response.text
        return response.json() if path.startswith("/api/") else response.text

    def post(self, path, code=202, /, **body):
        response = self.http.post(path, json=body)
        assert response.status_code == code, response.text
        return response.json()

    def start(self, pipeline="job", **input):
        return self.post("/api/runs", pipeline=pipeline, input=input)["run_id"]

    def wait(self, run, *statuses):
        """The run's record, once it has one of the statuses or has ended."""
        wanted = (*statuses, *ENDED)
        return eventually(lambda: (found := self.get(f"/api/runs/{run}"))["status"] in wanted and found)

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(90)

    def close(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()
        self.http.close()
        with self._log:
            assert "Traceback" not in self.log, self.log
            assert self.token not in self.log
