"""Commits to a store that machines share: off the event loop, and only while each run's lease stands."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial

from headway.engines.commits import Commit, CommitQueue, Committer
from headway.engines.remote import store_threads
from headway.store import Store
from headway.store.database import LeaseLost, Unreachable
from headway.store.postgres.leases import Lease
from headway.store.postgres.owners import leases_of

_Errors = list[Exception | None]


class FencedCommitQueue(CommitQueue):
    def _flush(self) -> None:
        waiting, self._waiting = self._waiting, {}
        follow_ups: dict[Committer, Callable[[], None]] = {}
        commits = []
        for committer in waiting:
            commit = Commit()
            try:
                follow_ups[committer] = committer.add_to(commit)
            except Exception as error:
                committer.crash(error)
            else:
                commits.append(commit)
        writing = self._loop.run_in_executor(store_threads(), _write, self._store, commits)
        writing.add_done_callback(partial(self._written, follow_ups))

    def _written(
        self, follow_ups: dict[Committer, Callable[[], None]], done: asyncio.Future[_Errors]
    ) -> None:
        for committer, error in zip(list(follow_ups), done.result(), strict=True):
            if error is not None:
                del follow_ups[committer]
                committer.crash(error)
        self._finish(follow_ups, None)


def _write(store: Store, commits: list[Commit]) -> _Errors:
    """Together if that works. One run's fault must not be the others'."""

    def write() -> None:
        for commit in commits:
            commit.write(store)

    leases = [commit.lease for commit in commits if isinstance(commit.lease, Lease)]
    try:
        if len(leases) < len(commits):
            raise LeaseLost
        store.files.save_logs()
        leases_of(store).commit(leases, write, sync=any(commit.sync for commit in commits))
    except Exception as error:
        if len(commits) == 1 or (isinstance(error, Unreachable) and all(lease.lapsed for lease in leases)):
            return [error] * len(commits)
        return [_write(store, [commit])[0] for commit in commits]
    return [None] * len(commits)
