"""What the soak runs. Every attempt signs a file, and every effect posts to a service that counts."""

import asyncio
import json
import os
import subprocess
import time
from urllib.request import ProxyHandler, build_opener

from headway import Pipeline, TransientError, current

LARGE = 100_000
SIGN = 'echo "$HEADWAY_STAGE$HEADWAY_INDEX $HEADWAY_ATTEMPT" >> "$SOAK_FOLDER/signed/$HEADWAY_RUN_ID"; '
ADDRESS = '"$SOAK_SERVICE/$HEADWAY_RUN_ID/$HEADWAY_STAGE$HEADWAY_INDEX"'
# Requests land a moment after they are sent, so a sender can die first; `settle` allows for a busy machine.
SETTLE = "3s"


def sign():
    here = current()
    name = f"{here.stage}{'' if here.index is None else here.index}"
    with open(f"{os.environ['SOAK_FOLDER']}/signed/{here.run_id}", "a") as file:
        print(name, here.attempt, file=file)


def request(data=None):
    address = f"{os.environ['SOAK_SERVICE']}/{current().run_id}/{current().stage}"
    with build_opener(ProxyHandler({})).open(address, data) as reply:
        return json.load(reply)


def has_landed():
    return request()


def pipeline(name, **keys):
    return Pipeline(name, deadline="10m", grace="1s", inputs=["word"], retry={"base": 0}, **keys)


commands = pipeline("commands")
commands.add("plan", run=SIGN + "sleep 600 & echo '[1, 2, 3]'; echo planned >&2", gate={"json": True})
commands.add("hang", run=SIGN + "sleep 600", budget="100ms", optional=True)
commands.add("draft", run=SIGN + f'head -c {LARGE} /dev/zero | tee "$HEADWAY_OUT/copy"')
commands.add(
    "notify",
    for_each="plan",
    concurrency=2,
    run=SIGN + f"curl -sS --noproxy '*' -d x {ADDRESS}",
    reconcile=f"curl -sS --noproxy '*' {ADDRESS}",
    settle=SETTLE,
)
commands.add("end", run=SIGN + 'printf "%s %d" "$HEADWAY_INPUT_WORD" $(wc -c < "$HEADWAY_IN/draft")')

workers = pipeline("workers")


@workers.stage
def draft(word: str) -> str:
    sign()
    print("drafting", word)
    if current().attempt == 1:
        raise TransientError("once more")
    return "x" * LARGE


@workers.stage(for_each=[1, 2, 3, 4], concurrency=2)
def research(item: int) -> int:
    sign()
    if item == 4:
        subprocess.Popen(["sleep", "600"], start_new_session=True)
    time.sleep(0.05)
    return item


@workers.stage(reconcile=has_landed, settle=SETTLE)
def publish(research: dict) -> dict:
    sign()
    return request(b"x")


@workers.stage
def end(word: str, draft: str, publish: dict) -> str:
    sign()
    return f"{word} {len(draft)}"


tasks = pipeline("tasks", isolation="task")


@tasks.stage(for_each=list(range(10)))
async def parts(item: int) -> str:
    sign()
    await asyncio.sleep(0.01 * item)
    return "x" * (LARGE // 10)


@tasks.stage(reconcile=has_landed, settle=SETTLE)
async def post(parts: dict) -> dict:
    sign()
    return await asyncio.to_thread(request, b"x")


@tasks.stage(name="end")
async def join(word: str, parts: dict, post: dict) -> str:
    sign()
    return f"{word} {sum(len(part['output']) for part in parts['results'])}"


ALL = {each.name: each for each in (commands, workers, tasks)}
EFFECTS = {"commands": ["notify0", "notify1", "notify2"], "workers": ["publish"], "tasks": ["post"]}
