import _thread
import dataclasses
import itertools
import json
import signal
import threading

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracles
import pytest
import xarray as xr
from examples import machine, one_row
from statistics_checks import assert_mean, assert_uniform
from tqdm import tqdm

import tsmdp_ppl as tp
from tsmdp_ppl._run import seeds, simulation

CURVES = ["regret", "suboptimal_steps", "gap_regret", "epochs"]


@pytest.fixture(params=["exact", "nuts"])
def task(request, grid_queue, two_state):
    if request.param == "exact":
        return tp.TSMDP(grid_queue), grid_queue.at(theta=0.4)
    return tp.TSMDP(two_state, epochs="return"), two_state.at(up=[0.7, 0.4], down=[0.2, 0.5])


@pytest.mark.slow
def test_a_seed_does_not_depend_on_other_seeds_threads_or_chunks(task, monkeypatch):
    together = tp.simulate(*task, horizon=2500, seeds=[3, 2**40, 0], workers=2)
    for name, value in {"_FIRST_STEPS": 1, "_CALL_SECONDS": 0, "_STEPS_APART": 3}.items():
        monkeypatch.setattr(seeds, name, value)
    alone = tp.simulate(*task, horizon=2500, seeds=[2**40], workers=1)
    xr.testing.assert_identical(alone, together.sel(seed=[2**40]))
    assert not np.array_equal(together.counts.sel(seed=0), together.counts.sel(seed=2**40))


@pytest.mark.slow
@pytest.mark.parametrize("half", [50, 1500])
def test_a_short_run_is_the_start_of_a_longer_one(task, half):
    short, long = (tp.simulate(*task, horizon=horizon, seeds=3)[CURVES] for horizon in (half, 2 * half))
    short, long = xr.align(short, long)
    assert short.time[-1] == half
    xr.testing.assert_equal(short, long)


@pytest.mark.slow
def test_the_loop_compiles_once_whatever_the_horizon_truth_or_seed(task, compilations):
    learner, truth = task
    tp.simulate(learner, None, horizon=10, seeds=1)
    with compilations() as compiled:
        tp.simulate(dataclasses.replace(learner), truth, horizon=777, seeds=[5, 9])
        tp.simulate(learner, None, horizon=60, seeds=3)
    assert not compiled


@pytest.mark.slow
def test_the_curves_are_their_definitions_applied_to_the_counts(grid_queue):
    probs, rewards = oracles.queue_tables(0.4)
    rows, best = np.arange(51), (np.arange(51) >= 5).astype(int)
    system = np.c_[np.ones(51), (np.eye(51) - probs[rows, best])[:, 1:]]
    gain, *bias = np.linalg.solve(system, rewards[rows, best])
    gaps = gain + np.r_[0, bias][:, None] - rewards - probs @ np.r_[0, bias]

    runs = tp.simulate(tp.TSMDP(grid_queue), tp.MDP(probs, rewards), horizon=3000, seeds=5)
    visits, final = runs.counts.sum("slot").values, runs.sel(time=3000)
    assert (visits.sum(axis=(1, 2)) == 3000).all()
    np.testing.assert_allclose(final.regret, 3000 * gain - (visits * rewards).sum(axis=(1, 2)), atol=1e-6)
    np.testing.assert_allclose(final.gap_regret, (visits * gaps).sum(axis=(1, 2)), atol=1e-6)
    np.testing.assert_array_equal(final.suboptimal_steps, visits[:, rows, 1 - best].sum(axis=1))
    np.testing.assert_allclose(runs.truth_probs, probs)
    assert (runs.suboptimal_steps <= runs.suboptimal_policy_steps).all()


def known(probs, rewards, **options):
    def model(J=None):
        numpyro.deterministic("reward", jnp.asarray(rewards))
        numpyro.sample("J", tp.Transitions(jnp.asarray(probs)), obs=J)

    return tp.ParametricMDP(model, **options)


@pytest.mark.slow
def test_the_guard_cuts_at_20_and_then_at_twice_the_longest_epoch():
    mdp = known([[[0, 1]], [[0, 1]]], [[0], [1]])
    runs = tp.simulate(tp.TSMDP(mdp, epochs="guarded"), mdp.at(), horizon=200, seeds=1).squeeze("seed")
    np.testing.assert_array_equal(runs.epochs, 1 + np.searchsorted([20, 60, 140], runs.time))
    assert (runs.epochs_cut, runs.longest_epoch) == (3, 80)


