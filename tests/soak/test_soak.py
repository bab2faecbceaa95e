import shutil

import pytest

from tests.soak.checks import SLACK, check_growth
from tests.soak.soak import soak


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_a_round_of_each_fate_loses_and_repeats_nothing(tmp_path):
    statuses, _ = soak(tmp_path / "soak", seconds=0)
    assert statuses["SUCCEEDED"] >= 21


@pytest.mark.parametrize("name", SLACK)
def test_a_leak_of_one_a_round_is_noticed(name):
    with pytest.raises(AssertionError, match=f"{name} grew"):
        check_growth([{**dict.fromkeys(SLACK, 0), name: count} for count in range(40)])
