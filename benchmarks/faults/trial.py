"""Watches one system meet one fault, from outside, and says what happened."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.faults.hazards import LIMIT

WATCH = 4 * LIMIT
PATIENCE = 55
"""For a system to start, or to end a run that has no time limit."""


class Event(NamedTuple):
    at: float
    pid: int
    detail: str


class Trial:
    def __init__(self, system, fault, environment):
        self._system, self._fault = system, fault
        self._scratch = tempfile.TemporaryDirectory(prefix="fault-", ignore_cleanup_errors=True)
        self.folder = Path(self._scratch.name)
        self._environment = {**environment, "FAULT": fault, "FAULT_FOLDER": str(self.folder)}
        self._workers = {}

    def __enter__(self):
        (self.folder / "events").touch()
        self._start()
        return self

    def __exit__(self, *_):
        self._kill()
        for worker in self._workers.values():
            with contextlib.suppress(psutil.NoSuchProcess):
                worker.kill()
        self._scratch.cleanup()

    def _start(self):
        command = [sys.executable, "-m", "benchmarks.faults.contestant", self._system]
        with open(self.folder / "log", "a") as log:
            self._process = subprocess.Popen(
                command, env=self._environment, stdout=log, stderr=log, start_new_session=True
            )

    def _kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def restart(self):
        self._kill()
        (self.folder / "restarted").touch()
        self._start()

    def events(self, name):
        lines = [line.split("\t") for line in (self.folder / "events").read_text().split("\n")[:-1]]
        return [Event(float(at), int(pid), detail) for event, at, pid, detail in lines if event == name]

    def first(self, name):
        give_up = time.time() + PATIENCE
        while True:
            over = time.time() > give_up or self._process.poll() is not None or self.events("answered")
            if found := self.events(name):
                return found[0]
            if over:
                log = (self.folder / "log").read_text()[-2000:]
                raise RuntimeError(f'{self._system}, {self._fault}: never reached "{name}".\n{log}')
            time.sleep(0.01)

    def working(self):
        """Whether work has begun that has neither returned nor lost its process."""
        unended = [event.pid for event in self.events("began")]
        for event in self.events("ended"):
            with contextlib.suppress(ValueError):  # It began between the two readings.
                unended.remove(event.pid)
        for pid in unended:
            with contextlib.suppress(psutil.NoSuchProcess):
                worker = self._workers.setdefault(pid, psutil.Process(pid))
                if worker.is_running() and worker.status() != psutil.STATUS_ZOMBIE:
                    return True
        return False


def stopping(trial):
    """When the caller had its answer, and when the work stopped, from the work's start."""
    began = last_working = trial.first("began").at
    working = True
    while (now := time.time()) < began + WATCH:
        if working := trial.working():
            last_working = now
        elif trial.events("answered") and now > last_working + LIMIT / 2:  # No further attempt follows.
            break
        time.sleep(0.01)
    answers = trial.events("answered")
    answer = f"{answers[0].detail} at {answers[0].at - began:.1f} s" if answers else "no answer"
    work = "STILL RUNNING" if working else f"stopped at {last_working - began:.1f} s"
    return f"{work}; {answer}"


def recovery(trial):
    trial.first("killable")
    time.sleep(LIMIT / 2)  # So that what a system saves in the background has been saved.
    trial.restart()
    answer = trial.first("answered").detail
    return f"effects: {len(trial.events('effect'))}; {answer}"


def replay(trial):
    """As `recovery`, with the model calls made, and the replies used that were for another prompt."""
    recovered = recovery(trial)
    stale = "".join(f", {event.detail} STALE" for event in trial.events("reported") if event.detail != "0")
    return f"model calls: {len(trial.events('asked'))}{stale}; {recovered}"


def amplification(trial):
    trial.first("called")
    trial.first("answered")
    return f"{len(trial.events('called'))} calls"
