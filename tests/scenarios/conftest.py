import pytest

from tests.scenarios.runners import RealRunner, SimulatedRunner


@pytest.fixture(params=["simulated", "local"])
def engine(request, tmp_path):
    return (SimulatedRunner if request.param == "simulated" else RealRunner)(tmp_path)
