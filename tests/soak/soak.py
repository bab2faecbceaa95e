"""Rounds of mixed runs on one home, for a given time and at least until each fate has been tried."""

import time
from random import Random

from headway.store import open_store
from tests.effects.services import counting_server, serving
from tests.soak import checks
from tests.soak.rounds import FATES, Rounds


def soak(folder, seconds, pause=0.0, seed=0):
    """Returns the count of each status, and what was measured after each round."""
    store, samples, fates = open_store(folder / "home", ""), [], list(FATES)
    (folder / "signed").mkdir(parents=True)
    with serving(counting_server(landing_seconds=0.03)) as service:
        environment = {
            "HEADWAY_HOME": str(store.home),
            "SOAK_FOLDER": str(folder),
            "SOAK_SERVICE": service.url,
        }
        rounds, end = Rounds(store, environment, Random(seed)), time.monotonic() + seconds
        try:
            while time.monotonic() < end or len(samples) < len(fates):
                rounds.play(fates[len(samples) % len(fates)])
                time.sleep(pause)
                samples.append(checks.measure(rounds.resident, store))
            rounds.play_calmly()
        finally:
            rounds.close()
    checks.check_no_processes(store)
    statuses = checks.check_runs(store, rounds, service.posts, folder / "signed")
    assert checks.leftover_files(store) == []
    return statuses, samples
