"""Limits, interruptions, users' text and printed numbers."""

import sys
import tracemalloc
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracles
import pytest
import xarray as xr
from examples import listed_family, one_row, row_counts
from matplotlib.figure import Figure
from scipy import sparse

import tsmdp_ppl as tp
from tsmdp_ppl import models, plots
from tsmdp_ppl._cli.main import main

TSMDP = Path(sys.executable).with_name("tsmdp")
RUN = "run queue --grid theta=0.05:0.95:91 --truth theta=0.4"


def endless(shape):
    return np.broadcast_to(1e-6, shape)


@pytest.mark.slow
def test_input_past_a_limit_is_refused_before_anything_is_allocated(queue, grid_queue, capsys):
    kernel, truth = endless((10**6, 2, 10**6)), queue.at(theta=0.4)
    task = {"model": "queue", "vary": {name: list(range(999)) for name in ("capacity", "holding", "revenue")}}
    tracemalloc.start()
    assert main(["run", "queue", "--grid", "theta=0.05:0.95:1000000000"]) == 2
    for call in (
        lambda: tp.MDP(kernel, endless((10**6, 2))),
        lambda: tp.ParametricMDP(lambda J=None: numpyro.sample("J", tp.Transitions(kernel), obs=J)),
        lambda: queue.on_grid(theta=range(10**9)),
        lambda: tp.fit(grid_queue, kernel),
        lambda: tp.simulate(tp.TSMDP(grid_queue), truth, horizon=10**15, seeds=1),
        lambda: tp.sweep(
            {"horizon": 1, "seeds": 1, "tasks": [task], "learners": [{"name": "tsmdp"}]}, "unmade"
        ),
    ):
        with pytest.raises(tp.TSMDPError, match="the limit is|must be at most"):
            call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**8
    assert "enumerating 1,000,000,000 parameter values" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        (
            "0::/jobs/mine",
            {"jobs/memory.max": 2**30, "jobs/mine/memory.max": "max", "jobs/mine/cpu.max": "5 10"},
        ),
        (
            "4:memory:/jobs/mine\n3:cpu,cpuacct:/jobs",
            {
                "memory/jobs/memory.limit_in_bytes": 2**30,
                "cpu/jobs/cpu.cfs_quota_us": 5,
                "cpu/jobs/cpu.cfs_period_us": 10,
            },
        ),
    ],
)
def test_the_limits_of_a_nested_cgroup_are_seen(groups, files, tmp_path, monkeypatch):
    from tsmdp_ppl._util import machine

    for name, text in (
        {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": groups}
    ).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(machine, "_ROOT", tmp_path)
    assert (machine.memory.__wrapped__(), machine.cores()) == (2**30, 1)


AFTER_A_SEED = """
from tsmdp_ppl._run.seeds import Player
from tsmdp_ppl._util import progress_bar
progress_bar._FIRST_LINE, run, begun = 0, Player._run, []

def interrupting(self, jobs, bar):
    begun.append(jobs)
    if len(begun) == 3:
        bar.refresh()
        os.kill(os.getpid(), signal.SIGINT)
    return run(self, jobs, bar)

Player._run = interrupting
"""
AMID_THE_IMPORTS = """
sys.addaudithook(lambda event, about: event == "import" and about[0] == "jaxlib" and signal.raise_signal(2))
"""


@pytest.mark.slow
def test_a_long_run_reports_progress_outside_a_terminal_and_ctrl_c_keeps_its_finished_seeds(
    command, tmp_path
):
    process = command(AFTER_A_SEED, *f"{RUN} --horizon 1e6 --seeds 50000 --workers 1 --out out".split())
    printed, said = process.stdout, process.stderr
    assert "steps/s" in said.splitlines()[0]
    runs = xr.load_dataset(tmp_path / "out" / "interrupted" / "unfinished.nc")
    assert (process.returncode, runs.time[-1]) == (130, 10**6)
    assert (runs.counts.sum(["state", "action", "slot"]) == 10**6).all()
    assert f"had finished {runs.sizes['seed']:,} of 50,000 seeds" in said and "gap regret" not in printed


def test_ctrl_c_during_the_imports_is_one_line(command):
    process = command(AMID_THE_IMPORTS, "models")
    assert (process.stderr, process.returncode) == ("tsmdp: interrupted\n", 130)


def test_any_other_failure_of_the_command_is_one_line_too(monkeypatch, capsys):
    monkeypatch.setattr(models, "__all__", None)
    assert main(["models"]) == 70
    assert capsys.readouterr().err.startswith("tsmdp: error: TypeError")


@pytest.mark.slow
def test_labels_and_option_names_stay_text_in_figures_and_file_names(grid_queue, tmp_path, figures):
    task = {"model": lambda **_: grid_queue, "label": "price_$5_$10", "vary": {"../a/b": ["$x_$", "$y^$"]}}
    tp.sweep({"horizon": 5, "seeds": 2, "tasks": [task], "learners": [{"name": "tsmdp"}]}, tmp_path)
    assert main(["plot", str(tmp_path), "--json"]) == 0
    assert (tmp_path / "plots" / "against-.._a_b.png").exists()
    assert figures[0].get_suptitle().startswith("price_$5_$10")
    assert [label.get_text() for label in figures[2].axes[0].get_xticklabels()] == ["$x_$", "$y^$"]


@pytest.mark.slow
def test_many_named_states_are_named_in_the_figure():
    mdp = listed_family(np.full((1, 30, 1, 30), 1 / 30), 0, state_names=[f"${n}_$" for n in range(30)])
    ax = plots.action_probabilities(tp.fit(mdp, mdp.counts([], [], [])), ax=Figure().subplots())
    ax.figure.draw_without_rendering()
    assert [label.get_text() for label in ax.get_xticklabels()] == [f"${int(n)}_$" for n in ax.get_xticks()]


def test_a_narrow_posterior_far_from_zero_is_printed_with_its_digits():
    def model(J=None):
        numpyro.sample("debt", dist.Normal(-1e6 + 3, 0.2))
        one_row(jnp.ones(1), J)

    posterior = tp.fit(
        tp.ParametricMDP(model).on_grid(debt=np.linspace(-1e6 + 2, -1e6 + 4, 201)), row_counts(0)
    )
    numbers = [float(cell) for cell in str(posterior).splitlines()[-1].split()[1:]]
    assert numbers == pytest.approx([-999_997, 0.2, -999_997.39, -999_996.61], abs=0.011, rel=0)


def test_scipys_sparse_kernels_are_accepted():
    probs, rewards = oracles.queue_tables(0.4, 8)
    for kernel in ([sparse.csr_matrix(probs[:, action]) for action in range(2)], sparse.coo_array(probs)):
        mdp = tp.MDP(kernel, rewards)
        assert mdp.probs.shape == (9, 2, 3)
        np.testing.assert_allclose(oracles.dense(mdp), probs)
    with pytest.raises(tp.TSMDPError, match="stacked rows could be in either order"):
        tp.MDP(sparse.csr_array(probs.reshape(18, 9)), rewards)


@pytest.mark.parametrize(("row", "reward"), [([1.0], -np.inf), ([0.0], 0)])
def test_the_usual_ways_to_forbid_an_action_point_to_the_mask(row, reward):
    with pytest.raises(tp.TSMDPError, match="allowed="):
        tp.MDP([[[1.0], row]], [[0, reward]])
