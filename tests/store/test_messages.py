"""The inbox, the outbox, dead letters and shared values."""

import time
from concurrent.futures import ThreadPoolExecutor

from headway.core.events import Cancel, Decide
from headway.core.status import RunStatus
from headway.store import overview
from headway.store.letters import LetterStatus
from headway.store.outbox import Alert
from tests.store.rows import AWKWARD, add_ended_run, add_run, file_letter


def test_signals_wait_in_order_until_they_are_handled(store):
    one, other, verdict = add_run(store), add_run(store), Decide("a", True, "digest", "me", AWKWARD)
    for run, signal in [(one, verdict), (other, Cancel()), (one, Cancel(insist=False))]:
        store.inbox.send(run, signal)
    ids, runs, signals = zip(*store.inbox.waiting(), strict=True)
    assert (runs, signals[0]) == ((one.number, other.number, one.number), verdict)
    store.inbox.remove(ids[:1])
    store.inbox.clear(other)
    assert store.inbox.waiting() == [(ids[2], one.number, Cancel(insist=False))]


def test_an_alert_goes_to_one_sender_and_stays_owed_until_removed(store):
    store.outbox.add([Alert("json://x", "run", "waiting", "title", AWKWARD, 10.0 + n) for n in range(5)])
    with ThreadPoolExecutor(8) as senders:
        batches = list(senders.map(lambda _: store.outbox.take(13.5, until=50.0), range(8)))
    [taken] = filter(None, batches)
    first, second, *_ = taken
    assert [alert.text for alert in taken.values()] == [AWKWARD] * 4
    store.outbox.remove(first)
    store.outbox.postpone(second, taken[second], 12.0)
    assert (list(store.outbox.owed(13.5)), len(store.outbox.owed())) == ([second], 4)


def test_a_run_has_one_letter_which_a_second_failure_renews(store):
    run = add_ended_run(store, RunStatus.FAILED)
    file_letter(store, run)
    later = file_letter(store, add_ended_run(store, RunStatus.FAILED, at=1600.0, pipeline="q"))
    store.letters.mark(run.run_id, LetterStatus.DISCARDED)
    assert store.letters.newest(statuses=[LetterStatus.PENDING]) == [later]
    assert (store.letters.count(), store.letters.count(pipeline="q")) == (2, 1)
    assert run.number not in store.letters.open_run_numbers()

    run.finished_at = 1700.0
    renewed = file_letter(store, run, retry_count=1)
    assert store.letters.find("last") == store.letters.find(run.run_id[:12]) == renewed
    assert store.letters.newest(offset=1) == [later]
    assert overview.letter_brief(store.db, run).error == AWKWARD


def test_shared_values_are_kept_by_kind_and_key_until_they_expire(store):
    def put(kind, key, value, **options):
        return store.shared.update(kind, key, str, lambda old: (value, old), **options)

    for key in ("b", "B", "a-z", "aa"):
        put("names", key, AWKWARD)
    put("other", AWKWARD, "first")
    assert put("other", AWKWARD, None) == "first"
    put("other", "stale", "x", expires_at=time.time() - 1)
    assert list(store.shared.all("names", str).items()) == [(k, AWKWARD) for k in ("B", "a-z", "aa", "b")]
    assert store.shared.all("other", str) == {}
    store.shared.remove_expired()
    assert store.db.execute("SELECT COUNT(*) FROM shared") == [(4,)]
