"""The same DBOS workflows, on the database that Headway is given."""

import os

from dbos import DBOS

from benchmarks.contestants import with_dbos
from benchmarks.contestants.with_dbos import blocking, concurrent

__all__ = ["blocking", "concurrent"]


def _launch(*_):
    DBOS(config={"name": "bench", "system_database_url": os.environ["HEADWAY_STORE"], "log_level": "ERROR"})
    DBOS.launch()


with_dbos._launch = _launch
