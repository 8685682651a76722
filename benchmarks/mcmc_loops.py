"""TSMDP on the queue, written in the two obvious ways. Each gives its rate and every epoch's draw and counts."""

import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from numpyro.infer import MCMC, NUTS
from numpyro.infer.hmc import hmc
from numpyro.infer.util import initialize_model

import tsmdp_ppl as tp

_WARMUP = 100
Sampler = Callable[[int, np.ndarray], float]


class Loop(NamedTuple):
    epochs_per_second: float
    last_draw: float
    last_counts: np.ndarray


def mcmc_run(mdp: tp.ParametricMDP) -> Sampler:
    """`MCMC.run` each epoch. It compiles again each time."""
    mcmc = MCMC(NUTS(mdp.model), num_warmup=_WARMUP, num_samples=1, progress_bar=False, jit_model_args=True)

    def draw(epoch: int, counts: np.ndarray) -> float:
        mcmc.run(jax.random.key(epoch), J=counts)
        return float(mcmc.get_samples()["theta"][0])

    return draw


def fresh_warmup(mdp: tp.ParametricMDP) -> Sampler:
    """A new chain and warm-up each epoch, compiled once."""
    with jax.enable_x64(True):
        found = initialize_model(
            jax.random.key(0), mdp.model, model_kwargs={"J": mdp.counts([], [], [])}, dynamic_args=True
        )
    start, transition = hmc(potential_fn_gen=found.potential_fn, algo="NUTS")

    @jax.jit
    def draw(epoch: int, counts: np.ndarray) -> jax.Array:
        data = {"model_kwargs": {"J": counts}}
        state = start(found.param_info.z, _WARMUP, rng_key=jax.random.key(epoch), **data)
        state = jax.lax.fori_loop(0, _WARMUP + 1, lambda _, state: transition(state, **data), state)
        return found.postprocess_fn(J=counts)(state.z)["theta"]

    return lambda epoch, counts: float(draw(epoch, counts))


def play(mdp: tp.ParametricMDP, truth: tp.MDP, sampler: Sampler, epochs: int) -> Loop:
    """The first two epochs are left out of the timing."""
    rng, counts, state, ends = np.random.default_rng(0), mdp.counts([], [], []), mdp.start_state, []
    for epoch in range(2 + epochs):
        with jax.enable_x64(True):
            theta, given = sampler(epoch, counts), counts
        policy, steps = tp.solve(mdp.at(theta=theta)).policy, []
        while len(steps) < 100 and (state != mdp.start_state or not steps):
            action = policy[state]
            steps.append(
                (state, action, rng.choice(truth.next_states[state, action], p=truth.probs[state, action]))
            )
            state = steps[-1][2]
        counts = counts + mdp.counts(*zip(*steps, strict=True))
        ends.append(time.perf_counter())
    return Loop(epochs / (ends[-1] - ends[1]), theta, given)
