"""Logs in which what went unrecorded depends on what happened."""

import numpy as np
import pandas as pd
import pytest
import records
from scipy import special, stats

import tsmdp_ppl as tp
from tsmdp_ppl import models
from tsmdp_ppl._cli.main import main

DEMANDS = np.arange(1, 61) / 4


@pytest.fixture(scope="module")
def vendor():
    return models.newsvendor().on_grid(demand=DEMANDS)


@pytest.fixture(scope="module")
def pump():
    return tp.ParametricMDP(records.pump)


@pytest.mark.parametrize("demand", [0.03, 0.5, 1.6, 3])
@pytest.mark.parametrize("options", [{}, {"gaps": "skip"}])
def test_sales_that_are_left_empty_when_there_were_none_are_refused(vendor, demand, options):
    sales = np.random.default_rng(0).poisson(demand, 200)
    days = pd.DataFrame({"day": range(200), "order": 20, "sales": np.where(sales, sales, np.nan)})
    with pytest.raises(tp.TSMDPError, match="(?s)'sales' is missing, in a column that has no zeros.*means 0"):
        tp.Log(days, vendor, **options)
    assert tp.Log(days, vendor, bad_rows="skip").counts.sum() == np.count_nonzero(sales)


@pytest.mark.parametrize("demand", [1.6, 9])
def test_sales_that_are_missing_at_random_count_for_nothing(vendor, demand):
    """At the higher demand no day is without sales."""
    sales, known = np.random.default_rng(0).poisson(demand, 200), np.arange(200) % 10 > 0
    days = pd.DataFrame({"day": range(200), "order": 20, "sales": np.where(known, sales, np.nan)})
    logs = stats.poisson.logpmf(sales[known, None], DEMANDS).sum(axis=0)
    expected = special.softmax(logs + stats.gamma(2, scale=2).logpdf(DEMANDS)) @ DEMANDS
    assert tp.fit(vendor, tp.Log(days, vendor)).summary().loc["demand", "mean"] == pytest.approx(expected)


def test_a_day_that_sold_its_only_unit_is_no_sign_of_missing_zeros(vendor):
    days = pd.DataFrame({"day": range(40), "order": [1, 6] * 20, "sales": [1, 5] * 18 + [None] * 4})
    assert tp.Log(days, vendor).counts.sum() == 36


def failures(rng, dated, units=150):
    """Pumps that are inspected every 3 to 9 weeks until they fail. A failure's row has its own week if `dated`."""
    rows = []
    for unit in range(units):
        worn, visits = np.cumsum(rng.geometric(0.15, 3)), np.cumsum([0, *rng.integers(3, 10, 60)])
        last = worn[-1] if dated else visits[visits >= worn[-1]][0]
        rows += [(unit, week, np.sum(worn <= week), None) for week in [*visits[visits < last], last]]
    return pd.DataFrame(rows, columns=["unit", "week", "grade", "action"])


def test_failures_with_their_own_dates_are_not_taken_for_inspections(pump):
    dated = failures(np.random.default_rng(0), dated=True)
    with pytest.raises(tp.TSMDPError, match=r"end in state \(grade=3\) are too short.*continuous time"):
        tp.Log(dated, pump, period=1, idle="run")
    assert f"{len(dated) - 150}  counted" in str(tp.Log(dated, pump, period=1, idle="run", exact=[]))


def test_failures_that_are_found_at_inspections_are_read(pump):
    rng = np.random.default_rng(0)
    for units in [3, 10, 30, 150] * 10:
        found = failures(rng, dated=False, units=units)
        assert f"{len(found) - units}  counted" in str(tp.Log(found, pump, period=1, idle="run"))


@pytest.mark.slow
def test_dated_deaths_among_snapshots_must_be_named(tmp_path, capsys):
    visits = records.visits(np.random.default_rng(0), 0.2, 0.3, early=0).drop(columns="exact")
    visits.replace({"ill": "mild"}).assign(care="watch").to_csv(tmp_path / "visits.csv", index=False)
    line = ["advise", "screening", str(tmp_path / "visits.csv"), "--snapshots", "--draws", "50"]
    assert main(line) == 2
    assert "(stage=dead) are too short" in capsys.readouterr().err
    assert main([*line, "--exact", "-"]) == 0
