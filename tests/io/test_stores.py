"""What is stored is the same thing when it is read, or is refused."""

import contextlib
import dataclasses
import json
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import tsmdp_ppl as tp
from tsmdp_ppl._cli.main import main

STORED = Path(__file__).parents[1] / "stored"
LEARNER = """
import dataclasses, jax.numpy as jnp, numpy as np, tsmdp_ppl as tp
SHIFT = 0
def helper(): return 0

@dataclasses.dataclass(frozen=True)
class Mine(tp.Learner):
    ACTION = 0
    def start(self): return ()
    def begin_epoch(self, state, history, key):
        return state, jnp.full(self.mdp.num_states, self.ACTION + SHIFT + helper())
"""


@dataclasses.dataclass(frozen=True)
class Optioned(tp.Learner):
    option: object = None

    def start(self):
        return ()

    def begin_epoch(self, state, history, key):
        return state, jnp.zeros(self.mdp.num_states, dtype=int)


@pytest.fixture(scope="module")
def experiment(grid_queue):
    def build(name="tsmdp", seeds=2, **options):
        task = {"model": grid_queue, "label": "queue", "truths": [{"theta": 0.4}]}
        return {
            "horizon": 20,
            "seeds": seeds,
            "tasks": [task],
            "learners": [{"name": name, "options": options}],
        }

    return build


@pytest.fixture
def swept(experiment, tmp_path):
    """A folder, its one piece, and its results."""
    results = tp.sweep(experiment(), tmp_path / "sweep")
    return tmp_path / "sweep", next(tmp_path.glob("sweep/*/seeds-0.nc")), results


def scaled_by(factor):
    return lambda x: factor * x


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "same", "other"),
    [
        (np.zeros(2000), np.zeros(2000), np.arange(2000) // 1000 * (np.arange(2000) == 1000) * 1.0),
        (scaled_by(2), scaled_by(2), scaled_by(3)),
    ],
    ids=["array", "function"],
)
def test_options_are_compared_by_content(experiment, grid_queue, tmp_path, first, same, other):
    tp.Agent(Optioned(grid_queue, first)).save(tmp_path / "agent")
    tp.sweep(experiment(Optioned, option=first), tmp_path / "sweep")
    assert tp.Agent.load(tmp_path / "agent", Optioned(grid_queue, same)).epoch == 1
    assert tp.sweep(experiment(Optioned, option=same), tmp_path / "sweep")["seed"].nunique() == 2
    with pytest.raises(tp.TSMDPError, match="its option differs"):
        tp.Agent.load(tmp_path / "agent", Optioned(grid_queue, other))
    with pytest.raises(tp.TSMDPError, match="its option has changed"):
        tp.sweep(experiment(Optioned, option=other), tmp_path / "sweep")


@pytest.mark.slow
def test_an_edit_to_anything_that_a_users_learner_uses_is_noticed(experiment, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def sweep(source):
        (tmp_path / "mine.py").write_text(source)
        return tp.sweep(experiment(f"{tmp_path / 'mine.py'}:Mine"), tmp_path / "out")

    assert sweep(LEARNER).equals(sweep(f"# A comment\nUNUSED = 1\n{LEARNER}"))
    for old in ("ACTION = 0", "SHIFT = 0", "return 0"):
        with pytest.raises(tp.TSMDPError, match="code, or a constant that it uses, has changed"):
            sweep(LEARNER.replace(old, old[:-1] + "1"))


def test_a_second_sweep_in_a_busy_folder_is_refused(experiment, tmp_path):
    running, release = threading.Event(), threading.Event()

    @dataclasses.dataclass(frozen=True)
    class Slow(Optioned):
        def start(self):
            running.set()
            release.wait(60)
            return ()

    first = threading.Thread(target=tp.sweep, args=(experiment(Slow), tmp_path))
    first.start()
    try:
        assert running.wait(300)
        with pytest.raises(tp.TSMDPError, match="another sweep is running"):
            tp.sweep(experiment(), tmp_path)
    finally:
        release.set()
        first.join()
    assert tp.load_sweep(tmp_path)["learner"].unique().tolist() == ["Slow (guarded)"]


def test_any_flipped_bit_is_damage(swept):
    folder, piece, results = swept
    for path in (piece, piece.with_name("cell.json"), folder / "sweep.json"):
        whole = path.read_bytes()
        for at in {*np.random.default_rng(0).integers(len(whole), size=60), len(whole) - 1}:
            path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
            with contextlib.suppress(ValueError):
                # The last of 17 digits can change, and still spell the same number.
                if json.loads(path.read_bytes()) == json.loads(whole):
                    continue
            with pytest.raises(tp.TSMDPError, match="damaged|format version"):
                tp.load_sweep(folder)
        path.write_bytes(whole)
    pd.testing.assert_frame_equal(tp.load_sweep(folder), results)


@pytest.mark.parametrize("version", [1, 2])
def test_foreign_and_incomplete_files_are_refused_in_words(swept, tmp_path, version):
    folder = swept[0] if version == 2 else shutil.copytree(STORED / "sweep_v1", tmp_path / "old")
    foreign = next(folder.glob("*/cell.json")).with_name("seeds-9.nc")
    for source in ("runs_v1.nc", "posterior_v1.nc", "sweep_v1_users/25bdecaeac1110cc/seeds-0.nc"):
        shutil.copy(STORED / source, foreign)
        with pytest.raises(tp.TSMDPError, match="seeds-9.nc is damaged, or is not this cell's"):
            tp.load_sweep(folder)
    for manifest, message in [({"seeds": [0]}, "lacks 'cells'"), ({"tsmdp_sweep_format": 99}, "version 99")]:
        (folder / "sweep.json").write_text(json.dumps({"tsmdp_sweep_format": version} | manifest))
        with pytest.raises(tp.TSMDPError, match=message):
            tp.load_sweep(folder)


@pytest.mark.slow
def test_runs_of_an_unknown_version_or_with_a_flipped_bit_are_refused(tmp_path, capsys):
    runs = xr.load_dataset(STORED / "runs_v1.nc").assign_attrs(tsmdp_runs_format=99)
    with pytest.raises(tp.TSMDPError, match="format version 99.*upgrade"):
        tp.compare(runs)
    line = "run queue --grid theta=0.05:0.95:91 --truth theta=0.4 --horizon 100 --seeds 2 --out"
    assert main([*line.split(), str(tmp_path)]) == 0
    whole = bytearray((tmp_path / "runs.nc").read_bytes())
    whole[whole.index(xr.load_dataset(tmp_path / "runs.nc").regret.values[0, -3:].tobytes())] ^= 1
    (tmp_path / "runs.nc").write_bytes(whole)
    assert main(["plot", str(tmp_path)]) == 2
    assert "damaged" in capsys.readouterr().err


def test_a_sweep_takes_the_home_folder_and_one_that_a_file_manager_has_seen(
    experiment, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs" / ".DS_Store").touch()
    assert tp.sweep(experiment(), "~/runs").equals(tp.load_sweep(tmp_path / "runs"))


def test_a_piece_that_another_process_holds_open_is_read(swept):
    folder, piece, results = swept
    code = "import sys, h5py; file = h5py.File(sys.argv[1], 'r+'); print(flush=True); sys.stdin.read()"
    with subprocess.Popen(
        [sys.executable, "-c", code, piece], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        pd.testing.assert_frame_equal(tp.load_sweep(folder), results)
    pd.testing.assert_frame_equal(tp.load_sweep(folder), results)
