import dataclasses
import importlib
import json
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tsmdp_ppl as tp
from tsmdp_ppl import plots
from tsmdp_ppl._cli.main import main
from tsmdp_ppl._experiments import runners

BIN = Path(sys.executable).parent
MODEL = """
import jax.numpy as jnp, numpyro, numpyro.distributions as dist, tsmdp_ppl as tp
from prices import IDLE

def machine(repair=1.0):
    def model(J=None):
        wear = numpyro.sample("wear", dist.Beta(1, 1))
        numpyro.deterministic("reward", jnp.array([[1.0, -repair], [IDLE, -repair]]))
        probs = jnp.array([[[1 - wear, wear], [1.0, 0.0]], [[0.0, 1.0], [1.0, 0.0]]])
        numpyro.sample("J", tp.Transitions(probs), obs=J)
    return tp.ParametricMDP(model)
"""
EXPERIMENT = """
horizon = 20_000
seeds = 24

[[tasks]]
model = "mine.py:machine"
vary = { repair = [1.0, 2.0] }
grid = { wear = "0.1:0.9:9" }
truths = [{ wear = 0.2 }]

[[learners]]
name = "tsmdp"
options = { epochs = "tsde" }

[[learners]]
name = "ucrl2"
label = "=1+1, $x^$"
options = { scale = 0.5 }
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    for name, text in {"mine.py": MODEL, "prices.py": "IDLE = 0.2", "study.toml": EXPERIMENT}.items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture(scope="module")
def serial(project):
    return tp.sweep(project / "study.toml", project / "serial", workers=1)


@pytest.fixture
def launch(tmp_path):
    """Start a program in an empty folder, and end it with the test."""
    started = []

    def launch(*command):
        started.append(subprocess.Popen(list(map(str, command)), cwd=tmp_path))
        return started[-1]

    yield launch
    for process in started:
        process.kill()
        process.wait()


def wait_until(condition):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def pieces(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("*/seeds-*.nc")}


def small(mdp, **changes):
    task = {"model": mdp, "label": "queue", "truths": [{"theta": 0.4}]}
    return {
        "horizon": 500,
        "seeds": 3,
        "tasks": [task],
        "learners": [{"name": tp.TSMDP, "label": "ours"}],
    } | changes


def test_a_sweep_is_simulate_and_more_seeds_extend_it(grid_queue, tmp_path):
    tp.sweep(small(grid_queue), tmp_path)
    before = pieces(tmp_path)
    results = tp.sweep(small(grid_queue, seeds=12), tmp_path)
    assert before.items() < pieces(tmp_path).items()
    runs = tp.simulate(tp.TSMDP(grid_queue), grid_queue.at(theta=0.4), horizon=500, seeds=12)
    np.testing.assert_array_equal(results.pivot(index="seed", columns="time", values="regret"), runs.regret)
    assert tp.sweep(small(grid_queue, seeds=[1]), tmp_path)["seed"].unique().tolist() == [1]


def test_a_changed_model_or_setting_is_never_mixed_with_old_results(grid_queue, tmp_path):
    old = tp.sweep(small(grid_queue), tmp_path)
    for experiment, message in [
        (small(grid_queue, horizon=600), "its horizon has changed"),
        (
            small(grid_queue, learners=[{"name": "tsmdp", "label": "ours", "options": {"epochs": 5}}]),
            "its epochs",
        ),
        (small(grid_queue.on_grid(theta=[0.3, 0.4])), r"its model \(the grid\)"),
    ]:
        with pytest.raises(tp.TSMDPError, match=message):
            tp.sweep(experiment, tmp_path)
    pd.testing.assert_frame_equal(tp.load_sweep(tmp_path), old)


@dataclasses.dataclass(frozen=True)
class Broken(tp.Learner):
    def start(self):
        raise RuntimeError("out of order")

    def begin_epoch(self, state, history, key):
        raise NotImplementedError


def test_a_failed_piece_is_reported_and_the_others_are_kept(grid_queue, tmp_path):
    with pytest.warns(tp.TSMDPWarning, match="a piece failed|unfinished"):
        results = tp.sweep(small(grid_queue, learners=[{"name": Broken}, {"name": "tsmdp"}]), tmp_path)
    assert results["learner"].unique().tolist() == ["TSMDP (balanced)"]
    assert results.attrs["failures"] == [
        "Broken (guarded) on queue, theta=0.4, seeds 0 to 2: RuntimeError: out of order"
    ]


def test_the_seeds_that_survive_a_failure_do_not_stand_for_their_cell(grid_queue, tmp_path, monkeypatch):
    experiment, play = small(grid_queue, seeds=16, learners=[{"name": "tsmdp"}]), runners.locally

    def second_piece_fails(pieces, threads):
        for (cell, seeds), result in play(pieces, threads):
            yield (cell, seeds), tp.TSMDPError("refused") if 15 in seeds else result

    monkeypatch.setattr(runners, "locally", second_piece_fails)
    with pytest.warns(tp.TSMDPWarning, match="a piece failed|unfinished"):
        assert tp.sweep(experiment, tmp_path, workers=1).empty
    monkeypatch.undo()
    with pytest.warns(tp.TSMDPWarning, match="has no rows because a piece of it failed"):
        assert tp.load_sweep(tmp_path).empty
    (kept,) = tmp_path.glob("*/*.nc")
    content = kept.read_bytes()
    assert tp.sweep(experiment, tmp_path)["seed"].nunique() == 16
    assert kept.read_bytes() == content


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("horizon", "horizn", "did you mean 'horizon'"),
        ("truths", "truth", "did you mean 'truths'"),
        ("scale", "scael", "did you mean 'scale'"),
        ("repair =", "repiar =", "did you mean 'repair'"),
        ('"ucrl2"', '"ucrl"', "did you mean 'ucrl2' or 'ucrl3'"),
        ("[1.0, 2.0]", "1.0", "must be a list"),
        ("[1.0, 2.0]", "[1.0, 1.0]", "twice"),
        ("seeds = 24", "", "needs the key 'seeds'"),
        ("seeds = 24", "seeds = ", "line 3"),
    ],
)
def test_a_bad_experiment_is_refused_before_anything_is_written(project, tmp_path, old, new, message):
    (project / "bad.toml").write_text(EXPERIMENT.replace(old, new))
    with pytest.raises(tp.TSMDPError, match=message):
        tp.sweep(project / "bad.toml", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_folder_that_is_not_a_sweep_is_left_alone(project, grid_queue):
    with pytest.raises(tp.TSMDPError, match="is not a sweep"):
        tp.sweep(small(grid_queue), project)


KILLED_AT_THE_THIRD_PIECE = """
# The piece has been written under its temporary name, and is not yet in place.
def kill(event, about, pieces=[]):
    if event == "os.rename" and "seeds-" in str(about[1]):
        pieces.append(about[1])
        if len(pieces) == 3:
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(kill)
"""


@pytest.mark.slow
def test_a_killed_sweep_resumes_to_the_serial_result(project, serial, command, tmp_path):
    out = tmp_path / "out"
    assert command(KILLED_AT_THE_THIRD_PIECE, "sweep", project / "study.toml", "--out", out).returncode == -9
    before = pieces(out)
    assert len(before) == 2
    pd.testing.assert_frame_equal(tp.sweep(project / "study.toml", out), serial)
    assert before.items() < pieces(out).items()


def test_a_dask_sweep_on_four_threads_that_loses_a_worker_gives_the_serial_result(
    project, serial, launch, tmp_path, monkeypatch
):
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    file = tmp_path / "scheduler.json"
    launch(BIN / "dask", "scheduler", "--port", 0, "--scheduler-file", file, *local)
    wait_until(lambda: file.exists() and file.read_text().endswith("}"))
    address = json.loads(file.read_text())["address"]
    worker = (BIN / "dask", "worker", address, "--no-nanny", "--nthreads", 4, *local)
    doomed, on_cluster = launch(*worker), runners.on_cluster

    def losing_the_only_worker(*arguments):
        for number, finished in enumerate(on_cluster(*arguments)):
            if number == 1:
                doomed.kill()
                launch(*worker)
            yield finished

    monkeypatch.setattr(runners, "on_cluster", losing_the_only_worker)
    pd.testing.assert_frame_equal(
        tp.sweep(project / "study.toml", tmp_path / "out", scheduler=address), serial
    )
    assert doomed.poll() is not None


def test_the_comparison_is_a_paired_t_interval(serial):
    final = serial[(serial["time"] == 20_000) & (serial["repair"] == 2.0)]
    ours, theirs = (rows["gap_regret"].to_numpy() for _, rows in final.groupby("learner", sort=False))
    row = tp.compare(serial).iloc[3]
    assert (row["difference_low"], row["difference_high"]) == pytest.approx(
        stats.ttest_rel(theirs, ours).confidence_interval()
    )
    ax = plots.against_option(serial, "repair")
    assert ax.containers[1].lines[0].get_xydata()[1].tolist() == pytest.approx([2, theirs.mean()])


def test_plot_draws_a_sweep_and_keeps_labels_as_text(project, serial, capsys, figures):
    assert main(["plot", str(project / "serial")]) == 0
    assert "=1+1, $x^$" in capsys.readouterr().out
    folder = project / "serial" / "plots"
    assert pd.read_csv(folder / "comparison.csv")["learner"][1] == "'=1+1, $x^$"
    assert {path.stem for path in folder.glob("*.png")} == {"curves-1", "curves-2", "against-repair"}
    drawn = [line.get_ydata()[-1] for figure in figures[:2] for line in figure.axes[0].lines]
    assert drawn == pytest.approx(tp.compare(serial)["mean"].tolist())
    assert main(["plot", str(project / "serial")]) == 2


def test_installed_packages_on_the_python_path_are_not_sent_to_workers(project, tmp_path, monkeypatch):
    """As when JAX itself is on PYTHONPATH."""
    (tmp_path / "elsewhere-1.dist-info").mkdir()
    (tmp_path / "elsewhere-1.dist-info" / "RECORD").write_text("elsewhere.py,,\n")
    (tmp_path / "elsewhere.py").write_text("import threading\nLOCK = threading.Lock()")
    (tmp_path / "beside_it.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("elsewhere", "beside_it"):
        importlib.import_module(name)
    monkeypatch.setattr(jax, "__file__", str(tmp_path / "jax" / "__init__.py"))
    sent = {module.__name__ for module in runners._own_modules()}
    assert sent & {"elsewhere", "beside_it", "jax"} == {"beside_it"}
