"""Logs with units, times, gaps and costs. Unless it says otherwise, a test's states are 1, 2 and 3 by name."""

import datetime
import re

import numpy as np
import openpyxl
import pandas as pd
import pytest
from examples import anywhere, moves

import tsmdp_ppl as tp

FORWARDS = {"12": 1, "23": 1}
LATEST_FIRST = {
    "ISO": ["2021-03-01", "2021-02-01", "2021-01-01"],
    "datetimes": pd.to_datetime(["2021-03-01", "2021-02-01", "2021-01-01"]),
    "dates": [datetime.date(2021, 1, day) for day in (3, 2, 1)],
    "months": pd.period_range("2020-11", periods=3, freq="M")[::-1],
    "zones": ["2021-01-01T09:00-03:00", "2021-01-01T11:00Z", "2021-01-01T12:00+02:00"],
    "zones after a date with slashes": [
        "31/01/2021 9:00 -0300",
        "31/01/2021 11:00 UTC",
        "31/01/2021 12:00 +02:00",
    ],
    "a clock": ["10:05", "10:00", "9:55"],
    "am and pm": ["1:00 PM", "12:00 pm", "11:00 a.m."],
    "durations": pd.to_timedelta([36, 24, 12], "h"),
    "decimal commas": ["10,5", "9,5", "8,5"],
    "negative numbers": [1, -1, -3],
    "nanoseconds": [1_700_000_000_000_000_000 + ns for ns in (200, 100, 0)],
    "typed nanoseconds": pd.to_datetime([1_700_000_000_000_000_000 + ns for ns in (200, 100, 0)]),
    "fourteen digits": [20210201000100, 20210201000000, 20210131235900],
    "eight digits": [20210202, 20210201, 20210131],
    "day first": ["02.02.2021", "01.02.2021", "31.01.2021"],
    "month first": ["2/2/21", "2/1/21", "1/31/21"],
    "month first, with a clock": ["1/1/2021 12:30 AM", "12/31/2020 11:30 PM", "12/31/2020 10:30 PM"],
    "month names": ["Tuesday, February 2nd, 2021", "1 Feb 2021", "31-JAN-21"],
    "a month and a year": ["Jan-21", "Dec-20", "Nov-20"],
    "ISO weeks": ["2021-W01", "2020-W53", "2020-W52"],
}


@pytest.mark.parametrize("times", LATEST_FIRST)
def test_rows_are_put_in_time_order_however_the_times_are_spelt(log_of, times):
    assert moves(log_of({"time": LATEST_FIRST[times], "state": [3, 2, 1]})) == FORWARDS


def test_times_are_found_under_other_titles_and_in_two_columns(log_of):
    for title in ("Date", "week", "timestamp"):
        assert moves(log_of({title: LATEST_FIRST["ISO"], "state": [3, 2, 1]})) == FORWARDS
    halves = {"date": ["2021-01-02", "2021-01-01", "2021-01-01"], "time": ["00:00", "23:00", "22:00"]}
    for columns in ({}, {"time": "date"}):
        assert moves(log_of({**halves, "state": [3, 2, 1]}, columns=columns, period="1h")) == FORWARDS


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["time1", "time10", "time2"], "'time1': that is no time"),
        (["2021-01-01", "now", "2021-01-03"], "'now': that is no time"),
        (["2021-02-28", "2021-02-30", "2021-03-01"], "'2021-02-30': that is no time"),
        (["01/02/2021", "02/01/2021", "03/01/2021"], "'01/02/2021' could be swapped.*dayfirst"),
        (["13/01/2021", "01/14/2021", "01/15/2021"], "'01/14/2021': the order of its day and month"),
        (["21-03-22", "21-03-29", "21-04-05"], "could be the year"),
        (["3", "", "1"], "the time is missing"),
        ([1, 2, 1], "(line 2, line 4|row 0, row 2): rows have the same unit and time"),
        (["Mar 15 23:00:00", "Mar 16 01:00:00", "Mar 16 03:00:00"], "could be a day or a year"),
        (["Mar 30", "Mar 31", "Apr 01"], "could be a day or a year"),
        (["2021-01-01 09:00", "2021-01-01 10:00+01:00", "2021-01-01 11:00"], "no offset.*timezone="),
        (["06:00-14:00", "14:00-22:00", "22:00-06:00"], "a span of hours"),
        ([2001, 2002, 2010], "uneven.*from '2002' .* to '2010'.*period="),
    ],
)
def test_doubtful_times_are_refused(log_of, times, message):
    with pytest.raises(tp.TSMDPError, match=message):
        log_of({"time": times, "state": [1, 2, 3]})