@pytest.mark.slow
def test_a_trap_costs_its_lost_gain_at_every_step_and_a_tie_costs_nothing():
    probs = np.eye(3)[[[1, 2], [1, 1], [2, 2]]]
    mdp = known(probs, [[0, 0], [0, 5], [2, 2]])
    runs = tp.simulate(tp.TSMDP(mdp), tp.MDP(probs, [[0, 0], [1, 1], [2, 2]]), horizon=100, seeds=1)
    assert runs.regret[0, -1] == 2 * 100 - 99
    assert runs.gap_regret[0, -1] == pytest.approx(99, abs=2)
    assert runs.suboptimal_steps[0, -1] == 1
    assert runs.suboptimal_policy_steps[0, -1] == 100


@pytest.mark.slow
def test_masks_a_policy_class_and_a_start_state_are_respected():
    options = {"allowed": [[1, 0], [1, 1]], "policies": [[0, 0]], "start_state": "worn"}
    mdp = tp.ParametricMDP(machine, state_names=["new", "worn"], action_names=["run", "repair"], **options)
    runs = tp.simulate(tp.TSMDP(mdp.on_grid(wear=[0.1, 0.5])), mdp.at(wear=0.1), horizon=50, seeds=1)
    assert runs.counts.sel(state="worn", action="run", next_state="worn") == 50
    assert runs.optimal_gain.item() == pytest.approx(0.2)
    assert abs(runs[CURVES[:3]]).to_dataarray().max() < 1e-12


def test_without_a_truth_each_seed_draws_one_from_the_prior(two_state):
    runs = tp.simulate(tp.TSMDP(two_state, epochs="return"), None, horizon=1, seeds=200)
    assert_uniform((runs.true_up - 0.05) / 0.9)
    up, down = runs.true_up.max("up_dim_0"), runs.true_down.min("down_dim_0")
    np.testing.assert_allclose(runs.optimal_gain, up / (up + down), rtol=1e-12)


@pytest.mark.slow
def test_rewards_may_depend_on_the_parameters():
    """Both actions show the coin, and action 1 pays its bias: the first draw picks it 2 times in 3."""

    def model(J=None):
        bias = numpyro.sample("bias", dist.Uniform(0, 1))
        numpyro.deterministic("reward", jnp.tile(jnp.array([0.5, bias]), (2, 1)))
        numpyro.sample("J", tp.Transitions(jnp.tile(jnp.array([bias, 1 - bias]), (2, 2, 1))), obs=J)

    mdp = tp.ParametricMDP(model).on_grid(bias=[0.2, 0.7, 0.9])
    runs = tp.simulate(tp.TSMDP(mdp), mdp.at(bias=0.2), horizon=200, seeds=300)
    assert_mean(runs.suboptimal_steps.sel(time=1), 2 / 3)
    assert (runs.suboptimal_steps.sel(time=200) == runs.suboptimal_steps.sel(time=100)).all()
    np.testing.assert_array_equal(runs.suboptimal_policy_steps, runs.suboptimal_steps)
    np.testing.assert_allclose(runs.regret, 0.3 * runs.suboptimal_steps, atol=1e-9)


def test_the_attributes_repeat_the_run(grid_queue, queue):
    runs = tp.simulate(tp.TSMDP(grid_queue), grid_queue.at(theta=0.3), horizon=500, seeds=[4, 1])
    mdp = queue.on_grid(**json.loads(runs.attrs["model_options"])["grid"])
    learner = getattr(tp, runs.attrs["learner"])(mdp, **json.loads(runs.attrs["learner_options"]))
    truth = mdp.at(**json.loads(runs.attrs["truth"]))
    xr.testing.assert_identical(
        runs, tp.simulate(learner, truth, horizon=runs.horizon, seeds=runs.seed.values)
    )


@pytest.mark.parametrize("horizon", [1, 7, 100, 123_456, 10**9, 2**53])
def test_checkpoints_hold_the_powers_of_ten_and_the_horizon(horizon):
    times = simulation.checkpoints(horizon)
    assert {horizon, *(10**power for power in range(len(str(horizon))))} <= set(times.tolist())
    assert times[-1] == horizon
    assert len(times) <= 512


@pytest.mark.slow
def test_ctrl_c_stops_a_run_that_would_never_end(task, request, monkeypatch):
    # A process started in the background ignores SIGINT.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    calls, threads = itertools.count(1), threading.active_count()
    # The key is pressed as the run reports its progress for the third time.
    monkeypatch.setattr(tqdm, "update", lambda *_: next(calls) == 3 and _thread.interrupt_main())
    with pytest.raises(KeyboardInterrupt):
        tp.simulate(*task, horizon=10**14, seeds=1000)
    assert not [thread for thread in threading.enumerate()[threads:] if "serve" in thread.name]


def test_progress_is_shown_when_asked_for(grid_queue, capsys):
    tp.simulate(tp.TSMDP(grid_queue), grid_queue.at(theta=0.4), horizon=1000, seeds=2, progress=True)
    assert "/2.00k" in capsys.readouterr().err


