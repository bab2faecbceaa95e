import random

import pytest

from headway.core.artifacts import Artifact
from headway.core.errors import ArtifactError
from headway.core.run_state import RunState
from headway.core.state import Attempt, Unit
from headway.core.status import RunStatus
from headway.store import overview
from headway.store.artifacts import RunArtifacts
from headway.store.history import read_history
from headway.store.journal import span
from headway.store.runs import RunRows
from tests.store.rows import add_run, save


def change_one_stage(store, state, name, rng):
    unit, attempts = state.stages.setdefault(name, Unit(name)), state.attempts.setdefault(name, [])
    if attempts and rng.random() < 0.5:
        attempt = rng.choice(attempts)
    else:
        attempts.append(attempt := Attempt(name, len(attempts), len(attempts) + 1, 0.0, 1.0))
    rows = RunRows()
    unit.spent = attempt.started_at = rng.random()
    rows.add(state, False, [unit], [attempt])
    with store.db.transaction():
        store.runs.save(rows)


@pytest.mark.parametrize("seed", range(3))
def test_every_reader_sees_the_latest_rows_through_changes_of_owner(store, seed):
    rng = random.Random(seed)
    states = [RunState(add_run(store), b"{}") for _ in range(2)]
    for _ in range(600):
        state = rng.choice(states)
        change_one_stage(store, state, rng.choice("abc"), rng)
        if rng.random() < 0.05:
            loaded = store.runs.load(state.run)
            assert loaded == state
            states[states.index(state)] = loaded
    for state, (_, units, attempts) in zip(states[::-1], read_history(store.db), strict=True):
        assert {u.stage: u.spent for u in units} == {u.stage: u.spent for u in state.stages.values()}
        expected = [attempt.started_at for own in state.attempts.values() for attempt in own]
        assert sorted(attempt.started_at for attempt in attempts) == sorted(expected)


def test_it_grows_in_step_with_the_run_and_readers_need_only_its_end(store):
    rng, state, sizes = random.Random(0), RunState(add_run(store), b"{}"), []
    for commits in (200, 1800):
        for _ in range(commits):
            change_one_stage(store, state, "a", rng)
        sizes += store.db.execute("SELECT SUM(length(body)) FROM journal_entries")[0]
    assert sizes[1] < 15 * sizes[0]
    store.db.execute(
        "UPDATE journal_entries SET body = '' "
        "WHERE id < (SELECT MAX(id) - 1100 FROM journal_entries) AND id > ?",
        span(state.run)[:1],
    )
    assert store.runs.load(state.run) == state


def test_an_ended_run_is_whole_in_its_last_entry(store):
    run = add_run(store)
    save(store, run, [Unit("a")], [Attempt("a", 0, 1, 0.0, 1.0)])
    run.status, run.finished_at = RunStatus.SUCCEEDED, 1500.0
    save(store, run, [Unit("b")])
    store.db.execute("DELETE FROM journal_entries WHERE complete = 0")
    [(_, units, attempts)] = read_history(store.db)
    assert ([unit.stage for unit in units], len(attempts)) == (["a", "b"], 1)
    assert overview.has_more_units(store.db, "p", runs=5, than=1)
    assert not overview.has_more_units(store.db, "p", runs=5, than=2)


@pytest.mark.parametrize("again_as", ["a", "a/0"], ids=["stage", "item"])
@pytest.mark.parametrize("first_as", ["a", "a/0"], ids=["stage", "item"])
def test_making_an_artifact_again_mends_it_wherever_it_was_kept(store, first_as, again_as):
    run, other = add_run(store), add_run(store)

    def make(path):
        artifacts = RunArtifacts(store.db, store.files, run)
        made = Artifact(artifacts.put(b"sound"))
        attempt = Attempt(path, 0, 1, 0.0, 1.0, artifact=made)
        save(store, run, [Unit(path, artifact=made)], [attempt], artifacts.unsaved())
        return made.body

    blob = make(first_as)
    with pytest.raises(ArtifactError, match="missing"):
        RunArtifacts(store.db, store.files, other).read(blob)
    for table in ("journal_entries", "blobs"):
        store.db.execute(f"UPDATE {table} SET data = ?", (b"harmed",))
    with pytest.raises(ArtifactError, match=r"was changed.*--from a$"):
        RunArtifacts(store.db, store.files, run).read(blob)
    make(again_as)
    assert RunArtifacts(store.db, store.files, run).read(blob) == b"sound"
