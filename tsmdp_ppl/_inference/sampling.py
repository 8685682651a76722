"""Draws from one fixed posterior."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from scipy.special import softmax

from tsmdp_ppl._base.compiler import jit
from tsmdp_ppl._base.errors import Fault, TSMDPError, warn
from tsmdp_ppl._base.precision import seed_key, to_numpy
from tsmdp_ppl._model.family import ParametricMDP
from tsmdp_ppl._model.probe import probe
from tsmdp_ppl._posteriors import exact, health, nuts
from tsmdp_ppl._posteriors.target import Target

_BLOCK = 250
_WARMUP = 300
_WORST_RHAT = 1.05


class Draws(NamedTuple):
    """The posterior as N weighted parameter values: a finite family's members, or the draws themselves."""

    values: dict[str, np.ndarray]  # [N, ...]
    weights: np.ndarray  # [N]
    picks: np.ndarray  # [chain, draw], into N
    stats: dict[str, np.ndarray]  # [chain, draw], under ArviZ's names

    def taken(self, index: np.ndarray) -> dict[str, np.ndarray]:
        return {site: column[index] for site, column in self.values.items()}


def log_prior_given_rewards(mdp: ParametricMDP, rewards: Any) -> np.ndarray:
    return mdp._finite.log_prior + np.asarray(exact.reward_log_likelihoods(mdp, rewards))


def enumerated(
    mdp: ParametricMDP, counts: np.ndarray, rewards: Any, chains: int, draws: int, seed: int
) -> Draws:
    log_joint = log_prior_given_rewards(mdp, rewards) + np.asarray(
        exact.log_likelihoods(exact.log_chances(mdp), counts)
    )
    if not np.isfinite(log_joint).any():
        raise TSMDPError(Fault.NO_POSTERIOR.message)
    weights = softmax(log_joint)
    index = np.random.default_rng(seed).choice(len(weights), size=(chains, draws), p=weights)
    return Draws(mdp._finite.values, weights, index, {"lp": log_joint[index]})


def sampled(
    mdp: ParametricMDP,
    counts: np.ndarray,
    rewards: Any,
    chains: int,
    draws: int,
    seed: int,
    acceptance: float,
) -> Draws:
    """Independent chains, each with its own search for modes."""
    runs = [
        _chain(mdp, acceptance, (counts, rewards), draws, seed_key(seed, stream)) for stream in range(chains)
    ]
    values, stats = jax.tree.map(lambda *parts: np.stack(parts), *(run[:2] for run in runs))
    size = chains * draws
    flat = {site: column.reshape(size, *column.shape[2:]) for site, column in values.items()}
    # The prior's draws were checked, but the data may have led somewhere else.
    probe(mdp._layout, mdp._program.at_values, flat, size)

    reports = [run[2] for run in runs]
    for concern in health.concerns(
        {name: sum(report[name] for report in reports) for name in reports[0]}, size
    ):
        warn(concern)
    for site, column in values.items():
        if (worst := np.nanmax(convergence(column)[0], initial=0)) > _WORST_RHAT:
            warn(
                f"the chains disagree about {site!r} (R-hat {worst:.2f}), so the draws may not follow the "
                "posterior; take more draws, or reparameterize the model"
            )
    return Draws(flat, np.full(size, 1 / size), np.arange(size).reshape(chains, draws), stats)


def convergence(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split R-hat and the effective sample size of `samples[chain, draw, ...]`; NaN if there is no telling."""
    if samples.shape[1] < 4:
        return np.full(samples.shape[2:], np.nan), np.full(samples.shape[2:], np.nan)
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(split_gelman_rubin(samples * 1.0)), np.asarray(effective_sample_size(samples * 1.0))


def _chain(
    mdp: ParametricMDP, acceptance: float, data: Any, draws: int, key: jax.Array
) -> tuple[Any, Any, dict[str, Any]]:
    if ("fit", acceptance) not in mdp._cache:
        target = Target(mdp, acceptance)
        mdp._cache["fit", acceptance] = (
            to_numpy(nuts.start_chain(target)),
            jit(functools.partial(_block, target)),
        )
    chain, block = mdp._cache["fit", acceptance]
    blocks = []
    for number in range(-(-draws // _BLOCK)):
        chain, drawn = to_numpy(block(chain, data, key, number))
        if not nuts.has_mass(chain):
            raise TSMDPError(Fault.NO_POSTERIOR.message)
        blocks.append(drawn)
    values, stats = jax.tree.map(lambda *parts: np.concatenate(parts)[:draws], *blocks)
    return values, stats | {"step_size": np.full(draws, chain.step_size)}, health.summary(chain)


def _block(target: Target, chain: nuts.Chain, data: Any, key: jax.Array, number: jax.Array) -> Any:
    key, warmup = jax.random.fold_in(key, number), _WARMUP * (number == 0)
    chain, (points, reports) = nuts.draw_many(target, chain, target.data(*data), key, warmup, _BLOCK)
    stats = {
        "lp": -reports.potential,
        "energy": reports.energy,
        "diverging": reports.diverged,
        "n_steps": reports.leapfrogs,
        "acceptance_rate": reports.acceptance,
    }
    return chain, (jax.lax.map(lambda point: target.member(point).values, points), stats)
