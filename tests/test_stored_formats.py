"""A file of each released format must keep opening. Never regenerate the files in stored/."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import tsmdp_ppl as tp
from tsmdp_ppl import plots

STORED = Path(__file__).parent / "stored"


def test_runs_version_1():
    runs = xr.load_dataset(STORED / "runs_v1.nc")
    assert runs.attrs["tsmdp_runs_format"] == 1
    assert runs.counts.sum(["state", "action", "slot"]).values.tolist() == [10, 10]
    line = plots.curves(runs, "regret").lines[0]
    assert line.get_ydata().tolist() == runs.regret.mean("seed").values.tolist()


@pytest.mark.parametrize("sampler", ["exact", "nuts"])
def test_agent_version_1(two_state, sampler):
    mdp = two_state if sampler == "nuts" else two_state.on_grid(up=[0.4, 0.7], down=[0.2, 0.5])
    agent = tp.Agent.load(STORED / f"agent_v1_{sampler}.npz", tp.TSMDP(mdp))
    assert (agent.epoch, agent.counts.tolist()) == (2, [[[0, 2], [0, 0]], [[0, 0], [1, 0]]])
    np.testing.assert_array_equal(agent.policy, tp.solve(mdp.at(**agent.draw)).policy)
    agent.observe(1, 0, 0)
    assert (agent.epoch, agent.counts.sum()) == (3, 4)


def test_posterior_version_1():
    data = xr.load_datatree(STORED / "posterior_v1.nc")
    assert data["posterior"].attrs["tsmdp_posterior_format"] == 1
    assert data["posterior"]["theta"].shape == (1, 5)
    assert data["observed_data"]["J"].sel(state=0, action="slow").sum() == 1


def test_sweep_version_1(tmp_path):
    folder = shutil.copytree(STORED / "sweep_v1", tmp_path / "sweep")
    old = tp.load_sweep(folder)
    assert (len(old), old["task"][0], old["capacity"][0]) == (10, "queue, capacity=2, theta=0.4", 2)
    task = {
        "model": "queue",
        "vary": {"capacity": [2]},
        "grid": {"theta": [0.2, 0.4]},
        "truths": [{"theta": 0.4}],
    }
    extended = tp.sweep({"horizon": 5, "seeds": 3, "tasks": [task], "learners": [{"name": "tsmdp"}]}, folder)
    assert len(extended) == 15
    assert extended[:10].equals(old)
