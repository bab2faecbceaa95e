"""Random pipelines that use every option of a stage, and may nest groups, loops and conditions."""

from msgspec.structs import replace

from headway.core.errors import PipelineError
from headway.core.graph import Graph
from headway.core.spec import (
    HUMAN,
    BudgetTier,
    Command,
    Effect,
    Expression,
    FanOut,
    Gate,
    Group,
    Loop,
    PipelineSpec,
    Rate,
    Redo,
    RetryPolicy,
    StageSpec,
)

ACTION = Command(("true",))
CONDITION = Expression("whatever the world says")


def random_graph(random, nested=False):
    while True:
        stages = []
        if nested:
            stages = _group(random, "", [])
        for _ in range(0 if nested else random.randint(1, 6)):
            stages.append(_stage(random, [stage.name for stage in stages]))
        spec = PipelineSpec(
            "chaos",
            random.choice([60, 200, 1000]),
            tuple(stages),
            grace=random.choice([None, 1.0]),
            retry_quota=random.choice([None, None, 2]),
        )
        try:
            return Graph(spec)
        except PipelineError:
            continue


def _group(random, group, outer):
    """Return a group's stages at every depth. `outer` are the stages outside it that they may need."""
    stages, earlier = [], []
    for _ in range(random.randint(1, 3)):
        stage = _stage(random, earlier)
        needs = stage.needs + tuple(name for name in outer if random.random() < 0.1)
        stage = replace(stage, name=f"{group}{stage.name}", needs=needs)
        if random.random() < 0.2:
            fan_out = stage.fan_out and replace(stage.fan_out, filters=random.random() < 0.5)
            stage = replace(stage, when=CONDITION, fan_out=fan_out)
        if random.random() < 0.2:
            stage = replace(stage, loop=Loop(CONDITION, random.randint(1, 3)))
        if random.random() < (0.55, 0.25, 0.1, 0)[group.count("/")]:
            inner = _group(random, f"{stage.name}/", outer + earlier)
            stages += [_as_group(random, stage, inner[0].name), *inner]
        else:
            stages.append(stage)
        earlier.append(stage.name)
    return stages


def _as_group(random, stage, first):
    rows = FanOut(strategy=random.choice(["fail_fast", "best_effort"]), concurrency=2)
    return StageSpec(
        stage.name,
        Group(output=random.choice([None, None, first])),
        needs=stage.needs,
        budget=tuple(BudgetTier(tier.seconds * 3) for tier in stage.budget),
        optional=stage.optional,
        fan_out=stage.fan_out or random.choice([None, None, rows]),
        when=stage.when,
        loop=stage.loop,
    )


def _stage(random, earlier):
    def sometimes(chance, value, otherwise=None):
        return value if random.random() < chance else otherwise

    needs = random.sample(earlier, min(len(earlier), random.choice([0, 1, 1, 1, 2])))
    effect = sometimes(0.45, _effect(random, sometimes, needs))
    fan_out = FanOut(
        source=sometimes(0.7, needs[0]) if needs else None,
        strategy=random.choice(["fail_fast", "best_effort", "best_effort", "quorum"]),
        quorum=random.randint(1, 2),
        concurrency=random.randint(1, 3),
        rate=sometimes(0.3, Rate(1, 2)),
    )
    return StageSpec(
        f"s{len(earlier)}",
        ACTION,
        needs=tuple(needs),
        budget=sometimes(0.5, (BudgetTier(random.choice([8, 30, 90])),), ()),
        attempt_timeout=sometimes(0.5, random.choice([4, 10])),
        min_attempt=sometimes(0.2, 2.0, 0.0),
        reserve=sometimes(0.3, random.choice([3, 15])),
        optional=random.random() < 0.2,
        always=random.random() < 0.15,
        retry=RetryPolicy(attempts=random.randint(1, 4), jitter=random.random() < 0.7),
        gate=Gate(repairs=random.randint(0, 2)),
        reset=sometimes(0.2, ACTION),
        recovery_budget=random.choice([5, 60]),
        fan_out=sometimes(0.25, fan_out),
        effect=effect,
    )


def _effect(random, sometimes, needs):
    reconcile, compensate = sometimes(0.4, ACTION), sometimes(0.6, ACTION)
    approver = sometimes(0.4, random.choice([HUMAN, *needs]))
    return Effect(
        idempotent=random.random() < 0.3,
        reconcile=reconcile,
        settle=random.choice([1, 6]) if reconcile else 0.0,
        compensate=compensate,
        compensate_in_doubt=bool(compensate) and random.random() < 0.25,
        approved_by=approver,
        on_reject=sometimes(0.6, Redo(random.choice(needs), 2)) if approver and needs else None,
    )
