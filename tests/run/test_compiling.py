"""What is compiled once is not compiled again, and the user is told of the wait."""

import gc
import json
import os
import subprocess
import sys

import jax
import jax.extend
import jax.numpy as jnp
import nbclient
import nbformat
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from examples import one_row, row_counts

import tsmdp_ppl as tp
from tsmdp_ppl import models
from tsmdp_ppl._jax import compiler

COUNTED = """
import json, sys, jax, tsmdp_ppl as tp
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
tp.use_cache(*sys.argv[1:])
gain = tp.solve(tp.MDP([[[0.5, 0.5]], [[1, 0]]], [[3], [0]])).gain
print(json.dumps([gain, *(sum(event.endswith(end) for event in events) for end in ("cache_hits", "cache_misses"))]))
"""


def test_a_sitting_compiles_each_program_once(compilations, tmp_path):
    """The model's shape is one that no other test has."""
    mdp = models.queue(37)
    truth = mdp.at(theta=0.4)

    def compiled_by(work):
        with compilations() as seen:
            return work(), sorted(seen)

    def simulate(learner):
        return compiled_by(lambda: tp.simulate(learner, truth, horizon=200, seeds=3))

    runs, first = simulate(tp.TSMDP(mdp))
    assert first == ["draw", "plan", "play"]
    assert compiled_by(lambda: tp.solve(mdp.at(theta=0.6)))[1] == []
    posterior, fitting = compiled_by(lambda: tp.fit(mdp, runs.counts[0], draws=100))
    assert fitting == []
    assert compiled_by(posterior.recommend)[1] == ["evaluate", "map"]
    assert compiled_by(tp.fit(mdp, runs.counts[1], draws=70, chains=3).recommend)[1] == []
    assert simulate(tp.TSMDP(mdp, epochs="tsde", sweeps=3))[1] == ["play"]
    assert simulate(tp.PSRL(mdp))[1] == ["draw"]
    assert compiled_by(lambda: tp.replay(tp.TSMDP(mdp), truth, horizon=50))[1] == ["play"]
    assert compiled_by(lambda: tp.Agent(tp.TSMDP(mdp, epochs=1)).observe(0, 0, 0))[1] == []


@pytest.mark.slow
def test_an_agent_and_another_acceptance_reuse_a_simulations_loop(queue, compilations):
    truth = queue.at(theta=0.4)
    usual = tp.simulate(tp.TSMDP(queue), truth, horizon=300, seeds=2)
    with compilations() as seen:
        careful = tp.simulate(tp.TSMDP(queue, target_accept_prob=0.99), truth, horizon=300, seeds=2)
        tp.Agent(tp.TSMDP(queue)).observe(0, 0, 0)
    assert not seen
    assert careful.mean_leapfrogs.mean() > usual.mean_leapfrogs.mean()


@pytest.mark.slow
def test_another_grid_of_the_same_shape_reuses_the_loop_with_its_own_numbers(queue, compilations):
    def counts_and_regret(low, high):
        runs = tp.simulate(
            tp.TSMDP(queue.on_grid(theta=np.linspace(low, high, 7))), truth, horizon=200, seeds=3
        )
        return float(runs.gap_regret[:, -1].mean())

    truth = queue.at(theta=0.4)
    near = counts_and_regret(0.399, 0.401)
    with compilations() as seen:
        far = counts_and_regret(0.06, 0.12)
    assert not seen
    assert near == 0 < far


@pytest.mark.slow
@pytest.mark.usefixtures("users_cache")
@pytest.mark.parametrize("named", [True, False])
def test_a_second_process_compiles_nothing_after_use_cache(named, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "default"))
    command = [sys.executable, "-c", COUNTED, *[str(tmp_path / "named")] * named]
    first, second = (json.loads(subprocess.check_output(command)) for _ in range(2))
    assert first[2] > 0
    assert second == [pytest.approx(2), first[2], 0]
    assert [path.name for path in tmp_path.iterdir()] == ["named" if named else "default"]


