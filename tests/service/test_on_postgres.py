"""The tests that between them reach every query of the dashboard and the scheduler, on the other store."""

import pytest

from tests.cluster.servers import fresh_database
from tests.service.test_api import (
    test_dead_letters_move_as_on_the_command_line,
    test_its_records_are_those_of_the_command_line,
    test_large_things_are_cut_on_pages_and_whole_in_downloads,
)
from tests.service.test_scheduler import test_two_schedulers_share_the_slots

__all__ = [
    "test_dead_letters_move_as_on_the_command_line",
    "test_its_records_are_those_of_the_command_line",
    "test_large_things_are_cut_on_pages_and_whole_in_downloads",
    "test_two_schedulers_share_the_slots",
]
pytestmark = pytest.mark.cluster


@pytest.fixture(autouse=True)
def on_postgres(home, monkeypatch):
    with fresh_database() as url:
        monkeypatch.setenv("HEADWAY_STORE", url)
        yield
