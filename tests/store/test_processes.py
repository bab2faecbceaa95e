"""Many processes, one home."""

import fcntl

from headway.store import open_store
from headway.store.owners import Claim
from tests.store.rows import add_run

OWN = """
    print(store.owners.claim(store.runs.find("last")).name, flush=True)
    sys.stdin.read()
"""
KEEP = """
    import fcntl
    lock_file = open(sys.argv[1])
    fcntl.lockf(lock_file, int(sys.argv[2]), 1, int(sys.argv[3]))
    print("held", flush=True)
    sys.stdin.read()
"""
WRITE = """
    from headway.core.state import Unit
    from tests.store.rows import add_run, save

    for _ in range(40):
        run = add_run(store)
        save(store, run, [Unit("a")])
        assert store.runs.load(run).stages
        store.shared.update("test", "count", int, lambda count: ((count or 0) + 1, None))
"""


def test_processes_that_open_a_new_store_together_lose_no_write(spawn):
    writers = [spawn(WRITE) for _ in range(12)]
    assert [(writer.communicate()[1], writer.returncode) for writer in writers] == [("", 0)] * 12
    store = open_store()
    assert store.shared.get("test", "count", int) == len(store.runs.newest(limit=1000)) == 480


def test_a_run_has_one_owner_until_it_lets_go(store, spawn):
    run = add_run(store)
    assert not store.owners.is_owned(run)
    assert [store.owners.claim(run) for _ in range(2)] == [Claim.WON, Claim.OWNED]
    assert store.owners.is_owned(run)
    assert spawn(OWN).stdout.readline() == "OWNED\n"
    store.owners.release(run)
    assert sorted(rival.stdout.readline() for rival in [spawn(OWN) for _ in range(4)]) == [
        *["OWNED\n"] * 3,
        "WON\n",
    ]
    store.owners.release(run)
    assert store.owners.is_owned(run)


def test_a_dead_owners_run_is_free_once_its_keepers_are_gone(store, spawn):
    run = add_run(store)
    owner = spawn(OWN)
    assert owner.stdout.readline() == "WON\n"
    path, byte = store.owners.hold(run)
    keeper = spawn(KEEP, path, fcntl.LOCK_SH, byte)
    assert keeper.stdout.readline() == "held\n"
    owner.kill()
    owner.wait()
    assert (store.owners.is_owned(run), store.owners.claim(run)) == (False, Claim.STOPPING)
    assert store.owners.claim(add_run(store)) is Claim.WON
    keeper.communicate()
    assert store.owners.claim(run) is Claim.WON


def test_a_kill_keeps_what_was_committed_and_nothing_else(store, spawn):
    writer = spawn("""
        from tests.store.rows import add_run

        add_run(store, "committed")
        with store.db.transaction():
            add_run(store, "under way")
            print(flush=True)
            sys.stdin.read()
    """)
    writer.stdout.readline()
    writer.kill()
    add_run(store, "later")
    assert [run.run_id for run in store.runs.newest()] == ["later", "committed"]
