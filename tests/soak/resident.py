"""The long-lived process: it runs each `PIPELINE KEY` line of its stdin, and answers with the status.

Runs take turns at the three ways in which programs start them: a new thread, a new loop, a lasting loop.
"""

import asyncio
import gc
import sys
import threading
from itertools import cycle

from headway import RunFailed
from tests.soak.pipelines import ALL

lasting_loop = asyncio.new_event_loop()
threading.Thread(target=lasting_loop.run_forever, daemon=True).start()
WAYS = cycle(
    [
        lambda pipeline, key: pipeline.run(word=key, run_key=key),
        lambda pipeline, key: asyncio.run(pipeline.arun(word=key, run_key=key)),
        lambda pipeline, key: asyncio.run_coroutine_threadsafe(
            pipeline.arun(word=key, run_key=key), lasting_loop
        ).result(),
    ]
)


def run(way, name, key):
    try:
        status = way(ALL[name], key).status
    except RunFailed as failed:
        status = failed.run.status
    except BaseException as error:
        status = repr(error)
    gc.collect()
    sys.stdout.write(f"{key} {status}\n")
    sys.stdout.flush()


for line in sys.stdin:
    threading.Thread(target=run, args=(next(WAYS), *line.split())).start()
