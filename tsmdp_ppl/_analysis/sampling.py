"""Draws from one fixed posterior."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from scipy.special import softmax

from tsmdp_ppl._model.data import History
from tsmdp_ppl._model.family import Family, row
from tsmdp_ppl._model.probe import probe
from tsmdp_ppl._model.statistics import row_statistics
from tsmdp_ppl._model.support import unexplained
from tsmdp_ppl._sampling import exact, health, nuts
from tsmdp_ppl._sampling.draws import light
from tsmdp_ppl._sampling.target import Target
from tsmdp_ppl._util.compiler import Compiled
from tsmdp_ppl._util.errors import Fault, TSMDPError, warn
from tsmdp_ppl._util.memo import memoized
from tsmdp_ppl._util.precision import as_key, seed_words, to_numpy

_BLOCK = 250
_WARMUP = 300
_WORST_RHAT = 1.05


class Draws(NamedTuple):
    """The posterior as N weighted parameter values: a finite family's members, or the draws themselves."""

    values: dict[str, np.ndarray]  # [N, ...]
    weights: np.ndarray  # [N]
    picks: np.ndarray  # [chain, draw], into N
    stats: dict[str, np.ndarray]  # [chain, draw], under ArviZ's names

    def taken(self, index: Any) -> dict[str, np.ndarray]:
        return row(self.values, index)


def log_prior_given_rows(family: Family, history: History) -> np.ndarray:
    """[M]: given any rewards or holding times, and not where the transitions led."""
    return family.finite.log_prior + np.asarray(exact.row_log_likelihoods(family, row_statistics(history)))


def enumerated(family: Family, history: History, chains: int, draws: int, seed: int) -> Draws:
    log_joint = log_prior_given_rows(family, history) + np.asarray(
        exact.log_likelihoods(exact.log_probs(family), history.counts)
    )
    if not np.isfinite(log_joint).any():
        raise TSMDPError(Fault.NO_POSTERIOR.message)
    weights = softmax(log_joint)
    index = np.random.default_rng(seed).choice(len(weights), size=(chains, draws), p=weights)
    return Draws(family.finite.values, weights, index, {"lp": log_joint[index]})


def sampled(family: Family, history: History, chains: int, draws: int, seed: int, acceptance: float) -> Draws:
    """Independent chains, each with its own search for modes."""
    runs = [_chain(family, acceptance, history, draws, seed_words(seed, stream)) for stream in range(chains)]
    values, stats = jax.tree.map(lambda *parts: np.stack(parts), *(run[:2] for run in runs))
    size = chains * draws
    flat = {site: column.reshape(size, *column.shape[2:]) for site, column in values.items()}
    # The prior's draws were checked, but the data may have led somewhere else.
    probe(family.layout, family.program, flat, size)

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
    family: Family, acceptance: float, data: Any, draws: int, words: np.ndarray
) -> tuple[Any, Any, dict[str, Any]]:
    chain, block = nuts.start_chain(Target(family)), _compiled_block(family, acceptance)
    block.prepare(chain, data, words, np.int64(0))
    blocks = []
    for number in range(-(-draws // _BLOCK)):
        chain, drawn = to_numpy(block(chain, data, words, np.int64(number)))
        if not nuts.has_mass(chain):
            raise TSMDPError(Fault.NO_POSTERIOR.message + unexplained(family, data[0]))
        blocks.append(drawn)
    values, stats = jax.tree.map(lambda *parts: np.concatenate(parts)[:draws], *blocks)
    return values, stats | {"step_size": np.full(draws, chain.step_size)}, health.summary(chain)


@memoized
def _compiled_block(family: Family, acceptance: float) -> Compiled:
    return Compiled(functools.partial(_block, Target(family, acceptance)))


def _block(target: Target, chain: nuts.Chain, data: Any, words: jax.Array, number: jax.Array) -> Any:
    key, warmup = jax.random.fold_in(light(as_key(words)), number), _WARMUP * (number == 0)
    chain, (points, reports) = nuts.draw_many(target, chain, target.data(data), key, warmup, _BLOCK)
    stats = {
        "lp": -reports.potential,
        "energy": reports.energy,
        "diverging": reports.diverged,
        "n_steps": reports.leapfrogs,
        "acceptance_rate": reports.acceptance,
    }
    return chain, (jax.lax.map(lambda point: target.member(point).values, points), stats)
