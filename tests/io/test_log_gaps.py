"""Logs with missed steps, empty cells and bad rows."""

import re

import fleet_logs
import numpy as np
import pytest
import records
from examples import moves

import tsmdp_ppl as tp


def test_a_gap_is_bridged_if_the_action_in_it_is_known(log_of, fleet):
    cells = {"time": [1, 2, 5], "state": [1, 2, 3]}
    assert "2 transitions (1 over several steps)" in str(log_of(cells, period=1))
    assert moves(log_of(cells, period=1, gaps="skip")) == {"12": 1}
    cells = {"time": [1, 2, 5], "site": "west", "grade": [1, 2, 3], "action": "run"}
    with pytest.raises(
        tp.TSMDPError, match="from '2' .* to '5' .* is 3 times the period.*idle=.*hold"
    ) as refusal:
        log_of(cells, fleet, period=1)
    assert "skip" not in str(refusal.value)


@pytest.mark.parametrize(
    ("intervals", "refused"),
    [
        (lambda rng: 7 + np.diff(rng.integers(0, 3, 401)), False),
        (lambda rng: rng.uniform(70, 700, 400), False),
        (lambda rng: np.append(np.full(399, 7), 10), False),
        (lambda rng: rng.uniform(3.6, 10.4, 400), True),
        (lambda rng: np.full(400, 9), True),
    ],
    ids=["late inspections", "long intervals", "one odd interval", "any day", "another period"],
)
def test_intervals_are_rounded_unless_that_would_change_the_estimates(log_of, intervals, refused):
    rng = np.random.default_rng(0)
    cells = {"time": np.append(0, np.cumsum(intervals(rng))), "state": rng.integers(1, 4, 401)}
    if refused:
        for gaps in ("error", "skip"):
            with pytest.raises(tp.TSMDPError, match="shorter period, or in continuous time"):
                log_of(cells, period=7, gaps=gaps)
    else:
        assert "400  counted" in str(log_of(cells, period=7))


def test_yearly_reviews_to_which_the_ill_come_early_are_refused(log_of):
    frame = records.visits(np.random.default_rng(0), 0.2, 1e-9)
    cells = {"id": frame["id"], "time": frame["time"].round(4), "state": 1 + (frame["stage"] == "ill")}
    with pytest.raises(tp.TSMDPError, match="would change the estimates"):
        log_of(cells, period=1, gaps="skip")


def test_an_empty_action_is_the_idle_one_and_is_never_dropped_in_bulk(log_of, fleet):
    whole = fleet_logs.history(6, 30).drop(columns="cost")
    sparse = whole.assign(action=whole["action"].mask(whole["action"] == "run"))
    log = log_of(sparse, fleet, idle="Run")
    np.testing.assert_array_equal(log.counts, log_of(whole, fleet).counts)
    assert len(log.current) == 6
    untended = {"site": "west", "grade": [0, 1, 1]}
    assert log_of(untended, fleet, idle="run", columns={"action": None}).counts[:, 0].sum() == 2
    with pytest.raises(tp.TSMDPError, match="there is no column 'action'"):
        log_of(untended, fleet, idle="run")
    for gaps in ("error", "skip"):
        with pytest.raises(tp.TSMDPError, match="the action is missing. If an empty action means.*idle="):
            log_of(sparse, fleet, gaps=gaps)
    with pytest.raises(tp.TSMDPError, match="idle: .*did you mean 'run'"):
        log_of(sparse, fleet, idle="rum")


def test_an_error_lists_all_the_bad_rows_and_they_can_be_set_aside(fleet):
    frame = fleet_logs.history(3, 30).astype({"grade": object})
    frame.loc[[4, 40, 70], "grade"], frame.loc[20:29, "site"] = ["l", "7", "l"], "west"
    with pytest.raises(tp.TSMDPError, match='bad_rows="skip"') as refusal:
        tp.Log(frame, fleet)
    assert re.findall(r"row (\d+)", str(refusal.value)) == ["4", "70", "20", "40"]
    log = tp.Log(frame, fleet, bad_rows="skip")
    assert log.counts.sum() == 87 - 7 and "1  set aside as impossible (first at row 19)" in str(log)


@pytest.mark.parametrize("others", [{}, {"t": range(5)}])
@pytest.mark.parametrize("blank", [None, "NA"])
def test_a_missing_state_is_bridged_or_joins_nothing(log_of, others, blank):
    cells = {"state": ["1", "2", blank, "3", "1"], **others}
    assert "3 transitions (1 over several steps)" in str(log_of(cells))
    assert moves(log_of(cells, gaps="skip")) == {"12": 1, "31": 1}


def test_a_missing_state_under_another_action_than_the_idle_one_is_refused(log_of, fleet):
    cells = {"site": "west", "grade": [1, None, 2, None, 0], "action": [None, None, None, "replace", None]}
    with pytest.raises(tp.TSMDPError, match=r": (line 5|row 3): the state is missing"):
        log_of(cells, fleet, idle="run")
    assert "1 transition (1 over several steps)" in str(log_of(cells, fleet, idle="run", bad_rows="skip"))
