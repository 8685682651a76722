"""One NUTS chain, carried from each posterior to the next and kept tuned."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tsmdp_ppl._model.program import Point
from tsmdp_ppl._sampling import mixture as mixtures
from tsmdp_ppl._sampling.draws import light
from tsmdp_ppl._sampling.moves import MAX_TREE_DEPTH, Report, sweep
from tsmdp_ppl._sampling.target import Target
from tsmdp_ppl._util.flow import choose, when

_STUCK_ACCEPTANCE = 0.02
_LONGEST_STEP = 1.1  # in standard deviations; the leapfrog integrator is unstable from 2
_SHORT_WARMUP = 8
_LONG_WARMUP = 60
_MAX_REPAIRS = 2


class Health(NamedTuple):
    """Running totals. The first five leave out warm-up."""

    transitions: Array
    acceptance: Array
    leapfrogs: Array
    divergences: Array
    deepest_trees: Array
    retunings: Array
    repairs: Array
    stuck_draws: Array
    disagreements: Array


class Chain(NamedTuple):
    point: Point
    step_size: Array  # [], in the modes' standard deviations
    mixture: mixtures.Mixture
    expected: Array  # [M] the draws that each mode was due since the last refit
    visited: Array  # [M] the draws that it got
    last: Report
    health: Health


def start_chain(target: Target) -> Chain:
    """In NumPy."""
    mixture = mixtures.empty_mixture(target)
    zero, count, unvisited = np.array(0.0), np.array(0), mixture.centre_potentials
    fields: dict[str, Any] = {
        "point": Point(mixture.modes.centre[0], mixture.modes.discrete[0]),
        "step_size": np.array(0.9 * target.size**-0.25),
        "last": Report._make([zero, np.array(False), count, zero, zero, count]),
        "health": Health._make([count, zero, *[count] * (len(Health._fields) - 2)]),
    }
    return Chain(mixture=mixture, expected=unvisited, visited=unvisited, **fields)


def has_mass(chain: Chain) -> Array:
    """False if no parameter value was found that explains the counts."""
    return (chain.mixture.size > 0) & jnp.isfinite(chain.last.potential)


def advance(target: Target, chain: Chain, counts: Array, key: Array, sweeps: int | Array) -> Chain:
    """Move the chain to a draw from the posterior given `counts[S, A, K]`.

    It is retuned first if the posterior may have narrowed, or has moved. If it then cannot move, it is retuned
    with a long warm-up and tried again.
    """
    target, counts, key = target.given(counts), counts.astype(float), light(key)

    def attempt(carry: tuple[Chain, Array, Array]) -> tuple[Chain, Array, Array]:
        chain, repairs, _ = carry
        refit_key, sweep_key = jax.random.split(jax.random.fold_in(key, repairs))
        flooded = target.visits(counts).sum() > 4 * target.visits(chain.mixture.counts).sum() + 32
        shares = mixtures.shares(target, chain.mixture, counts)
        surprise = mixtures.surprise(target, chain.mixture, counts, shares)
        unsettled = (repairs > 0) | flooded | (chain.mixture.size == 0) | (surprise > mixtures.FAR)
        stale = unsettled | (surprise > mixtures.NEAR) | mixtures.is_stale(target, chain.mixture, counts)
        chain = chain._replace(mixture=mixtures.searching_anew(chain.mixture, surprise))
        chain = when(stale, lambda chain: _retune(target, chain, counts, refit_key), chain)
        shares = jnp.where(stale, mixtures.fitted_shares(chain.mixture), shares)
        warmup = jnp.where(unsettled, _LONG_WARMUP, jnp.where(stale, _SHORT_WARMUP, 0))
        chain, acceptance = _run(target, chain, counts, shares, sweep_key, warmup, sweeps)
        return chain, repairs + 1, ~(acceptance > _STUCK_ACCEPTANCE)

    def unfinished(carry: tuple[Chain, Array, Array]) -> Array:
        chain, attempts, stuck = carry
        return (attempts == 0) | (stuck & (attempts <= _MAX_REPAIRS) & (chain.mixture.size > 0))

    chain, attempts, stuck = lax.while_loop(unfinished, attempt, (chain, jnp.array(0), jnp.array(False)))
    return _counted(chain, repairs=attempts - 1, stuck_draws=stuck)


def draw_many(
    target: Target, chain: Chain, counts: Array, key: Array, warmup: Array, draws: int
) -> tuple[Chain, tuple[Point, Report]]:
    """Successive draws from one posterior, a sweep apart and with no repairs. A warm-up starts with a retuning."""
    counts, (refit_key, sweep_key) = counts.astype(float), jax.random.split(light(key))
    target = target.given(counts)
    chain = lax.cond(warmup > 0, lambda: _retune(target, chain, counts, refit_key), lambda: chain)
    shares = mixtures.shares(target, chain.mixture, counts)

    def draw(chain: Chain, index: Array) -> tuple[Chain, tuple[Point, Report]]:
        key = jax.random.fold_in(sweep_key, index)
        chain, _ = _run(target, chain, counts, shares, key, warmup * (index == 0), 1)
        return chain, (chain.point, chain.last)

    return lax.scan(draw, chain, jnp.arange(draws))


def _counted(chain: Chain, **increments: Any) -> Chain:
    totals = {name: getattr(chain.health, name) + increment for name, increment in increments.items()}
    return chain._replace(health=chain.health._replace(**totals))


def _retune(target: Target, chain: Chain, counts: Array, key: Array) -> Chain:
    mixture, missed = mixtures.refit(target, chain.mixture, chain.point, counts, key)
    heaviest = mixtures.mode_at(mixture, jnp.array(0))
    # A chain far out in the tail would need thousands of leapfrog steps to walk back.
    above = target.potential(*chain.point, counts) - (heaviest.energy + heaviest.log_volume)
    lost = (chain.mixture.size == 0) | ~(above < 50 + 5 * target.size)
    point = choose(lost, Point(heaviest.centre, heaviest.discrete), chain.point)
    cleared = jnp.zeros_like(chain.expected)
    chain = chain._replace(point=point, mixture=mixture, expected=cleared, visited=cleared)
    return _counted(chain, retunings=1, disagreements=missed)


def _run(
    target: Target, chain: Chain, counts: Array, shares: Array, key: Array, warmup: Array, sweeps: int | Array
) -> tuple[Chain, Array]:
    """Adapt the step size for `warmup` sweeps, then hold it. Also gives the mean acceptance after warm-up."""
    weights = mixtures.log_weights(chain.mixture, shares)
    mixture, before = chain.mixture, chain.health.acceptance

    def step(index: Array, chain: Chain) -> Chain:
        sweep_key = jax.random.fold_in(key, index)
        point, report = sweep(target, mixture, weights, counts, chain.point, chain.step_size, sweep_key)
        held = index >= warmup
        # The rate falls with the sweeps that are left, so a long warm-up starts boldly and all end gently.
        rate = jnp.where(held, 0.0, 0.1 + jnp.minimum((warmup - index) / _LONG_WARMUP, 1))
        step_size = chain.step_size * jnp.exp(rate * (report.acceptance - jnp.asarray(target.acceptance)[0]))
        chain = chain._replace(point=point, step_size=jnp.clip(step_size, 1e-6, _LONGEST_STEP), last=report)
        return _counted(
            chain,
            transitions=held,
            acceptance=held * report.acceptance,
            leapfrogs=held * report.leapfrogs,
            divergences=held & report.diverged,
            deepest_trees=held & (report.leapfrogs >= 2**MAX_TREE_DEPTH - 1),
        )

    chain = lax.fori_loop(0, jnp.where(mixture.size > 0, warmup + sweeps, 0), step, chain)
    return _audited(chain, shares), (chain.health.acceptance - before) / sweeps


def _audited(chain: Chain, shares: Array) -> Chain:
    """Count a disagreement when a mode that the searches found heavy gets a tenth of its due, or less."""
    expected = chain.expected + shares
    visited = chain.visited + (jnp.arange(len(shares)) == chain.last.mode)
    starved = jnp.any((expected > 50) & (expected > expected.sum() / 10) & (visited < expected / 10))
    chain = chain._replace(expected=expected * ~starved, visited=visited * ~starved)
    return _counted(chain, disagreements=starved)