def test_dates_that_a_spreadsheet_has_half_converted_are_refused(log_of):
    days = [f"2021-{day}-03" for day in (10, 11, 12)] + [f"{day}/03/2021" for day in (13, 14, 15)]
    with pytest.raises(tp.TSMDPError, match="may have swapped"):
        log_of({"time": days, "state": 1})


def test_dayfirst_settles_a_swap(log_of):
    cells = {"time": ["01/03/2021", "02/02/2021", "03/01/2021"], "state": [3, 2, 1]}
    assert moves(log_of(cells, dayfirst=True)) == FORWARDS
    assert moves(log_of(cells, dayfirst=False)) == {"32": 1, "21": 1}


@pytest.mark.parametrize(
    ("title", "times"),
    [
        ("time", ["01/02/2021", "02/02/2021", "03/02/2021"]),
        ("time", ["1", "", "3"]),
        ("date", ["2021-01-01", "2021-01-01", "2021-01-02"]),
        ("day", ["Mon", "Tue", "Wed"]),
        ("week", [2, 1, 2]),
    ],
)
def test_a_sorted_log_whose_times_cannot_be_used_is_refused_until_they_are_set_aside(log_of, title, times):
    with pytest.raises(tp.TSMDPError, match=re.escape("ignore the times with columns={'time': None}")):
        log_of({title: times, "state": [1, 2, 3]})
    assert moves(log_of({title: times, "state": [1, 2, 3]}, columns={"time": None})) == FORWARDS
    with pytest.raises(tp.TSMDPError):
        log_of({title: times, "state": [1, 2, 3]}, period=1)


def test_a_variable_may_be_the_id(log_of, fleet):
    cells = {
        "site": ["west", "north", "west"],
        "time": [1, 1, 2],
        "grade": [1, 0, 2],
        "action": ["run", None, None],
    }
    log = log_of(cells, fleet, columns={"id": "site"})
    assert log.current.to_dict() == {"north": 0, "west": 12} and log.counts.sum() == 1


def test_local_times_keep_their_order_as_the_clocks_go_back(log_of, centre):
    times = [f"2024-10-27 {clock}" for clock in ("01:50", "02:40", "02:10", "03:00")]
    cells = {"time": times, "waiting": [0, 1, 2, 3], "staff": 1}
    with pytest.raises(tp.TSMDPError, match="clocks go back.*timezone="):
        log_of(cells, centre, period="1min")
    assert log_of(cells, centre, period="1min", timezone="Europe/Paris").times[:3, 0].tolist() == [50, 30, 50]
    mixed = [times[0], times[1] + ":00+02:00", times[2] + ":00+01:00", times[3]]
    assert log_of(cells | {"time": mixed}, centre, period="1min", timezone="Europe/Paris").times.sum() == 130
    with pytest.raises(tp.TSMDPError, match="comes twice"):
        log_of(
            cells | {"time": [*times[:2], "2024-10-27 03:00", "2024-10-27 04:00"]},
            centre,
            period="1min",
            timezone="Europe/Paris",
        )
    with pytest.raises(tp.TSMDPError, match="did you mean 'Europe/Paris'"):
        log_of(cells, centre, timezone="Europe/Pari")
    assert "2 rows were moved" in str(log_of({"time": [1, 3, 2], "state": 1}))


def test_durations_are_read_as_amounts_are_or_as_hours(log_of, centre, tmp_path):
    cells = {"waiting": [0, 1, 2], "next_waiting": [1, 2, 3], "staff": 1}
    assert log_of(
        cells | {"duration": ["3:45:00", "0:00:36", "26:00:00"]}, centre, period="1h"
    ).times.sum() == pytest.approx(29.76)
    with pytest.raises(tp.TSMDPError, match="hours and minutes, or minutes and seconds"):
        log_of(cells | {"duration": ["3:45", "0:30", "1:02:30"]}, centre, period="1h")
    pd.DataFrame(cells | {"duration": ["987", "1.234", "5"]}).to_csv(tmp_path / "a.csv", sep=";", index=False)
    with pytest.raises(tp.TSMDPError, match="thousands or decimals"):
        tp.Log(tmp_path / "a.csv", centre)
    (book := openpyxl.Workbook()).active.append([*cells, "duration"])
    for state, hours in enumerate([2, 26, 3]):
        book.active.append([state, state + 1, 1, datetime.timedelta(hours=hours)])
    book.save(tmp_path / "a.xlsx")
    assert tp.Log(tmp_path / "a.xlsx", centre, period="1h").times[:3, 0].tolist() == [2, 26, 3]


