import math

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats

from wdro_bench.report.analysis.stats import holm, paired, summarise, welch

accuracies = st.integers(0, 10_000).map(lambda hundredths: hundredths / 100)
samples = st.lists(accuracies, min_size=2, max_size=8, unique=True)


@given(samples, samples)
def test_welch_is_scipys(a, b):
    ours, theirs = welch(summarise(a), summarise(b)), stats.ttest_ind(a, b, equal_var=False)
    assert (ours.t, ours.df, ours.p) == pytest.approx(
        (theirs.statistic, theirs.df, theirs.pvalue), abs=1e-7
    )
    assert ours.interval(0.9) == pytest.approx(tuple(theirs.confidence_interval(0.9)))


@given(st.lists(st.tuples(accuracies, accuracies), min_size=2, max_size=8))
def test_paired_is_scipys_on_the_shared_seeds(pairs):
    assume(len({round(x - y, 2) for x, y in pairs}) > 1)
    a, b = zip(*pairs, strict=True)
    ours = paired({**dict(enumerate(a)), 99: 0.0}, dict(reversed(list(enumerate(b)))))
    theirs = stats.ttest_rel(a, b)
    assert (ours.t, ours.df, ours.p) == pytest.approx(
        (theirs.statistic, theirs.df, theirs.pvalue), abs=1e-7
    )
    assert ours.interval(0.95) == pytest.approx(tuple(theirs.confidence_interval(0.95)))


def test_rounding_dust_is_not_variance():
    assert 70.3 - 70.1 != 50.3 - 50.1
    difference = paired({1: 70.3, 2: 50.3}, {1: 70.1, 2: 50.1})
    assert (difference.estimate, difference.p, difference.interval(0.95)) == (0.2, None, None)


def test_holm_by_hand():
    assert holm([0.04, None, 0.01, 0.03, 0.6]) == pytest.approx([0.09, None, 0.04, 0.09, 0.6])


@given(st.lists(st.floats(0, 1), min_size=1, max_size=10), st.floats(0.001, 0.5))
def test_holm_rejects_what_the_step_down_procedure_rejects(p_values, alpha):
    adjusted = holm(p_values)
    assume(not any(math.isclose(p, alpha) for p in adjusted))
    rejected = []
    for rank, p in enumerate(sorted(p_values)):
        if p > alpha / (len(p_values) - rank):
            break
        rejected.append(p)
    assert sorted(p for p, q in zip(p_values, adjusted, strict=True) if q <= alpha) == rejected
