"""A scratch folder with its own home, in which commands are timed as a user would type them."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

import psutil

HEADWAY = str(Path(sys.executable).with_name("headway"))
PYTHON = sys.executable


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    """Peak of the whole process tree, with shared pages counted once; 0 if it was not sampled."""

    def __str__(self):
        return f"{self.seconds:7.2f} s {self.megabytes:5.0f} MB"


class Workspace:
    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="headway-bench-"))
        self.home = self.folder / "home"
        self.environment = {name: text for name, text in os.environ.items() if "HEADWAY" not in name}
        self.environment["HEADWAY_HOME"] = str(self.home)
        shutil.copy(Path(__file__).with_name("steps.py"), self.folder)
        return self

    def __exit__(self, *_):
        shutil.rmtree(self.folder)

    def pipeline(self, stages, name="bench"):
        """Writes a pipeline file, and gives its name."""
        lines = [f"name: {name}", "deadline: 2h", "stages:"]
        lines += [f"  {stage}: {json.dumps(options)}" for stage, options in stages.items()]
        (self.folder / f"{name}.yaml").write_text("\n".join(lines))
        return f"{name}.yaml"

    def start(self, *command, stderr=subprocess.DEVNULL):
        with open(self.folder / "stdout", "wb") as stdout:
            return psutil.Popen(command, cwd=self.folder, env=self.environment, stdout=stdout, stderr=stderr)

    @property
    def output(self):
        """Of the last command."""
        return self.folder / "stdout"

    def cost(self, *command, memory=True):
        samples, ended = [0.0], threading.Event()
        with tempfile.TemporaryFile() as stderr:
            began = time.perf_counter()
            with self.start(*command, stderr=stderr) as process:
                if memory:
                    threading.Thread(target=_sample, args=(process, samples, ended)).start()
                process.communicate()
                seconds = time.perf_counter() - began
            ended.set()
            if process.returncode:
                stderr.seek(0)
                said = stderr.read()[-2000:].decode(errors="replace")
                raise RuntimeError(f"{' '.join(command)} exited {process.returncode}:\n{said}")
        return Cost(seconds, max(samples))

    def seconds(self, *command):
        return self.cost(*command, memory=False).seconds


def _sample(process, samples, ended):
    pause = 0.05
    while not ended.wait(pause):
        began, total = time.thread_time(), 0
        with contextlib.suppress(psutil.Error):
            for member in (process, *process.children(recursive=True)):
                with contextlib.suppress(psutil.Error):
                    memory = member.memory_full_info()
                    total += getattr(memory, "pss", memory.uss)
        samples.append(total / 1e6)
        # Sampling hundreds of processes is costly, so it is held to a twentieth of a core.
        pause = max(0.05, 20 * (time.thread_time() - began))


def heading(title, *columns):
    print()
    row(title, *columns, indent="")


def row(name, *cells, indent="  "):
    print(f"{indent + name:50}", *(f"{cell!s:>19}" for cell in cells), flush=True)
