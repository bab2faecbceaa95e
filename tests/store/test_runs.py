import pytest

from headway.authoring.command import command_program
from headway.core.errors import StoreError, UsageError
from headway.core.state import Attempt, Unit
from headway.core.status import RunStatus, StageStatus
from headway.core.unit_parts import FanOutPart
from headway.store import overview
from tests.store.rows import AWKWARD, add_ended_run, add_run, file_letter, save


def test_a_run_comes_back_as_it_was_saved(store):
    run = add_run(store, input='{"topic": "é\\u0000"}'.encode(), key="it's ?%")
    whole, item = Unit("Write", feedback=AWKWARD), Unit("Write/7")
    attempts = [Attempt("Write/7", sequence, sequence + 1, 1000.1234567, 1001.0) for sequence in range(12)]
    save(store, run, [whole, item], attempts[::-1])
    whole.status, run.status, run.finished_at = StageStatus.SUCCEEDED, RunStatus.SUCCEEDED, 1500.0
    save(store, run, [whole])

    state = store.runs.load(run)
    assert (state.run, state.input) == (run, '{"topic": "é\\u0000"}'.encode())
    assert (state.stages, state.items) == ({"Write": whole}, {"Write": {7: item}})
    assert state.attempts == {"Write/7": attempts}
    assert store.runs.by_key("p", "it's ?%") == run


def test_a_definition_is_stored_once(store):
    program = command_program(["echo", "100% ?"], deadline=60)
    store.runs.define(program)
    store.runs.define(program)
    run = add_run(store)
    run.definition = program.digest
    assert store.runs.spec(run) == program.spec


def test_a_run_is_found_by_any_unique_prefix(store):
    ids = ["a0ffffffffffffff", "aa00000000000000", "aa10000000000000", "b000000000000000"]
    runs = [add_run(store, run_id) for run_id in ids]
    assert [store.runs.find(prefix) for prefix in ("a0", "aa0", ids[2], "b", "last")] == [*runs, runs[3]]
    with pytest.raises(UsageError, match="More than one"):
        store.runs.find("aa")


@pytest.mark.parametrize("reference", ["", "A", "%", "a_", "-a", "a\0", AWKWARD])
def test_what_is_no_prefix_finds_nothing(store, reference):
    file_letter(store, add_ended_run(store, run_id="a0ffffffffffffff"))
    for table in (store.runs, store.letters):
        with pytest.raises(UsageError, match="There is no"):
            table.find(reference)


@pytest.mark.parametrize("field", [{"key": "k"}, {"slot": 1798873200.123456}])
def test_a_key_or_slot_is_taken_once_in_each_pipeline(store, field):
    first = add_run(store, **field)
    add_run(store, pipeline="other", **field)
    with pytest.raises(StoreError):
        add_run(store, **field)
    assert (store.runs.by_key("p", "k") or store.runs.by_slot("p", 1798873200.123456)) == first


def test_runs_are_listed_filtered_and_counted(store):
    going, other = add_run(store), add_run(store, pipeline="Q")
    failed, succeeded = add_ended_run(store, RunStatus.FAILED), add_ended_run(store, at=1900.0)
    assert store.runs.newest() == [succeeded, failed, other, going]
    assert store.runs.newest(pipeline="p", before_number=succeeded.number, limit=1) == [failed]
    listed = [store.runs.newest(status=RunStatus(status)) for status in ("FAILED", "SUCCEEDED", "RUNNING")]
    assert listed == [[failed], [succeeded], [other, going]]
    assert sorted(run.number for run in store.runs.unfinished()) == [going.number, other.number]
    assert (store.runs.unfinished("p"), store.runs.unfinished(due_before=2000.0)) == ([going], [])
    assert store.runs.finished_before(1600.0, after_number=0, limit=9) == [failed]
    assert sorted(overview.pipeline_names(store.db)) == ["Q", "p"]
    assert overview.run_counts(store.db)["p", RunStatus.SUCCEEDED] == 1


def test_items_are_tallied_without_loading_them(store):
    run, whole = add_run(store), Unit("each", fan_out=FanOutPart(count=3))
    statuses = [StageStatus.SUCCEEDED, StageStatus.FAILED, StageStatus.SUCCEEDED]
    save(store, run, [whole, *(Unit(f"each/{index}", status) for index, status in enumerate(statuses))])
    assert overview.tally_items(store.db, run, whole) == (3, 2)
    wanted = [None, StageStatus.FAILED, StageStatus.IN_DOUBT]
    assert [overview.unsuccessful_items(store.db, run, whole, s, limit=5) for s in wanted] == [[1], [1], []]
    save(store, run, [Unit("each/1", StageStatus.SUCCEEDED)])
    assert overview.tally_items(store.db, run, whole) == (3, 3)


def test_history_gives_each_run_with_its_rows(store):
    from headway.store.history import read_history

    run, _ = add_run(store), add_run(store)
    save(store, run, [Unit("a"), Unit("b")], [Attempt("a", 0, 1, 1000.0, 1001.0)])
    found = [(len(units), len(attempts)) for _, units, attempts in read_history(store.db, "p", since=0.0)]
    assert found == [(0, 0), (2, 1)]


def test_a_damaged_row_is_named_as_such(store):
    run = add_run(store)
    save(store, run, [Unit("a")])
    store.db.execute("UPDATE journal_entries SET body = '{\"stage'")
    with pytest.raises(StoreError, match="damaged"):
        store.runs.load(run)
