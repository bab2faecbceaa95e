from random import Random

from tests.crashes.agents.trial import kill_agent


def test_a_killed_agent_repeats_no_effect_and_nothing_that_had_finished(tmp_path):
    tally = kill_agent(tmp_path, Random(1), most_kills=4)
    assert tally.total() > tally["doubts"]