@pytest.mark.slow
def test_data_that_no_single_parameter_explains_stop_the_run():
    def model(J=None):
        side = numpyro.sample("side", dist.Bernoulli(0.5))
        one_row([side * 1.0, 1.0 - side], J)

    truth = tp.MDP(np.full((2, 1, 2), 0.5), np.zeros((2, 1)))
    with pytest.raises(tp.TSMDPError, match=r"seed 7, epoch \d+: no parameter value .*widen the prior"):
        tp.simulate(tp.TSMDP(tp.ParametricMDP(model)), truth, horizon=100, seeds=[7])


def jumping_queue():
    probs, rewards = oracles.queue_tables(0.4)
    probs[3, 1] = 0.99 * probs[3, 1] + 0.01 * np.eye(51)[9]
    return tp.MDP(probs, rewards)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"horizon": 0}, "horizon must be at least 1"),
        ({"horizon": 2.5}, "horizon must be a whole number"),
        ({"seeds": 0}, "at least 1"),
        ({"seeds": [1, 1]}, "seed 1 is listed 2 times"),
        ({"seeds": [-1]}, "a seed must be at least 0"),
        ({"seeds": 10**12}, "the limit is"),
        ({"truth": {"theta": 0.4}}, "such as mdp.at"),
        ({"truth": tp.MDP(*oracles.queue_tables(0.4, 5))}, "the truth has 6 states"),
        ({"truth": tp.MDP(*oracles.queue_tables(0.4), start_state=1)}, "starts in state 1"),
        ({"truth": tp.MDP(*oracles.queue_tables(0.4), allowed=[[1, 0]] * 51)}, "which the truth masks"),
        ({"truth": jumping_queue()}, r"state 3, action 1 \('fast'\) -> state 9 with probability 0.01"),
    ],
)
def test_a_bad_run_is_refused_before_it_starts(queue, changes, message):
    with pytest.raises(tp.TSMDPError, match=message):
        tp.simulate(tp.TSMDP(queue), **{"truth": queue.at(theta=0.4), "horizon": 10, "seeds": 1} | changes)


def test_bad_learner_options_are_refused(queue, grid_queue):
    for mdp, options, message in [
        (queue, {"epochs": "gaurded"}, "did you mean 'guarded'"),
        (queue, {"sampler": "laplace"}, "unknown sampler"),
        (queue, {"sampler": "exact"}, "'theta' has infinitely many"),
        (grid_queue, {"sampler": "nuts"}, "on a grid"),
        (machine, {}, "wrap the model in tp.ParametricMDP"),
    ]:
        with pytest.raises(tp.TSMDPError, match=message):
            tp.TSMDP(mdp, **options)


@pytest.mark.slow
def test_a_policy_that_cannot_be_verified_stops_a_run_and_loses_nothing_of_an_agents(tmp_path):
    """If the chain drifts up, the way back down takes more steps than float64 can count."""
    away = np.arange(150)[:, None] > 0

    def model(J=None):
        up = numpyro.sample("up", dist.Uniform(0, 0.99)) * away
        probs = jnp.stack([1e-3 * away, 1 - up - 1e-3 * away, up], axis=-1)
        numpyro.deterministic("reward", -1.0 * away)
        numpyro.sample(
            "J", tp.Transitions(probs, np.clip(np.arange(150)[:, None, None] + [-1, 0, 1], 0, 149)), obs=J
        )

    mdp = tp.ParametricMDP(model).on_grid(up=[0, 0.9])
    learner, refusal = tp.TSMDP(mdp), r"epoch \d+: .*could not be verified.*drawn: up=0.9"
    with pytest.raises(tp.TSMDPError, match=refusal):
        tp.simulate(learner, mdp.at(up=0), horizon=400, seeds=1)
    agent = tp.Agent(learner, counts=mdp.counts([5] * 20, [0] * 20, [5] * 20))
    with pytest.raises(tp.TSMDPError, match=refusal):
        agent.add_counts(mdp.counts([5], [0], [6]))
    with pytest.raises(tp.TSMDPError, match=refusal + ".*Agent.migrate"):
        agent.observe(5, 0, 6)
    assert (agent.counts.sum(), agent.draw["up"], agent.health["unverified_plans"]) == (20, 0, 0)
    agent.save(tmp_path / "agent")
    mended = tp.Agent.migrate(tmp_path / "agent", tp.TSMDP(mdp.on_grid(up=[0, 1e-4])))
    mended.observe(5, 0, 6)
    assert (mended.counts.sum(), mended.draw["up"]) == (21, 1e-4)
