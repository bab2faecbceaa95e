from benchmarks.contestants.workload import STAGES, step
from headway import Pipeline


def _pipeline(folder, variant):
    isolation = "task" if "task" in variant else "process"
    pipeline = Pipeline("bench", deadline="10m", home=folder, isolation=isolation)
    options = {"effect": True} if "effects" in variant else {}
    for name, function in zip(STAGES, _ASYNC if isolation == "task" else _SYNC, strict=True):
        pipeline.stage(function, name=name, **options)
    return pipeline


def _s1(text: str) -> str:
    return step(text)


def _s2(s1: str) -> str:
    return step(s1)


def _s3(s2: str) -> str:
    return step(s2)


def _s4(s3: str) -> str:
    return step(s3)


def _s5(s4: str) -> str:
    return step(s4)


async def _a1(text: str) -> str:
    return step(text)


async def _a2(s1: str) -> str:
    return step(s1)


async def _a3(s2: str) -> str:
    return step(s2)


async def _a4(s3: str) -> str:
    return step(s3)


async def _a5(s4: str) -> str:
    return step(s4)


_SYNC, _ASYNC = (_s1, _s2, _s3, _s4, _s5), (_a1, _a2, _a3, _a4, _a5)


def blocking(folder, variant):
    pipeline = _pipeline(folder, variant)
    return lambda text: pipeline.run(text=text).output


async def concurrent(folder, variant):
    pipeline = _pipeline(folder, variant)

    async def run(text):
        return (await pipeline.arun(text=text)).output

    return run
