"""Commits to a store that machines share, off the event loop and only while each run's lease holds."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import cast

from headway.core.errors import StoreError
from headway.engines.commits import Commit, CommitQueue, Committer
from headway.store import Store, journal
from headway.store.database import LeaseLost, Unreachable
from headway.store.postgres.leases import Lease
from headway.store.postgres.owners import leases_of
from headway.store.threads import store_threads

_FollowUps = dict[Committer, Callable[[], None]]
_Errors = list[Exception | None]


class FencedCommitQueue(CommitQueue):
    _writing: tuple[Future[_Errors], _FollowUps] | None = None

    def commit_in_place(self, committer: Committer) -> None:
        self._finish_writing()
        super().commit_in_place(committer)
        self._finish_writing()

    def _flush(self) -> None:
        if self._writing is None:  # Otherwise the end of that write calls this again.
            super()._flush()

    def _commit(self, waiting: list[Committer]) -> None:
        follow_ups: _FollowUps = {}
        commits = []
        for committer in waiting:
            commit = Commit()
            try:
                follow_ups[committer] = committer.add_to(commit)
            except Exception as error:
                committer.crash(error)
            else:
                commits.append(commit)
        writing = store_threads().submit(_commit_batch, self._store, commits)
        self._writing = writing, follow_ups
        asyncio.wrap_future(writing, loop=self._loop).add_done_callback(partial(self._written, writing))

    def _written(self, writing: Future[_Errors], _: object) -> None:
        if self._writing is not None and self._writing[0] is writing:
            self._finish_writing()

    def _finish_writing(self) -> None:
        if self._writing is None:
            return
        (writing, follow_ups), self._writing = self._writing, None
        for committer, error in zip(list(follow_ups), writing.result(), strict=True):
            if error is not None:
                del follow_ups[committer]
                committer.crash(error)
        self._finish(follow_ups)


def _commit_batch(store: Store, commits: list[Commit]) -> _Errors:
    """Commit all together, or each alone if that fails, so that one run's fault crashes no other run."""
    leases, sync = _leases(commits), any(commit.sync for commit in commits)
    ending = _leases([commit for commit in commits if commit.ends_run])
    try:
        store.files.save_logs()
        leases_of(store).commit(leases, partial(_write_all, store, commits), sync=sync, last_for=ending)
    except Exception as error:
        if len(commits) == 1 and isinstance(error, LeaseLost) and _has_ended_its_run(store, commits[0]):
            return [None]
        if len(commits) == 1 or (isinstance(error, Unreachable) and all(lease.lapsed for lease in leases)):
            return [error] * len(commits)
        return [_commit_batch(store, [commit])[0] for commit in commits]
    return [None] * len(commits)


def _has_ended_its_run(store: Store, commit: Commit) -> bool:
    """Return whether an earlier try stored the run's end and gave up the lease, but its reply was lost."""
    with suppress(StoreError):
        return commit.ends_run and journal.holds(store.db, commit.rows.entries[0])
    return False


def _write_all(store: Store, commits: list[Commit]) -> None:
    for commit in commits:
        commit.write(store)


def _leases(commits: list[Commit]) -> list[Lease]:
    return [cast(Lease, commit.lease) for commit in commits]