@pytest.mark.slow
@pytest.mark.usefixtures("users_cache")
def test_the_cache_loses_its_damaged_entries_whatever_their_date_and_keeps_to_its_size(tmp_path):
    def stderr():
        command = [sys.executable, "-c", COUNTED, str(tmp_path)]
        return subprocess.run(command, capture_output=True, text=True, check=True).stderr

    stderr()
    entry = max(tmp_path.glob("*-cache"), key=lambda path: path.stat().st_size)
    whole = entry.read_bytes()
    entry.write_bytes(whole[:100])
    os.utime(entry, (0, 0))
    # Whole, too large, and with no note of its last use, as when the process that wrote it was killed.
    unused = tmp_path / f"unused-{'0' * 64}-cache"
    unused.write_bytes(whole)
    os.truncate(unused, 2**27)
    assert stderr() == ""
    assert entry.stat().st_size > 100 and not unused.exists()


@pytest.mark.slow
def test_use_cache_leaves_a_file_of_xla_flags_alone(tmp_path, monkeypatch):
    (tmp_path / "flags.txt").write_text("--xla_cpu_enable_fast_math=false")
    monkeypatch.setenv("XLA_FLAGS", str(tmp_path / "flags.txt"))
    assert json.loads(subprocess.check_output([sys.executable, "-c", COUNTED]))[0] == pytest.approx(2)


@pytest.mark.slow
def test_models_that_were_dropped_leave_no_programs_behind(monkeypatch):
    def programs_after(sizes):
        for size in sizes:
            # An operation outside any trace, for which JAX keeps a program too.
            tp.solve(tp.MDP(np.full((size, 1, size), 1 / size), jnp.arange(size)[:, None]))
        gc.collect()
        return len(jax.extend.backend.get_backend().live_executables())

    # Small limits, so that a few models reach the level.
    for name in ("_SHAPES_KEPT", "_DROPPED_BEFORE_CLEARING"):
        monkeypatch.setattr(compiler, name, 1)
    assert programs_after([2, 3, 4]) >= programs_after([5, 6, 7])


def test_a_cache_folder_that_cannot_be_made_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "")
    (tmp_path / "file").touch()
    with pytest.raises(tp.TSMDPError, match="folder for compiled code"):
        tp.use_cache(tmp_path / "file" / "cache")


@pytest.mark.slow
def test_compiling_is_announced_the_first_time(capsys):
    mdp = models.riverswim(3)
    for announced in (True, False):
        tp.simulate(tp.UCRL2(mdp), mdp.at(move=[0.1, 0.5, 0.4]), horizon=5, seeds=1, progress=True)
        assert ("compiling" in capsys.readouterr().err) == announced


@pytest.mark.manual
def test_a_notebook_shows_the_notice_and_then_clears_it(tmp_path):
    code = "import tsmdp_ppl as tp\nagent = tp.Agent(tp.UCRL2(tp.models.riverswim(3)))"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("import tsmdp_ppl.models\n" + code)])
    shown = []

    class Client(nbclient.NotebookClient):
        def process_message(self, message, *arguments):
            shown.append(message["content"].get("data", {}).get("text/plain", ""))
            return super().process_message(message, *arguments)

    Client(notebook).execute(cwd=tmp_path)
    assert any("compiling" in text for text in shown)
    assert "compiling" not in json.dumps(notebook.cells[0].outputs)


@pytest.mark.slow
def test_models_whose_inner_jit_holds_other_numbers_do_not_share_a_program():
    def family(pay):
        def model(J=None):
            theta = numpyro.sample("theta", dist.Uniform(0, 1))
            one_row([theta, 1 - theta], J)
            numpyro.deterministic("total", jax.jit(lambda x: (x * np.linspace(0, pay, 500)).sum())(theta))

        return tp.ParametricMDP(model).on_grid(theta=[0.5])

    for pay in (1, 2):
        posterior = tp.fit(family(pay), row_counts(1, 1), draws=1, chains=1)
        assert posterior.samples["total"].item() == pytest.approx(125 * pay)
