import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from examples import drive, machine, one_row, row_counts, two_coins
from statistics_checks import assert_mean

import tsmdp_ppl as tp
from tsmdp_ppl import models
from tsmdp_ppl._jax.keys import ENVIRONMENT_STREAM, numbered_key, seed_words
from tsmdp_ppl._jax.precision import float64

GRID = np.linspace(0.05, 0.95, 91)


def python(code, *arguments):
    """Run `code` in a new process, with the tests' examples in reach."""
    prelude = "import sys, json, numpy as np, tsmdp_ppl as tp; from tsmdp_ppl import models; from examples import *\n"
    command = [sys.executable, "-c", prelude + code, *map(str, arguments)]
    return subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)


def snapshot(agent):
    return [np.array(leaf).tolist() for leaf in jax.tree.leaves(agent._current)], agent.policy.tolist()


def test_an_agent_given_a_seeds_random_numbers_repeats_its_simulation(grid_queue):
    learner, truth = tp.TSMDP(grid_queue), grid_queue.at(theta=0.4)
    noise = float64(
        lambda: np.array(
            jax.random.uniform(numbered_key(seed_words(5, ENVIRONMENT_STREAM), jnp.array(0)), (1024,))
        )
    )()
    agent = tp.Agent(learner, seed=5)
    drive(agent, truth, noise)
    runs = tp.simulate(learner, truth, horizon=1024, seeds=[5]).squeeze("seed")
    np.testing.assert_array_equal(agent.counts, runs.counts)
    assert agent.health["epochs_cut"] == runs.epochs_cut > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", ["models.queue()", "models.queue().on_grid(theta=np.linspace(0.05, 0.95, 91))"]
)
def test_an_agent_saved_mid_epoch_goes_on_alike_in_a_new_process(model, tmp_path):
    mdp, noise = eval(model), np.random.default_rng(0).random(1500)
    agent = tp.Agent(tp.TSMDP(mdp), seed=3)
    _, state = drive(agent, mdp.at(theta=0.4), noise[:110])
    assert int(agent._current.clock.length) > 0
    agent.save(tmp_path / "agent")
    actions, _ = drive(agent, mdp.at(theta=0.4), noise[110:], state)
    code = f"""
mdp = {model}
agent = tp.Agent.load(sys.argv[1], tp.TSMDP(mdp))
actions, _ = drive(agent, mdp.at(theta=0.4), np.random.default_rng(0).random(1500)[110:], {state})
print(json.dumps([actions, agent.epoch, float(agent.draw["theta"])]))
"""
    done = python(code, tmp_path / "agent")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [actions, agent.epoch, agent.draw["theta"]]


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_process_killed_while_saving_leaves_the_previous_file(tmp_path):
    code = """
import os, signal, zipfile
agent = tp.Agent(tp.TSMDP(tp.ParametricMDP(two_coins)), counts=row_counts(3, 1))
agent.save(sys.argv[1])
agent.add_counts(row_counts(5, 5))
zipfile.ZipFile.close = lambda archive: (archive.fp.flush(), os.kill(os.getpid(), signal.SIGKILL))
agent.save(sys.argv[1])
"""
    assert python(code, tmp_path / "agent").returncode == -signal.SIGKILL
    assert len(list(tmp_path.iterdir())) == 2, "the second save had begun"
    assert tp.Agent.load(tmp_path / "agent", tp.TSMDP(tp.ParametricMDP(two_coins))).counts.sum() == 4


def test_a_log_and_later_batches_count_as_observations(grid_queue):
    log = ([0, 0, 0, 1, 1], [0, 0, 1, 1, 0], [1, 1, 1, 2, 2])
    weights = GRID**10 / np.sum(GRID**10)
    draws = []
    for seed in range(300):
        agent = tp.Agent(tp.TSMDP(grid_queue), seed=seed, counts=grid_queue.counts(*log))
        agent.add_counts(grid_queue.counts(*log))
        draws.append(agent.draw["theta"])
    assert_mean(draws, weights @ GRID)
    assert agent.epoch == 2
    np.testing.assert_array_equal(agent.counts, 2 * grid_queue.counts(*log))
    np.testing.assert_array_equal(agent.policy, tp.solve(grid_queue.at(**agent.draw)).policy)


def test_an_action_that_was_not_advised_is_learned_from(grid_queue):
    agent = tp.Agent(tp.TSMDP(grid_queue, epochs="return"))
    assert agent.act(0) == 0
    agent.observe(0, "fast", 1.0)
    assert (agent.counts[0, 1, 2], agent.counts.sum(), agent.epoch) == (1, 1, 1)
    agent.observe(np.int32(1), 0, 0)
    assert agent.epoch == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda agent: agent.observe(0, 0, 7), "-> state 7 is impossible"),
        (lambda agent: agent.observe(-1, 0, 0), "state is -1"),
        (lambda agent: agent.observe(0, 2, 0), "action is 2"),
        (lambda agent: agent.observe(0, 0, 0.5), "next_state is 0.5"),
        (lambda agent: agent.observe(0, None, 0), "action"),
        (lambda agent: agent.act([0, 1]), "one index or name"),
        (lambda agent: agent.add_counts(np.ones((51, 2, 3))[:3]), "shape of the kernel"),
        (lambda agent: agent.add_counts(-np.ones((51, 2, 3))), "not a whole number"),
    ],
)
def test_a_rejected_call_changes_nothing(grid_queue, call, message):
    agent = tp.Agent(tp.TSMDP(grid_queue, epochs="return"))
    agent.observe(0, 0, 1)
    before = snapshot(agent)
    with pytest.raises(tp.TSMDPError, match=message):
        call(agent)
    assert snapshot(agent) == before


