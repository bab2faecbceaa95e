from headway.core.events import Cancel
from headway.core.log import Entry
from headway.core.state import Attempt, Unit
from headway.core.status import Role, RunStatus
from headway.store.artifacts import CHUNK_BYTES, RunArtifacts
from headway.store.letters import LetterStatus
from headway.store.log.writer import LogWriter
from headway.store.prune import prune
from tests.store.rows import add_ended_run, add_run, file_letter, save


def test_an_old_run_goes_with_all_that_it_had(store):
    run = add_ended_run(store, RunStatus.FAILED)
    save(store, run, [Unit("a"), Unit("a/0")], [Attempt(path, 0, 1, 0.0, 1.0) for path in ("a", "a/0")])
    artifacts = RunArtifacts(store.db, store.files, run)
    artifacts.put(b"small")
    artifacts.put(bytes(CHUNK_BYTES))
    artifacts.save(artifacts.unsaved())
    store.inbox.send(run, Cancel())
    LogWriter(store.log, run.number, "a", Role.MAIN, 1).append(Entry("call", "m", 0.0, 1.0), (b"q", b"a"))
    file_letter(store, run, status=LetterStatus.RESOLVED)

    assert prune(store, 1600.0, dry_run=True) == (1, 0)
    assert store.runs.newest() == [run]
    assert prune(store, 1600.0) == (1, 0)
    tables = ["runs", "journal_entries", "child_units", "child_attempts", "blobs", "inbox", "dead_letters"]
    for table in tables + ["log_entries", "log_streams"] + ["chunks", "leases"] * store.db.remote:
        assert store.db.execute(f"SELECT COUNT(*) FROM {table}") == [(0,)], table
    assert not store.files.folder(run).exists()


def test_whatever_is_recent_or_unfinished_or_needs_a_person_stays(store):
    unread, retried = add_ended_run(store, RunStatus.FAILED), add_ended_run(store)
    file_letter(store, unread)
    store.owners.claim(retried)
    kept = [unread, retried, add_ended_run(store, RunStatus.NEEDS_ATTENTION)]
    kept += [add_run(store), add_ended_run(store, at=1700.0)]
    for _ in range(250):
        add_ended_run(store)
    assert prune(store, 1600.0) == (250, 3)
    assert store.runs.newest() == kept[::-1]
