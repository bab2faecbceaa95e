import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from headway.core.errors import StoreError
from headway.core.log import MAX_CONTENT_BYTES, Entry
from headway.core.status import Role
from headway.store.database import CutOff
from headway.store.log import contents, writer
from headway.store.log.contents import ContentReader
from headway.store.log.lookup import ReplayIndex, earlier_entries
from headway.store.log.writer import LogWriter
from tests.store.rows import AWKWARD


def writer_of(store, attempt=1, path="a", run=1, role=Role.MAIN):
    return LogWriter(store.log, run, path, role, attempt)


def step(identity, **fields):
    return Entry("step", AWKWARD, 1.0, 2.0, identity=identity, **fields)


def call(identity=None):
    return Entry("call", "openai/m", 1.0, 2.0, identity=identity, cost_usd=0.25)


def index_for(store, attempt):
    return ReplayIndex(store.db, 1, "a", earlier_entries(store.log, 1, "a", Role.MAIN, attempt))


def test_entries_are_listed_in_order_by_run_unit_attempt_and_kind(store):
    writer_of(store).append(step("1"))
    writer_of(store, run=2).append(step("other run"))
    writer_of(store, path="a/0").append(call("2"))
    writer_of(store, role=Role.RESET).append(step("3"))
    writer_of(store, attempt=2).append(call("4"))

    def listed(*path, **filters):
        return "".join(entry.identity for entry in store.log.page(1, *path, **filters))

    assert [listed(), listed("a"), listed("a", role=Role.MAIN, attempt=1)] == ["1234", "134", "1"]
    assert [listed(kind="call"), listed(after=2), listed(offset=1, limit=2)] == ["24", "34", "23"]
    assert (store.log.count(1), store.log.count(1, "a", kind="step")) == (4, 2)
    assert store.log.page(1)[0] == step("1", number=1, path="a", attempt=1)


def test_contents_come_back_exactly_in_any_order(store, monkeypatch):
    monkeypatch.setattr(writer, "_ENTRIES_PER_STREAM", 7)
    monkeypatch.setattr(contents, "_CACHED_BYTES", 50_000)
    rng, writers, written = random.Random(1), [writer_of(store) for _ in range(6)], []
    for _ in range(120):
        sizes = rng.choices([0, 1, 300, 20_000], k=2)
        content = rng.choice([None, *[tuple(map(rng.randbytes, sizes))] * 5])
        rng.choice(writers).append(rng.choice([call, call, step])("x"), content)
        written.append(content or (None, None))
    reader = ContentReader(store.db, 1, "a")
    for at in [*range(120), *rng.sample(range(120), 120)]:
        assert reader.read(at + 1)[1:] == written[at]


def test_content_has_a_limit(store):
    log, largest = writer_of(store), bytes(MAX_CONTENT_BYTES)
    log.append(call(), (b"small", b""))
    log.append(call(), (largest, largest))
    with pytest.raises(ValueError, match="32 MiB"):
        log.append(step("x"), (b"", largest + b"!"))
    assert ContentReader(store.db, 1, "a").read(2)[1:] == (largest, largest)


def test_a_failed_commit_spoils_no_later_entry(store, monkeypatch):
    log = writer_of(store)
    log.append(call(), (b"one " * 50, b"1"))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(store.log, "append", lambda *_: 1 / 0)
        log.append(call(), (b"two " * 50, b"2"))
    log.append(call(), (b"two " * 50, b"3"))
    assert ContentReader(store.db, 1, "a").read(2)[1:] == (b"two " * 50, b"3")


def test_a_commit_whose_answer_was_lost_is_not_repeated(store, monkeypatch):
    patiently = store.db.patiently
    answers = [CutOff("lost")] * store.db.remote

    def losing_an_answer(work):
        def once():
            result = work()
            if answers:
                raise answers.pop()
            return result

        return patiently(once)

    with monkeypatch.context() as patch:
        patch.setattr(store.db, "patiently", losing_an_answer)
        assert writer_of(store).append(call()) == 1
    assert store.log.count(1) == 1


def test_damaged_content_is_reported(store):
    writer_of(store).append(call(), (b"question", b"answer"))
    store.db.execute("UPDATE log_streams SET data = ?", (b"rubbish",))
    with pytest.raises(StoreError, match='Entry 1 in the log of "a" is missing or damaged'):
        ContentReader(store.db, 1, "a").read(1)


def test_processes_and_threads_append_side_by_side_and_a_kill_loses_nothing(store, spawn):
    code = """
        from headway.core.log import Entry
        from headway.core.status import Role
        from headway.store.log.writer import LogWriter
        log = LogWriter(store.log, 1, "a", Role.MAIN, 1)
        for n in range(50):
            log.append(Entry("call", "m", n, n, identity=f"child {n}"), (b"", f"child {n}".encode()))
        print(flush=True)
        input()
    """
    child, log = spawn(code), writer_of(store)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: log.append(call(f"own {n}"), (b"", f"own {n}".encode())), range(50)))
    child.stdout.readline()
    child.kill()
    index = index_for(store, 2)
    assert sorted(index.numbers.values()) == list(range(1, 101))
    assert all(index.find(identity).output == identity.encode() for identity in index.numbers)


def test_a_process_that_outlives_its_attempt_changes_no_later_one(store):
    first, second = writer_of(store, 1), writer_of(store, 2)
    first.append(step("x"), (b"", b"first"))
    second.append(step("y"), (b"", b"second"))
    first.append(step("y"), (b"", b"late"))
    first.append(step("z"), (b"", b"late"))
    assert list(index_for(store, 2).numbers) == ["x"]
    index = index_for(store, 3)
    assert (index.find("x").output, index.find("y").output, index.find("z")) == (b"first", b"second", None)


def test_a_replay_is_noted_in_order_with_no_cost_and_no_second_copy(store):
    writer_of(store).append(call("x"), (b"question", b"answer"))
    log = writer_of(store, 2)
    log.note_replay(index_for(store, 2).find("x").entry, 5.0)
    assert log.append(step("y")) == 3
    log.flush()
    note, _ = store.log.page(1, attempt=2)
    assert (note.replayed, note.cost_usd, note.started_at) == (True, None, 5.0)
    assert ContentReader(store.db, 1, "a").read(note.number) == (note, b"question", b"answer")
    assert index_for(store, 3).find("x").entry.number == 1


def test_replay_takes_memory_that_does_not_grow_with_the_results(store):
    log = writer_of(store)
    for n in range(200):
        log.append(step(str(n)), (b"", bytes(100_000)))
    tracemalloc.start()
    index = index_for(store, 2)
    assert sum(len(index.find(str(n)).output) for n in range(200)) == 20_000_000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2_000_000