@pytest.mark.slow
def test_an_observation_that_contradicts_the_earlier_ones_is_rejected_at_once():
    def model(J=None):
        side = numpyro.sample("side", dist.Bernoulli(0.5))
        one_row([0.5, side / 2, (1 - side) / 2], J)

    agent = tp.Agent(tp.TSMDP(tp.ParametricMDP(model)))
    agent.observe(0, 0, 1)
    before = snapshot(agent)
    with pytest.raises(tp.TSMDPError, match="state 1, action 0 -> state 2 was refused.*no parameter value"):
        agent.observe(1, 0, 2)
    assert snapshot(agent) == before
    agent.observe(1, 0, 0)
    assert agent.draw["side"] == 1


def test_steps_and_new_agents_compile_nothing(grid_queue, compilations, tmp_path):
    truth = grid_queue.at(theta=0.4)
    tp.Agent(tp.TSMDP(grid_queue)).save(tmp_path / "agent")
    with compilations() as compiled:
        agent = tp.Agent.load(tmp_path / "agent", tp.TSMDP(grid_queue))
        drive(agent, truth, np.random.default_rng(0).random(500))
        agent.add_counts(agent.counts)
    assert not compiled


@pytest.mark.slow
def test_damage_anywhere_in_a_file_is_refused_or_harmless(tmp_path):
    learner, path = tp.TSMDP(tp.ParametricMDP(two_coins)), tmp_path / "agent"
    agent = tp.Agent(learner)
    agent.save(path)
    whole = path.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :] for at in range(0, len(whole), 7)]
    refused = 0
    for damaged in [b"", b"state,action\n", whole[:-30], whole[: len(whole) // 2], *flipped]:
        path.write_bytes(damaged)
        try:
            assert snapshot(tp.Agent.load(path, learner)) == snapshot(agent)
        except tp.TSMDPError as error:
            assert "is damaged" in str(error)
            refused += 1
    assert refused > len(flipped) / 2
    with pytest.raises(tp.TSMDPError, match="cannot be opened"):
        tp.Agent.load(tmp_path / "none", learner)


@pytest.mark.slow
def test_another_model_or_learner_is_refused_with_the_difference(grid_queue, tmp_path):
    tp.Agent(tp.TSMDP(grid_queue)).save(tmp_path / "agent")
    for learner, message in [
        (tp.TSMDP(models.queue(holding=0.050001).on_grid(theta=GRID)), "another model.*rewards"),
        (tp.TSMDP(models.queue(service=(0.3, 0.81)).on_grid(theta=GRID)), "transition probabilities"),
        (tp.TSMDP(models.queue(40)), "number of states"),
        (tp.TSMDP(grid_queue.on_grid(theta=GRID[::-1])), "its grid"),
        (tp.TSMDP(models.queue()), "its grid"),
        (tp.TSMDP(grid_queue, epochs="return"), "another learner: its epochs is 'balanced', not 'return'"),
    ]:
        with pytest.raises(tp.TSMDPError, match=message):
            tp.Agent.load(tmp_path / "agent", learner)


@pytest.mark.slow
def test_a_changed_prior_is_refused_and_a_renamed_model_is_not(tmp_path):
    def family(model):
        return tp.TSMDP(tp.ParametricMDP(model, name=repr(model)).on_grid(wear=[0.1, 0.2]))

    def tilted(J=None):
        with numpyro.handlers.trace() as trace:
            machine(J)
        numpyro.factor("tilt", trace["wear"]["value"])

    tp.Agent(family(machine)).save(tmp_path / "agent")
    assert tp.Agent.load(tmp_path / "agent", family(lambda J=None: machine(J))).epoch == 1
    with pytest.raises(tp.TSMDPError, match="its prior"):
        tp.Agent.load(tmp_path / "agent", family(tilted))


def test_an_epoch_longer_than_the_buffer_loses_no_step(grid_queue):
    agent = tp.Agent(tp.TSMDP(grid_queue, epochs="return"))
    for _ in range(700):
        agent.observe(5, 0, 6)
    assert (agent.epoch, agent.counts[5, 0, 2]) == (1, 700)
    agent.observe(1, 0, 0)
    assert (agent.epoch, agent.counts.sum()) == (2, 701)
    assert agent.draw["theta"] == 0.95


@pytest.mark.slow
def test_data_that_lead_outside_the_valid_kernels_are_refused():
    def model(J=None):
        theta = numpyro.sample("theta", dist.Normal(0.5, 0.05))
        one_row([theta, 1 - theta], J)

    with pytest.raises(tp.TSMDPError, match=r"epoch 1: the model is not a valid MDP .*drawn: theta=[1-9]"):
        tp.Agent(tp.TSMDP(tp.ParametricMDP(model)), counts=row_counts(1000, 0))
