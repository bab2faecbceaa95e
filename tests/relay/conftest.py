import pytest

from tests.models.conftest import no_real_provider, provider  # noqa: F401
from tests.models.provider import Provider


@pytest.fixture
def other():
    """A second provider, at another address."""
    with Provider() as server:
        yield server
