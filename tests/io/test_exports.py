"""A whole export of a fleet, as a spreadsheet or a database would write it."""

import functools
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


def test_with_an_idle_action_every_row_is_used(fleet):
    rows = fleet_logs.with_missed_weeks(fleet_logs.history())
    log = tp.Log(rows, fleet, period="7D", idle="run")
    assert f"{len(rows) - 40:,} transitions" in str(log)
    rows = rows.fillna({"action": "run"})
    np.testing.assert_array_equal(fleet_logs.dense(fleet, log.counts), fleet_logs.counted(rows))


@pytest.mark.slow
@pytest.mark.parametrize(("scale", "scatter"), [(1, 0), (100, 0.35), (10_000, 0.1), (0.01, 0.1)])
def test_the_fleets_costs_are_learnt_at_any_scale_with_a_noise_that_grows_with_them(scale, scatter):
    mdp, rows = costly_fleet(), fleet_logs.history()
    rows["cost"] *= scale * (1 + scatter * np.random.default_rng(0).normal(size=len(rows)))
    posterior = tp.fit(mdp, tp.Log(rows, mdp), draws=400, chains=2)
    costs = posterior.samples["costs"].reshape(-1, 7) / scale
    found = np.column_stack([costs[:, :4], costs[:, 5], costs[:, 4] + costs[:, 6]])
    truths = [0, 4, 12, 30, 45, 360]
    assert posterior.samples["scatter"].mean() == pytest.approx(scatter, rel=0.07, abs=0.001)
    assert np.all(abs(found.mean(axis=0) - truths) < 4 * found.std(axis=0))
    assert np.all(found.std(axis=0) < 0.1 * np.add(truths, 1))


@functools.cache
def costly_fleet():
    return models.fleet(learn_costs=True)
