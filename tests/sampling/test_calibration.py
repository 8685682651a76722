"""Draws are ranked in their exact posteriors, where they must be uniform right into the tails."""

import functools

import numpy as np
import posteriors
import pytest
from statistics_checks import assert_mean

CASES = ["ridge", "funnel", "mirror", "boundary", "pricing", "admission"]


@functools.cache
def case(name):
    return getattr(posteriors, name)()


def assert_calibrated(ranks):
    """The chains are independent, so the error of a share is found from how they differ."""
    assert np.isfinite(ranks).all()
    regions = [(abs(ranks - 0.5) > 0.5 - share / 2, share) for share in (0.01, 0.05, 0.2)]
    for inside, share in [*regions, *((ranks < share, share) for share in (0.1, 0.5, 0.9))]:
        assert_mean(inside.mean(axis=1), share)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_fit_is_calibrated(name):
    assert_calibrated(posteriors.fitted_ranks(case(name), chains=32, draws=600))


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_live_draws_are_calibrated(name):
    assert_calibrated(posteriors.live_ranks(case(name), chains=32, draws=100))