def test_a_row_for_each_move_at_risk_is_refused(log_of, centre):
    cells = {"id": 1, "waiting": 1, "next_waiting": [2, 0], "staff": 1, "duration": 3, "status": [1, 0]}
    with pytest.raises(tp.TSMDPError, match="keep only those that were made"):
        log_of(cells, centre)


def test_a_period_may_be_spelt_in_many_ways_and_must_suit_the_times(log_of):
    months = {"time": LATEST_FIRST["ISO"], "state": [3, 2, 1]}
    for period in ("1 month", "MS", "30D", "4.3 weeks", datetime.timedelta(30), np.timedelta64(720, "h")):
        assert moves(log_of(months, period=period)) == FORWARDS
    for period, message in [
        (30, "are dates"),
        ("soon", "positive number"),
        (0, "positive"),
        ("45D", "rounding the intervals"),
    ]:
        with pytest.raises(tp.TSMDPError, match=message):
            log_of(months, period=period)
    with pytest.raises(tp.TSMDPError, match="period needs a column of times"):
        log_of({"state": [1, 2]}, period=1)
    with pytest.raises(tp.TSMDPError, match="2 of the 2 steps are longer than one"):
        log_of(months, period="7D", gaps="skip")


def test_exact_copies_are_dropped_and_reported(log_of):
    log = log_of({"id": [7, 7, 7, 7], "time": [1, 2, 3, 2], "state": [1, 2, 3, 2]})
    assert moves(log) == FORWARDS and re.search(r"1  an exact copy \(first at (line 5|row 3)\)", str(log))
    rows = {"id": 7, "time": [1, 2, 1], "state": [1, 2, 1], "next_state": [2, 3, 2]}
    assert moves(log_of(rows)) == FORWARDS
    with pytest.raises(tp.TSMDPError, match="the same unit and time"):
        log_of(rows | {"next_state": [2, 3, 3]})


@pytest.mark.parametrize(
    ("cells", "role", "title", "right"),
    [
        ({"patient": [7, 7, 8, 8], "state": [1, 2, 1, 2]}, "id", "patient", {"12": 2}),
        ({"Maschine": ["a", "b", "a", "b"], "state": [1, 1, 2, 2]}, "id", "Maschine", {"12": 2}),
        ({"seen": LATEST_FIRST["ISO"], "state": [3, 2, 1]}, "time", "seen", FORWARDS),
        ({"visit": [20, 30, 10], "state": [2, 3, 1]}, "time", "visit", FORWARDS),
        ({"state": [1, 2], "outcome": [3, 1]}, "next_state", "outcome", {"13": 1, "21": 1}),
        ({"state": [1, 2], "s'": [3, 1]}, "next_state", "s'", {"13": 1, "21": 1}),
        ({"state": 1, "next_state": [1, 2], "weight": [1682, 55]}, "count", "weight", {"11": 1682, "12": 55}),
        ({"state": 1, "next_state": [1, 1], "total": [4, 5]}, "count", "total", {"11": 9}),
        ({"state": 1, "next_state": [1, 2], "Anzahl": [4, 5]}, "count", "Anzahl", {"11": 4, "12": 5}),
    ],
)
def test_an_unused_column_that_could_change_the_reading_is_named(log_of, cells, role, title, right):
    with pytest.raises(tp.TSMDPError, match=re.escape(f"{[title]} are not used")):
        log_of(cells)
    assert moves(log_of(cells, columns={role: title})) == right
    assert f"Columns ignored: {title}" in str(log_of(cells, columns=dict.fromkeys({role, "id", "time"})))


@pytest.mark.parametrize(
    "labels",
    [
        {"Woche": np.repeat([1, 2, 3, 4], 3)},
        {"week": np.repeat([1, 2, 3, 4], 3), "note": ["ok", "leak"] * 6},
        {"Werk": np.repeat(list("abab"), 3), "Quartal": np.repeat(["Q1", "Q2"], 6)},
    ],
)
def test_the_counts_of_tables_that_stand_one_below_another_are_not_overlooked(log_of, labels):
    cells = labels | {"state": 1, "next_state": [1, 2, 3] * 4, "Maschinen": [50, 7, 1, 40, 9, 2] * 2}
    with pytest.raises(tp.TSMDPError, match="for the count, and .*'Maschinen'"):
        log_of(cells)
    assert moves(log_of(cells, columns={"count": "Maschinen"})) == {"11": 180, "12": 32, "13": 6}


