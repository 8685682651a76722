"""Figures and tables that go into a paper."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import tsmdp_ppl as tp
from tsmdp_ppl import models, plots
from tsmdp_ppl._cli.main import main


def axes():
    return Figure().subplots()


def table_of(**learners):
    """Each learner's final values by seed, which are reached along a straight line."""
    return pd.DataFrame(
        {"task": "t", "learner": name, "seed": seed, "time": time, "gap_regret": final * time / 20}
        for name, finals in learners.items()
        for seed, final in enumerate(finals)
        for time in range(1, 21)
    )


def test_a_band_on_a_log_scale_is_the_interval_of_the_means_logarithm():
    finals = np.array([0, 0, 0, 1, 2, 40.0])
    half_width = stats.t.ppf(0.975, 5) * stats.sem(finals)
    assert finals.mean() < half_width
    for ax in (axes(), Figure().add_subplot(yscale="log")):
        plots.curves(table_of(a=finals), log_scale=ax.get_yscale() == "linear", ax=ax)
        (band,) = ax.collections
        time, height = band.get_paths()[0].vertices.T
        expected = finals.mean() * np.exp(np.array([-1, 1]) * half_width / finals.mean())
        np.testing.assert_allclose(np.unique(height[time == 20]), expected)
        assert ax.get_yscale() == "log" and height.min() >= ax.get_ylim()[0] > 0
    assert plots.curves(table_of(a=[-1, 5.0]), log_scale=True, ax=axes()).get_yscale() == "symlog"


def test_learners_differ_by_more_than_colour():
    ax = plots.curves(table_of(**{f"learner {n}": [n, n + 1] for n in range(12)}), ax=axes())
    plots.curves(table_of(later=[1, 2]), ax=ax)
    assert len({(line.get_linestyle(), line.get_marker()) for line in ax.lines}) == 13
    both = pd.concat(
        [table_of(a=[1, 2], b=[3, 4]).assign(task=n, size=n, model="m", truth="t") for n in (1, 2)]
    )
    first, second = plots.against_option(both, "size", ax=axes()).get_legend().legend_handles
    assert first.get_marker() != second.get_marker() and first.get_linestyle() != second.get_linestyle()


@pytest.mark.slow
@pytest.mark.parametrize("capacity", [3, 50])
def test_the_decision_regions_have_a_key(capacity):
    mdp = models.queue(capacity).on_grid(theta=np.linspace(0.05, 0.95, 91))
    analysis = tp.analyze(mdp, mdp.at(theta=0.4))
    ax = plots.decision_regions(analysis, ax=axes())
    labels, regions = [text.get_text() for text in ax.get_legend().get_texts()], np.unique(analysis.regions)
    if capacity == 3:
        assert (
            labels == ["policy 0 (optimal)", *(f"policy {n}" for n in regions[1:]), "confusing"]
            and len(labels) > 2
        )
        for region, points in zip(regions, ax.collections, strict=False):
            np.testing.assert_array_equal(
                points.get_offsets()[:, 0], analysis.parameters["theta"][analysis.regions == region]
            )
    else:
        assert len(regions) > 11 and ax.figure.axes[1].get_ylabel() == "policy"


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    task = {"model": "queue", "vary": {"capacity": [2, 3]}, "grid": {"theta": [0.2, 0.6]}}
    learners = [{"name": "ucrl2", "label": f"bold_{n}", "options": {"scale": n / 10}} for n in (1, 2)]
    tasks, out = [task | {"truths": [{"theta": 0.2}, {"theta": 0.6}]}], tmp_path_factory.mktemp("swept")
    return tp.sweep({"horizon": 30, "seeds": 3, "tasks": tasks, "learners": learners}, out), out


@pytest.mark.slow
def test_what_a_sweep_varies_is_in_columns_from_which_pandas_makes_latex(swept):
    results, _ = swept
    table, varied = tp.compare(results), ["capacity", "truth.theta", "learner.scale"]
    assert list(table)[:7] == [
        "task",
        "model",
        "truth",
        "capacity",
        "truth.theta",
        "learner",
        "learner.scale",
    ]
    expected = results[results["time"] == 30].groupby(varied)["gap_regret"].mean()
    assert expected.index.tolist() == [(c, t, s) for c in (2, 3) for t in (0.2, 0.6) for s in (0.1, 0.2)]
    np.testing.assert_allclose(table.set_index(varied)["mean"], expected)
    wide = table.pivot(index=varied[:2], columns="learner", values="mean")
    latex = wide.to_latex(float_format="%.2f", escape=True)
    assert r"bold\_1" in latex and f"{expected.iloc[-2]:.2f} & {expected.iloc[-1]:.2f}" in latex


@pytest.mark.slow
def test_what_differs_between_simulations_is_in_columns_too():
    runs = []
    for capacity in (2, 3):
        mdp = models.queue(capacity).on_grid(theta=[0.2, 0.6])
        for half_life, delay in [(None, 0), (10, 2)]:
            runs.append(
                tp.simulate(tp.TSMDP(mdp, half_life=half_life), None, horizon=9, seeds=2, delay=delay)
            )
    table = tp.compare(runs).fillna({"learner.half_life": 0})
    found = table[["model", "model.capacity", "delay", "learner.half_life"]].to_numpy().tolist()
    assert found == [["queue", 2, 0, 0], ["queue", 2, 2, 10], ["queue", 3, 0, 0], ["queue", 3, 2, 10]]


def test_a_heading_counts_a_long_truth_and_stays_distinct():
    rows = np.full((2, 4, 5), 0.2)
    tasks = [f"shop, rows={own.tolist()}, up=[0.7, 0.4]" for own in (rows, rows + 1e-9)]
    both = pd.concat(table_of(a=[1, 2]).assign(task=task, mean=n) for n, task in enumerate(tasks))
    table = tp.compare(both)
    headings = [f"shop, rows=[40 numbers], up=[0.7, 0.4] (task {n})" for n in (1, 2)]
    assert str(table).splitlines()[::3] == headings and table["task"].tolist() == tasks
    assert table["model.mean"].tolist() == [0, 1] and table["mean"].tolist() == [1.5, 1.5]
    assert plots.curves(both, ax=axes()).get_legend().get_texts()[0].get_text() == f"{headings[0]}: a"


@pytest.mark.slow
def test_the_command_writes_a_pdf_and_leaves_other_formats_alone(swept, tmp_path):
    plot = ["plot", str(swept[1]), "--out", str(tmp_path), "--overwrite"]
    for name in ("curves-1.png", "curves-9.pdf", "notes.pdf"):
        (tmp_path / name).write_text("earlier")
    assert main([*plot, "--format", "pdf", "--log-scale"]) == 0
    pdfs = [f"curves-{n}.pdf" for n in (1, 2, 3, 4)] + ["against-capacity.pdf"]
    assert {path.name for path in tmp_path.iterdir()} == {
        *pdfs,
        "curves-1.png",
        "comparison.csv",
        "notes.pdf",
    }
    for content in ((tmp_path / name).read_bytes() for name in pdfs):
        assert content.startswith(b"%PDF") and b"/Type3" not in content
    assert (tmp_path / "curves-1.png").read_text() == "earlier"
