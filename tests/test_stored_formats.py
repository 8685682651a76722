"""A file of each released format must keep opening. Never regenerate the files in stored/."""

from pathlib import Path

import xarray as xr

from tsmdp_ppl import plots

STORED = Path(__file__).parent / "stored"


def test_runs_version_1():
    runs = xr.load_dataset(STORED / "runs_v1.nc")
    assert runs.attrs["tsmdp_runs_format"] == 1
    assert runs.counts.sum(["state", "action", "slot"]).values.tolist() == [10, 10]
    line = plots.curves(runs, "regret").lines[0]
    assert line.get_ydata().tolist() == runs.regret.mean("seed").values.tolist()
