from hypothesis import given, settings
from hypothesis import strategies as st

from headway.insight.survival import censored_percentile, kaplan_meier_weights, round_up, wilson_interval


def test_kaplan_meier_by_hand():
    # Survival is 4/5 after 1; the cut at 2 leaves three at risk, so 8/15 after 3 and 4/15 after 4.
    assert [censored_percentile([1, 3, 4], [2, 5], share) for share in (0.2, 0.4, 0.5, 0.8)] == [
        (1, False),
        (3, False),
        (4, False),
        (5, True),
    ]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 9), st.booleans()), min_size=1), st.sampled_from([0.5, 0.95]))
def test_percentiles_agree_with_the_weights_that_are_drawn_from(rows, share):
    rows.sort()
    weights, _ = kaplan_meier_weights([cut for _, cut in rows])
    reached = (s for i, (s, _) in enumerate(rows) if sum(weights[: i + 1]) >= share - 1e-9)
    expected = next(reached, None)
    found = censored_percentile([s for s, cut in rows if not cut], [s for s, cut in rows if cut], share)
    assert found == ((rows[-1][0], True) if expected is None else (expected, False))


def test_wilson_interval():
    assert [round(bound, 3) for bound in wilson_interval(0.5, 100)] == [0.404, 0.596]


def test_rounding_up_gives_figures_that_people_write():
    assert [round_up(s) for s in (0.0123, 1.5, 14.2, 101, 601, 40_000)] == [0.013, 1.5, 15, 110, 660, 43_200]
