"""Warnings where the average reward from one start state does not answer the question."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from examples import listed_family

import tsmdp_ppl as tp


def cohort(J=None):
    """Treatment halves the chance of dying. A year of life pays 1."""
    dies = numpyro.sample("risk", dist.Uniform(0, 1)) * jnp.array([1, 0.5])
    numpyro.deterministic("reward", jnp.array([[1.0, 1.0], [0.0, 0.0]]))
    probs = jnp.stack([jnp.stack([1 - dies, dies], axis=-1), jnp.array([[0.0, 1.0]] * 2)])
    numpyro.sample("J", tp.Transitions(probs), obs=J)


def test_a_cohort_that_always_dies_brings_a_warning_at_every_door():
    mdp = tp.ParametricMDP(cohort, state_names=["alive", "dead"]).on_grid(risk=[0.1, 0.2])
    posterior, truth = tp.fit(mdp, mdp.counts([0], [0], [0])), mdp.at(risk=0.1)
    for call in (
        lambda: tp.solve(truth),
        lambda: posterior.expected_loss([0, 0]),
        posterior.optimal_gains,
    ):
        with pytest.warns(tp.TSMDPWarning, match=r"absorbing state, state 1 \('dead'\).*cannot rank"):
            call()


def test_a_shortest_path_warns_of_its_losses_though_solve_finds_it():
    """Waiting for ever costs more than arriving, and the long way round costs no more than the short one."""
    mdp = listed_family([np.eye(3)[[[0, 1, 2], [2, 2, 2], [2, 2, 2]]]], [[-1] * 3, [-1] * 3, [0] * 3])
    assert tp.solve(mdp.at(which=0)).policy[0] == 2
    with pytest.warns(tp.TSMDPWarning, match="cannot rank"):
        tp.fit(mdp, mdp.counts([], [], [])).losses([1, 0, 0])


def test_counts_out_of_the_start_states_reach_bring_a_warning():
    block = np.array([[[0.5, 0.5], [1, 0]], [[0, 1], [1, 0]]])
    probs = np.zeros((4, 2, 4))
    probs[:2, :, :2] = probs[2:, :, 2:] = block
    mdp = listed_family([probs], [[1, 0], [0, 0], [5, 0], [-9, 0]])
    assert tp.fit(mdp, mdp.counts([0], [0], [1])).expected_loss([0, 1, 0, 1]) == 0
    with pytest.warns(tp.TSMDPWarning, match="2 of the 3 transitions begin out of the start state's reach"):
        tp.fit(mdp, mdp.counts([0, 2, 2], [0, 0, 0], [1, 2, 3])).expected_loss([0, 1, 0, 0])
