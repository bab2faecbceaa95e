"""Stage functions. Copied beside each pipeline file; as a script, it runs one through the Python API."""

import asyncio
import os
import subprocess
import sys
import time
from typing import BinaryIO


def nothing() -> str:
    return "x"


async def nothing_async() -> str:
    return "x"


def wait() -> str:
    time.sleep(1)
    return "x"


async def wait_async() -> str:
    await asyncio.sleep(1)
    return "x"


def double(item: int) -> int:
    return item * 2


async def double_async(item: int) -> int:
    return item * 2


def tally(item: int) -> int:
    with open("tally", "a") as file:
        file.write(f"{item}\n")
    return item * 2


def produce() -> bytes:
    return b"x" * int(os.environ["SIZE"])


def measure(big: bytes) -> int:
    return len(big)


def stream() -> BinaryIO:
    return subprocess.Popen(["head", "-c", os.environ["SIZE"], "/dev/zero"], stdout=subprocess.PIPE).stdout


def measure_stream(big: BinaryIO) -> int:
    return sum(map(len, iter(lambda: big.read(2**20), b"")))


def chatter() -> str:
    for _ in range(int(os.environ["SIZE"]) // 100):
        print("x" * 99)
    return "x"


if __name__ == "__main__":
    from headway import Pipeline

    pipeline = Pipeline("bench", deadline="2h")
    shape, count = sys.argv[1:]
    for number in range(int(count)):
        pipeline.add(f"s{number}", call=nothing, needs=[] if shape == "wide" else None)
    assert pipeline.run().output == "x"
