import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import tsmdp_ppl as tp
from tsmdp_ppl import plots
from tsmdp_ppl._cli.main import main

RUN = "run queue --grid theta=0.05:0.95:91 --truth theta=0.4 --horizon 1e3 --seeds 4"
MODEL_FILE = f"""
import sys
sys.path.append({str(Path(__file__).parents[1])!r})
import tsmdp_ppl as tp
from examples import machine

def build(start=0):
    return tp.ParametricMDP(machine, start_state=start, action_names=["run", "repair"])

def broken():
    return 1 / 0

built = build()
"""


@pytest.fixture
def tsmdp(capsys, tmp_path, monkeypatch):
    """Run a command line in an empty folder that holds mine.py."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("mine.py").write_text(MODEL_FILE)

    def run(line, status=0):
        assert main(line.split()) == status
        return capsys.readouterr()

    return run


@pytest.mark.slow
def test_models_lists_options_and_sites(tsmdp):
    assert "sites: up[2], down[2]" in tsmdp("models").out
    assert json.loads(tsmdp("models --json").out)["queue"]["options"]["capacity"] == 50


def test_solve_takes_options_and_vectors(tsmdp):
    assert "states 5 to 50: fast" in tsmdp("solve queue --set service=0.3,0.8 --truth theta=0.4").out
    result = json.loads(tsmdp("solve two_state --truth up=0.7,0.4 --truth down=0.2,0.5 --json").out)
    assert (result["gain"], result["policy"]) == (pytest.approx(7 / 9), [0, 0])


@pytest.mark.slow
@pytest.mark.parametrize("model", ["mine.py:built", "mine.py:build --set start=1"])
def test_a_model_can_come_from_a_file(tsmdp, model):
    assert json.loads(tsmdp(f"solve {model} --truth wear=0.1 --json").out)["gain"] == pytest.approx(0.9 / 1.1)


def test_run_prints_and_writes_what_simulate_returns(tsmdp, grid_queue, figures):
    expected = tp.simulate(tp.TSMDP(grid_queue), grid_queue.at(theta=0.4), horizon=1000, seeds=4)
    final = expected.gap_regret.sel(time=1000).values
    printed = tsmdp(f"{RUN} --out a/b").out
    numbers = [final.mean(), final.std(ddof=1) / 2, np.median(final), final.max()]
    row = ["gap", "regret", *(f"{number:.2f}" for number in numbers), str(final.argmax())]
    assert row in [line.split() for line in printed.splitlines()]
    assert "epoch rule balanced" in printed
    assert "epochs cut" not in printed
    guarded = json.loads(tsmdp(f"{RUN} --epochs guarded --json").out)["learners"][0]
    assert f"start state: {guarded['epochs_cut']} over" in tsmdp(f"{RUN} --epochs guarded").out

    xr.testing.assert_identical(xr.load_dataset("a/b/runs.nc"), expected)
    table = pd.read_csv("a/b/runs.csv").set_index(["seed", "time"])
    np.testing.assert_allclose(table.regret.unstack(), expected.regret, rtol=1e-12)
    assert Path("a/b/regret.png").exists()
    for ax, name in zip(figures[0].axes, ("regret", "gap_regret", "suboptimal_steps"), strict=True):
        np.testing.assert_allclose(ax.lines[0].get_ydata(), expected[name].mean("seed"))


@pytest.mark.slow
def test_an_existing_out_is_kept_unless_asked(tsmdp):
    Path("out").mkdir()
    Path("out/runs.csv").write_text("mine")
    Path("out/notes.txt").write_text("mine too")
    assert "--overwrite" in tsmdp(f"{RUN} --out out", status=2).err
    assert Path("out/runs.csv").read_text() == "mine"
    result = json.loads(tsmdp(f"{RUN} --seeds 7, --out out --overwrite --json").out)
    assert result["seeds"] == [7]
    assert result["learners"][0]["results"]["regret"]["standard_error"] is None
    assert sorted(path.name for path in Path("out").iterdir()) == [
        "notes.txt",
        "regret.png",
        "runs.csv",
        "runs.nc",
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "COMMAND"),
        ("solve qeue", "did you mean 'queue'"),
        ("solve queue", "add --truth theta="),
        ("solve queue --truth theta", "NAME=VALUE"),
        ("solve queue --truth theta=2", "outside the support"),
        ("solve queue --truth theta=0.4 --truth theta=0.5", "twice"),
        ("solve queue --set capcity=3", "did you mean 'capacity'"),
        ("solve queue --set holding=high", "queue: "),
        ("solve mine.py", "mine.py:name"),
        ("solve none.py:model", "there is no file none.py"),
        ("solve mine.py:biult", "did you mean 'built'"),
        ("solve mine.py:machine", "wrap this NumPyro model"),
        ("solve mine.py:broken", "line 11: ZeroDivisionError"),
        ("solve mine.py:built --set start=1", "need a function that builds"),
        ("fit queue none.csv", "none.csv: the file cannot be read"),
        ("fit queue mine.py", "no column 'state'"),
        ("analyze queue --truth theta=0.4", "put 'theta' on a grid"),
        ("analyze queue --truth theta=0.4 --grid theta=0.3,0.4 --a4 -1", "a4 must be"),
        ("run queue --horizon soon", "--horizon"),
        ("run queue --grid theta=0:1", "LOW:HIGH:N"),
        ("run queue --out mine.py", "needs a folder"),
    ],
)
def test_bad_input_is_one_line_and_status_2(tsmdp, line, message):
    printed = tsmdp(line, status=2)
    assert message in printed.err
    assert (printed.out, printed.err.count("\n")) == ("", 1)


@pytest.mark.slow
def test_the_installed_command_warns_in_one_line_and_keeps_json_clean(tmp_path, users_cache):
    line = f"{RUN} --epochs return --seeds 20 --json".split()
    done = subprocess.run(
        [Path(sys.executable).with_name("tsmdp"), *line], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0
    assert done.stderr.startswith("tsmdp: warning: in ")
    assert done.stderr.count("\n") == 1
    assert json.loads(done.stdout)["learners"][0]["epochs"] == "return"
    assert any(Path(os.environ["XDG_CACHE_HOME"], "tsmdp_ppl").glob("jit_whole-*"))


def test_fit_reports_parameters_decisions_and_the_check(tsmdp, figures):
    Path("log.csv").write_text("was,action,next_state,count\n0,run,0,4\n0,run,1,6\n1,repair,0,6\n")
    line = "fit mine.py:built log.csv --column state=was --grid wear=0.5,0.8"
    low = 0.5**10 / (0.5**10 + 0.8**6 * 0.2**4)
    result = json.loads(tsmdp(f"{line} --json").out)
    assert result["parameters"]["wear"]["mean"] == pytest.approx(0.5 * low + 0.8 * (1 - low))
    assert result["action_probabilities"][1] == pytest.approx([1 - low, low])
    assert result["check"]["passed"]
    printed = tsmdp(f"{line} --out fit").out
    assert f"(probability {low:.2f}," in printed
    assert "state 1: repair" in printed
    assert xr.load_dataset("fit/posterior.nc", group="observed_data")["J"].sum() == 16
    assert Path("fit/decisions.png").exists()
    assert figures[0].axes[0].patches[0].get_data().values == pytest.approx([1, 1 - low])


def test_analyze_reports_in_words_and_in_json(tsmdp, figures):
    grid = "--grid up=[[0.7,0.4]] --grid down=[[0.2,0.5],[0.2,0.1]]"
    line = f"analyze two_state {grid} --truth up=0.7,0.4 --truth down=0.2,0.5"
    constant = 1 / (0.7 / 1.2 * (0.5 * np.log(0.5 / 0.1) + 0.5 * np.log(0.5 / 0.9)))
    assert f"Theorem 1's C   {constant:.6g}" in tsmdp(f"{line} --out out").out
    result = json.loads(tsmdp(f"{line} --json").out)
    assert result == json.loads(Path("out/analysis.json").read_text())
    assert result["theorem1_constant"] == pytest.approx(constant)
    assert result["assumptions"]["grain_of_truth"]["holds"]
    assert Path("out/analysis.png").exists()
    assert figures[0].axes[3].patches[1].get_height() == pytest.approx(constant)


@pytest.mark.slow
def test_run_compares_learners_in_one_file(tsmdp):
    line = "run two_state --grid up=0.4,0.7 --grid down=0.2,0.5 --truth up=0.7,0.4 --truth down=0.2,0.5 --horizon 100"
    result = json.loads(tsmdp(f"{line} --learner tsmdp --learner policy-ucb --epochs 5 --json --out out").out)
    runs, table = xr.load_dataset("out/runs.nc"), pd.read_csv("out/runs.csv")
    assert runs.learner.values.tolist() == table.learner.unique().tolist() == ["TSMDP", "PolicyUCB"]
    assert (runs.epochs.sel(time=100) == 20).all()
    means = [summary["results"]["regret"]["mean"] for summary in result["learners"]]
    np.testing.assert_allclose(runs.regret.sel(time=100).mean("seed"), means)
    assert len(plots.curves(runs).lines) == 2
    assert len(plots.curves(runs.sel(learner="PolicyUCB")).lines) == 1