def test_ids_that_may_not_be_the_units_are_refused(log_of):
    assert log_of({"id": ["pump 1", "pump\u00a01 "], "state": 1}).current.to_dict() == {"pump 1": 0}
    with pytest.raises(tp.TSMDPError, match=r"for the time, and \['plant'\] are not used"):
        log_of({"id": 1, "plant": list("aaabbb"), "state": [1, 2, 3] * 2})
    with pytest.raises(tp.TSMDPError, match="the id 'm1' could be 'M01'"):
        log_of({"id": ["M01", "M01", "m1", "m1"], "state": 1})
    log = log_of({"id": ["M01", "m1"], "state": 1, "next_state": 2})
    with pytest.raises(tp.TSMDPError, match="last state is in doubt"):
        log.current  # noqa: B018
    assert moves(log) == {"12": 2}
    with pytest.raises(tp.TSMDPError, match="copies are dropped under"):
        log_of({"time": [1, 1, 2], "state": 1})
    assert moves(log_of({"time": [1, 1, 2], "state": 1}, columns={"id": None})) == {"11": 1}


def test_beside_an_id_and_a_time_any_column_is_harmless(log_of):
    cells = {"id": np.arange(60) % 6, "week": np.arange(60) // 6, "state": 1}
    cells |= dict.fromkeys(["time_to_repair", "new_parts", "n_staff", "sales"], np.arange(60) % 3 + 1)
    assert moves(log := log_of(cells)) == {"11": 54} and "ignored: time_to_repair, new_parts" in str(log)
    assert moves(log_of(cells | {"next_state": 2})) == {"12": 60}


@pytest.mark.parametrize(
    "costs",
    [
        [1234.5, -2, 0.25],
        ["1.234,5", "-2", "0,25"],
        ["$1,234.50", "($2.00)", "$.25"],
        ["1\u00a0234,50 €", "\u22122,00 €", "0,25 €"],
        ["CHF 1'234.50", "CHF 2-", "CHF \uff10.25"],
    ],
)
def test_costs_are_negative_rewards(log_of, costs):
    cells = {"state": [1, 1, 2, 3], "cost": [*costs, None]}
    expected = [[2, -1232.5, 1234.5**2 + 4], [1, -0.25, 0.0625], [0, 0, 0]]
    np.testing.assert_allclose(log_of(cells).rewards[:, 0], expected)
    np.testing.assert_allclose(log_of(cells, columns={"reward": "cost"}).rewards[:, 0, 1], [1232.5, 0.25, 0])


@pytest.mark.parametrize(
    ("costs", "message"),
    [
        (["1,234", "5"], "thousands or decimals"),
        (["1.5", "2,5"], "its decimal mark"),
        (["$1", "€2"], "one currency"),
        (["inf", "2"], "plain number"),
        (["", "2"], "the cost is missing"),
    ],
)
def test_doubtful_costs_are_refused_if_they_were_asked_for_and_else_noted(log_of, costs, message):
    cells = {"state": 1, "next_state": 1, "cost": costs}
    with pytest.raises(tp.TSMDPError, match=message):
        log_of(cells, columns={"cost": "cost"})
    assert log_of(cells).rewards is None and message in str(log_of(cells))


def test_a_terminal_state_ends_a_trajectory_and_an_overlong_episode_is_noticed(log_of, chain):
    ending = chain.with_criterion(tp.Episodes(terminal=["3"]))
    assert moves(log_of({"state": [1, 2, 3, 1, 3]}, ending)) == FORWARDS | {"13": 1}
    with pytest.raises(tp.TSMDPError, match="more than 2 steps into its trajectory"):
        log_of({"state": [1, 2, 2, 1]}, chain.with_criterion(tp.Episodes(2)))


def test_an_index_of_dates_is_a_column(chain):
    frame = pd.DataFrame({"state": [3, 2, 1]}, pd.date_range("2024", periods=3)[::-1])
    with pytest.raises(tp.TSMDPError, match=r"\['index'\] are not used"):
        tp.Log(frame, chain, labels="names")
    log = tp.Log(frame, chain, labels="names", columns={"time": "index"})
    assert moves(log) == FORWARDS


@pytest.mark.parametrize(
    ("change", "jump"),
    [
        (lambda frame: frame.dropna(), "1 to 3"),
        (lambda frame: frame.fillna(3).iloc[[1, 0, 2, 3]], "1 to 0"),
        (lambda frame: pd.concat([frame[:2], frame[:2]]), "1 to 0"),
    ],
)
def test_an_index_shows_rows_that_were_dropped_moved_or_joined(chain, change, jump):
    frame = change(pd.DataFrame({"state": [1, 2, None, 3]}))
    with pytest.raises(tp.TSMDPError, match=f"row {jump[-1]}.*: the index jumps"):
        tp.Log(frame, chain, labels="names")
    assert tp.Log(frame, chain, labels="names", columns={"time": None}).counts.sum() == len(frame) - 1


def test_an_index_that_skips_only_other_units_or_comes_with_times_is_harmless(chain):
    frame = pd.DataFrame({"id": [7, 8, 8, 7], "state": [1, 1, 2, 3]})
    assert tp.Log(frame, chain, labels="names").counts.sum() == 2
    assert tp.Log(frame.assign(time=[1, 1, 2, 2])[::-1], chain, labels="names").counts.sum() == 2


def test_a_log_is_refused_by_a_model_that_would_read_it_otherwise(chain):
    log = tp.Log(pd.DataFrame({"state": [1, 2, 2]}), chain, labels="names")
    with pytest.raises(tp.TSMDPError, match="read it again with this model"):
        tp.fit(tp.ParametricMDP(anywhere, state_names=["3", "2", "1"]), log)


def test_a_stay_without_a_jump_adds_its_time_and_no_count(log_of, centre):
    cells = {"id": [1, 1, 1, 1, 2, 2], "time": [0, 3, 4, 54, 0, 7], "waiting": [1, 1, 0, 0, 0, 0]}
    log = log_of(cells | {"staff": [1, 2, 1, 1, 1, None]}, centre)
    assert (log.counts == centre.counts([1], ["staff=2"], [0])).all()
    assert log.times[:2].tolist() == [[57, 0, 0], [3, 1, 0]]
    assert "3  a stay that ended without a jump" in str(log)
    quiet = log_of({"time": [0, 7], "waiting": [0, 0], "staff": [1, 1]}, centre)
    assert (quiet.counts.sum(), quiet.times.sum()) == (0, 7)


def test_a_repeated_state_adds_its_time_and_a_missed_jump_is_refused(log_of, centre):
    log = log_of({"time": [0, 1, 3], "waiting": [1, 1, 0], "staff": 1}, centre)
    assert (log.counts.sum(), log.times[1, 0]) == (1, 3)
    with pytest.raises(tp.TSMDPError, match="snapshots=True"):
        log_of({"time": [0, 1, 2], "waiting": [1, 3, 2], "staff": 1}, centre)
    with pytest.raises(tp.TSMDPError, match="leave its next state empty"):
        log_of({"duration": [2], "waiting": 1, "next_waiting": 1, "staff": 1}, centre)


def test_durations_that_belong_to_the_row_above_are_refused(log_of, centre):
    cells = {"time": [0, 3, 4, 9, 11, 18], "waiting": [0, 1, 0, 1, 2, 1], "staff": 1}
    assert log_of(cells | {"duration": [3, 1, 5, 2, 7, 1]}, centre).times[:3, 0].tolist() == [8, 4, 7]
    with pytest.raises(tp.TSMDPError, match="not the times from each row to the next"):
        log_of(cells | {"duration": [0, 180, 60, 300, 120, 420]}, centre)


@pytest.mark.parametrize(
    "times", [{"time": ["22:00", "23:00", "0:00"]}, {"week": [51, 52, 1]}, {"month": [11, 12, 1]}]
)
def test_times_that_begin_again_are_not_sorted(log_of, centre, times):
    with pytest.raises(tp.TSMDPError, match="as if they began again.*--column time=-"):
        log_of(times | {"state": [1, 2, 3]})
    assert moves(log_of(times | {"state": [1, 2, 3]}, columns={"time": None})) == FORWARDS
    with pytest.raises(tp.TSMDPError, match="as if they began again"):
        log_of(times | {"waiting": [1, 2, 1], "staff": 1}, centre, period="1h" if "time" in times else 1)
