"""A whole export of a fleet, as a spreadsheet or a database would write it."""

import re

import fleet_logs
import numpy as np
import pandas as pd
import pytest

import tsmdp_ppl as tp
from tsmdp_ppl import models


@pytest.fixture(scope="module")
def export():
    return fleet_logs.untidy(fleet_logs.history(noise=3))


SAVERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "german csv": lambda frame, path: frame.rename(columns=str.title).to_csv(
        path, index=False, sep=";", decimal=",", date_format="%d.%m.%Y", encoding="cp1252"
    ),
    "tsv.gz": lambda frame, path: frame.to_csv(path, index=False, sep="\t", compression="gzip"),
    "excel": lambda frame, path: frame.to_excel(path, index=False, startrow=2, engine="openpyxl"),
    "parquet": lambda frame, path: frame.to_parquet(path, index=False),
}


@pytest.mark.parametrize("form", SAVERS)
def test_an_untidy_export_gives_the_counts_of_a_join_in_pandas(fleet, export, tmp_path, form):
    SAVERS[form](export, tmp_path / "export.xlsx")
    log = tp.Log(tmp_path / "export.xlsx", fleet, **fleet_logs.OPTIONS)
    counts = fleet_logs.counted(export)
    np.testing.assert_array_equal(fleet_logs.dense(fleet, log.counts), counts)
    np.testing.assert_allclose(log.policy, counts.sum(axis=2) / counts.sum(axis=(1, 2))[:, None])
    assert log.rewards[..., 1].sum() == pytest.approx(-export.drop_duplicates().dropna()["cost"].sum())
    last = export.sort_values("date").groupby("unit").last()
    assert log.current.to_dict() == (5 * last["site"].map(fleet_logs.SITES.index) + last["grade"]).to_dict()
    rows = [int(count.replace(",", "")) for count in re.findall(r"(?m)^ +([\d,]+)  ", str(log))]
    assert sum(rows) == len(export) and rows[0] == counts.sum() and 25 in rows


@pytest.mark.slow
def test_the_wear_and_the_costs_are_recovered_from_it(export):
    mdp = models.fleet(learn_costs=True, running=(5, 5, 20, 50, 100), service=30, replacement=100)
    summary = tp.fit(mdp, tp.Log(export, mdp, **fleet_logs.OPTIONS), draws=400, chains=2).summary()
    # A failed machine is always replaced, so the log shows only the sum of those two costs.
    truths = {f"wear[{site}]": wear for site, wear in enumerate(fleet_logs.WEAR)}
    truths |= {f"costs[{grade}]": fleet_logs.RUNNING[grade] for grade in range(4)}
    for name, truth in (truths | {"mend": fleet_logs.MEND, "costs[5]": 45, "noise": 3}).items():
        assert abs(summary.loc[name, "mean"] - truth) < 4 * summary.loc[name, "sd"], name
    assert summary.loc[list(truths), "sd"].max() < 0.2
    with pytest.raises(tp.TSMDPError, match="needs a column 'reward' or 'cost'"):
        tp.fit(mdp, tp.Log(export.drop(columns="cost"), mdp, **fleet_logs.OPTIONS))


def test_a_variable_that_never_changes_needs_no_column_for_its_next_value(fleet):
    rows = pd.DataFrame({"site": ["west"], "grade": 1, "action": "run", "next_grade": 2})
    np.testing.assert_array_equal(tp.read_log(rows, fleet), fleet.counts(11, 0, 12))
    with pytest.raises(tp.TSMDPError, match="is impossible"):
        tp.read_log(rows.assign(next_site="north"), fleet)


def test_the_order_of_the_rows_changes_no_digit_of_the_rewards(fleet, export):
    one, other = (tp.Log(rows, fleet, **fleet_logs.OPTIONS).rewards for rows in (export, export[::-1]))
    assert one.tobytes() == other.tobytes()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("last_action", "days", "options"),
    [(None, {}, {}), ("keep", {}, {}), ("replace", {"day": [1, 2, 3, 7, 8, 9]}, {"period": 1})],
    ids=["a missing action", "an impossible step", "a gap"],
)
def test_an_error_between_two_units_names_the_column_that_tells_them_apart(last_action, days, options):
    actions = ["keep", "keep", last_action, "keep", "keep", None]
    log = pd.DataFrame({"coach": list("aaabbb"), "state": [7, 8, 9, 0, 1, 2], "action": actions, **days})
    with pytest.raises(tp.TSMDPError, match="if 'coach' tells the units apart"):
        tp.Log(log, models.bus_engine(), **options)
    assert tp.read_log(log, models.bus_engine(), columns={"id": "coach"}, **options).sum() == 4
