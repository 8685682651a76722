"""Replays, other truths, changes and delays, from the command line and in sweeps."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import tsmdp_ppl as tp
from tsmdp_ppl import models
from tsmdp_ppl._cli.main import main

MODEL = "queue --set capacity=8 --grid theta=0.1:0.9:9 --epochs balanced --horizon 600"
WORLD = "--truth theta=0.2 --change 200:theta=0.6 --change 400:prior --delay 5 --half-life 80"
TASK = {"model": "queue", "options": {"capacity": 8}, "grid": {"theta": "0.1:0.9:9"}}
LEARNER = {"name": "tsmdp", "options": {"epochs": "balanced", "half_life": 80}}


@pytest.fixture(scope="module")
def mdp():
    return models.queue(capacity=8).on_grid(theta=np.linspace(0.1, 0.9, 9))


@pytest.fixture(scope="module")
def expected(mdp):
    truth = {0: mdp.at(theta=0.2), 200: mdp.at(theta=0.6), 400: None}
    return tp.simulate(tp.TSMDP(mdp, epochs="balanced", half_life=80), truth, horizon=600, seeds=3, delay=5)


def test_run_and_replay_play_the_librarys_run(mdp, expected, tmp_path, capsys):
    assert main([*f"run {MODEL} {WORLD} --seeds 3 --out".split(), str(tmp_path / "run")]) == 0
    assert (
        "theta=0.2, then at step 200 theta=0.6, then at step 400 drawn from the prior; delay 5"
        in capsys.readouterr().out
    )
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "run" / "runs.nc"), expected)
    assert main(["plot", str(tmp_path / "run"), "--log-scale"]) == 0
    assert "TSMDP (balanced, half-life 80, delay 5)" in capsys.readouterr().out

    assert main([*f"replay {MODEL} {WORLD} --seed 2 --json --out".split(), str(tmp_path / "replay")]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["learner"]["results"]["regret"]["mean"] == expected.regret[2, -1]
    steps, epochs = (
        pd.read_csv(tmp_path / "replay" / "steps.csv"),
        xr.load_dataset(tmp_path / "replay" / "epochs.nc"),
    )
    np.testing.assert_array_equal(tp.read_log(steps[:-5], mdp), expected.counts[2])
    assert epochs.theta[-1] == printed["last_draw"]["theta"] and epochs.attrs["tsmdp_replay_format"] == 1


def test_a_sweep_plays_the_librarys_run(expected, tmp_path):
    truth = {"0": {"theta": 0.2}, "200": {"theta": 0.6}, "400": "prior"}
    task = TASK | {"truths": [truth], "delay": [5, 0], "learners": ["tsmdp"]}
    experiment = {"horizon": 600, "seeds": 3, "tasks": [task], "learners": [LEARNER, {"name": "ucrl3"}]}
    for _ in range(2):
        results = tp.sweep(experiment, tmp_path)
        np.testing.assert_array_equal(results[results.delay == 5].regret, expected.regret.values.ravel())
    assert set(results.delay) == {0, 5} and set(results.learner) == {"TSMDP (balanced, half-life 80)"}


@pytest.mark.slow
def test_truths_come_from_another_model(mdp, tmp_path, capsys):
    other = models.queue(capacity=8, service=(0.2, 0.7))
    runs = tp.simulate(tp.TSMDP(mdp, epochs="balanced", half_life=80), other, horizon=600, seeds=3)
    task = TASK | {"truth_options": {"service": (0.2, 0.7)}}
    results = tp.sweep({"horizon": 600, "seeds": 3, "tasks": [task], "learners": [LEARNER]}, tmp_path)
    np.testing.assert_array_equal(results.regret, runs.regret.values.ravel())
    assert main(f"run {MODEL} --half-life 80 --seeds 3 --truth-set service=0.2,0.7 --json".split()) == 0
    mean = json.loads(capsys.readouterr().out)["learners"][0]["results"]["regret"]["mean"]
    assert mean == pytest.approx(float(runs.regret[:, -1].mean()))


@pytest.mark.slow
def test_a_sweep_notices_that_its_truths_model_has_changed(tmp_path):
    def experiment(holding):
        other = tp.ParametricMDP(models.queue(capacity=8, holding=holding).model, name="world")
        return {"horizon": 600, "seeds": 1, "tasks": [TASK | {"truth_model": other}], "learners": [LEARNER]}

    tp.sweep(experiment(0.05), tmp_path)
    with pytest.raises(tp.TSMDPError, match=r"truth_model \(the rewards\) has changed"):
        tp.sweep(experiment(0.5), tmp_path)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--change theta=0.6", "TIME:SITE=VALUE"),
        ("--truth theta=0.2 --change 600:theta=0.6", "the horizon is 600"),
        ("--truth theta=0.2 --change 60:thta=0.6", "theta"),
        ("--learner psrl --half-life 5", "tsmdp alone"),
        ("--learner tsmdp --learner policy-ucb --delay 5", "takes no delay"),
    ],
)
def test_a_bad_flag_is_named(flags, message, capsys):
    assert main(f"run {MODEL} {flags}".split()) == 2
    assert message in capsys.readouterr().err
