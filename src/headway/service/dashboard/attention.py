"""Lists what needs a person's attention, for the dashboard's home page."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from headway.core.state import Run
from headway.core.status import RunStatus
from headway.policies.shared_breakers import list_breakers
from headway.service.unattended import Service
from headway.store import Store, overview
from headway.store.letters import LetterStatus
from headway.views.queries import ListedRun, list_runs
from headway.views.waits import asking_lines, waiting_state

UNHANDLED = (LetterStatus.PENDING, LetterStatus.INVESTIGATING)
_SHOWN_OF_A_KIND = 6
_MISSED_SECONDS = 86400


class Entry(NamedTuple):
    status: str
    subject: str
    text: str
    href: str | None = None
    action: str = "Look"
    at: float | None = None


class Attention:
    def __init__(self, service: Service, now: float) -> None:
        self._service = service
        self._store = store = service.store
        waiting, interrupted, self.running = (
            list(list_runs(store, status=status))
            for status in (RunStatus.WAITING, RunStatus.INTERRUPTED, RunStatus.RUNNING)
        )
        faults = list(self._faults())
        # An effect that is not put right needs a person whatever was done with its dead letter.
        doubtful = store.runs.newest(status=RunStatus.NEEDS_ATTENTION, limit=50)
        self._doubts = [brief for run in doubtful if (brief := overview.letter_brief(store.db, run))]
        letters = store.letters.count(statuses=UNHANDLED)
        letters += sum(brief.status not in UNHANDLED for brief in self._doubts)
        self.count = len(waiting) + len(interrupted) + len(faults) + letters
        self.needs = [
            *map(self._wait, waiting[:_SHOWN_OF_A_KIND]),
            *faults,
            *self._letters(),
            *map(self._interruption, interrupted[:_SHOWN_OF_A_KIND]),
        ]
        self.notices = list(self._notices(now))
        """Notices are worth knowing about, but may pass by themselves."""

    def _wait(self, listed: ListedRun) -> Entry:
        run = listed.run
        text = " ".join(asking_lines(waiting_state(self._store, run), most=1))
        return Entry("WAITING", run.pipeline, text, _href(run), "Review", run.started_at)

    def _interruption(self, listed: ListedRun) -> Entry:
        run = listed.run
        text = self._service.resumer.obstacles.get(run.run_id, "Its owner died, and nothing is driving it.")
        return Entry("INTERRUPTED", run.pipeline, text, _href(run), at=run.started_at)

    def _letters(self) -> Iterator[Entry]:
        """Yield dead letters. Those with an effect in doubt come first, however old they are."""
        first = self._doubts[:_SHOWN_OF_A_KIND]
        newest = overview.letter_briefs(self._store.db, UNHANDLED, limit=_SHOWN_OF_A_KIND)
        for brief in {brief.id: brief for brief in (*first, *newest)}.values():
            action = "Answer" if brief.run_status is RunStatus.NEEDS_ATTENTION else "Look"
            yield Entry(
                brief.run_status, brief.pipeline, brief.error, f"/runs/{brief.id}", action, brief.filed_at
            )

    def _faults(self) -> Iterator[Entry]:
        for served in self._service.catalog:
            if served.problem:
                text = f"{served.problem} The last good version is still in use."
                yield Entry("broken_file", served.name, text, "/pipelines")
        for what, why in list(self._service.tasks.errors.items()):
            yield Entry("held_up", what, why)

    def _notices(self, now: float) -> Iterator[Entry]:
        for breaker in islice((b for b in list_breakers(self._store) if b.state == "open"), _SHOWN_OF_A_KIND):
            yield Entry(
                "open", breaker.name, f"Its breaker is open after: {breaker.failure_kind}.", "/breakers"
            )
        missed = self._store.runs.newest(status=RunStatus.MISSED, limit=50)
        newest = {run.pipeline: run for run in reversed(missed) if run.started_at > now - _MISSED_SECONDS}
        for run in newest.values():
            yield Entry("MISSED", run.pipeline, "A scheduled slot did not start.", _href(run), at=run.slot)
        if unsent := unsent_alerts(self._store):
            text = f"{unsent} could not be sent, and will be tried again. The server's log says why."
            yield Entry("held_up", "Alerts", text)


def unsent_alerts(store: Store) -> int:
    return sum(alert.tries > 0 for alert in store.outbox.owed().values())


def _href(run: Run) -> str:
    return f"/runs/{run.run_id}"
