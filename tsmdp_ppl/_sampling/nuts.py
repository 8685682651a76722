"""One NUTS chain, carried from each posterior to the next and kept tuned."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tsmdp_ppl._evidence import terms
from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._jax.flow import choose, when
from tsmdp_ppl._jax.keys import splitmix_key
from tsmdp_ppl._jax.trees import picked, pytree
from tsmdp_ppl._model.program import Point
from tsmdp_ppl._sampling import mixture as mixtures
from tsmdp_ppl._sampling.base import Health, Info, Report, SamplerState
from tsmdp_ppl._sampling.moves import MAX_TREE_DEPTH, sweep
from tsmdp_ppl._sampling.target import PointSampler, Target

ACCEPTANCE = 0.87
_STUCK_ACCEPTANCE = 0.02
_LONGEST_STEP = 1.1  # in standard deviations; the leapfrog integrator is unstable from 2
_SHORT_WARMUP, _LONG_WARMUP = 8, 60


class Chain(NamedTuple):
    point: Point
    step_size: Array  # [], in the modes' standard deviations
    mixture: mixtures.Mixture
    expected: Array  # [M] the draws that each mode was due since the last refit
    visited: Array  # [M] the draws that it got


@pytree
class Nuts(PointSampler):
    """The chain is retuned first if the posterior may have narrowed, or has moved. If it then cannot move, it is
    *repaired*: retuned with a long warm-up, and tried again.
    """

    sweeps: Any  # in each draw
    acceptance: Any  # what the step size is adapted towards
    long_warmup: Any = _LONG_WARMUP  # in sweeps
    repairs: Any = 2  # at most, in each draw

    def start(self) -> SamplerState:
        mixture = mixtures.empty_mixture(target := Target(self.family))
        point, unvisited = (
            Point(mixture.modes.centre[0], mixture.modes.discrete[0]),
            mixture.centre_potentials,
        )
        chain = Chain._make([point, np.array(0.9 * target.size**-0.25), mixture, unvisited, unvisited])
        return SamplerState(chain, point, _no_info())

    def draw(self, kept: Chain, evidence: History, key: Array) -> tuple[Chain, Point, Info]:
        evidence, key = terms.as_weights(evidence), splitmix_key(key)
        target = Target(self.family).given(evidence)

        def attempt(carry: tuple[Chain, Info, Array, Array]) -> tuple[Chain, Info, Array, Array]:
            chain, info, repairs, _ = carry
            refit_key, sweep_key = jax.random.split(jax.random.fold_in(key, repairs))
            flooded = terms.visits(evidence).sum() > 4 * terms.visits(chain.mixture.evidence).sum() + 32
            shares, surprise = mixtures.review(target, chain.mixture, evidence)
            unsettled = (repairs > 0) | flooded | (chain.mixture.size == 0) | (surprise > mixtures.FAR)
            stale = unsettled | (surprise > mixtures.NEAR) | mixtures.is_stale(chain.mixture, evidence)
            chain = chain._replace(mixture=mixtures.searching_anew(chain.mixture, surprise))
            chain, missed = when(
                stale, lambda both: _retuned(target, both[0], evidence, refit_key), (chain, stale)
            )
            shares = jnp.where(stale, mixtures.fitted_shares(chain.mixture), shares)
            warmup = jnp.where(unsettled, self.long_warmup, jnp.where(stale, _SHORT_WARMUP, 0))
            chain, after = self._run(target, chain, info, evidence, shares, sweep_key, warmup)
            stuck = ~(after.health.acceptance - info.health.acceptance > _STUCK_ACCEPTANCE * self.sweeps)
            chain, starved = _audited(chain, shares, after.report.mode)
            return (
                chain,
                _counted(after, retunings=stale, disagreements=1 * missed + starved),
                repairs + 1,
                stuck,
            )

        def unfinished(carry: tuple[Chain, Info, Array, Array]) -> Array:
            chain, _, attempts, stuck = carry
            return (attempts == 0) | (stuck & (attempts <= self.repairs) & (chain.mixture.size > 0))

        first = kept, _no_info(), jnp.array(0), jnp.array(False)
        chain, info, attempts, stuck = lax.while_loop(unfinished, attempt, first)
        info = _counted(info, repairs=attempts - 1, stuck_draws=stuck & (self.repairs > 0))
        has_mass = (chain.mixture.size > 0) & jnp.isfinite(info.report.potential)
        return chain, chain.point, info._replace(fault=self._fault(chain.point, has_mass, evidence))

    def _run(
        self,
        target: Target,
        chain: Chain,
        info: Info,
        evidence: History,
        shares: Array,
        key: Array,
        warmup: Array,
    ) -> tuple[Chain, Info]:
        """Adapt the step size for `warmup` sweeps, and then hold it for the draw's own."""
        mixture, weights = chain.mixture, mixtures.log_weights(chain.mixture, shares)

        def step(index: Array, carry: tuple[Point, Array, Info]) -> tuple[Point, Array, Info]:
            (point, step_size, info), held = carry, index >= warmup
            point, report = sweep(
                target, mixture, weights, evidence, point, step_size, jax.random.fold_in(key, index)
            )
            # The rate falls with the sweeps that are left, so a long warm-up starts boldly and all end gently.
            rate = jnp.where(held, 0.0, 0.1 + jnp.minimum((warmup - index) / _LONG_WARMUP, 1))
            step_size = jnp.clip(
                step_size * jnp.exp(rate * (report.acceptance - self.acceptance)), 1e-6, _LONGEST_STEP
            )
            info = _counted(
                info._replace(report=report),
                transitions=held,
                acceptance=held * report.acceptance,
                leapfrogs=held * report.leapfrogs,
                divergences=held & report.diverged,
                deepest_trees=held & (report.leapfrogs >= 2**MAX_TREE_DEPTH - 1),
            )
            return point, step_size, info

        sweeps = jnp.where(mixture.size > 0, warmup + self.sweeps, 0)
        point, step_size, info = lax.fori_loop(0, sweeps, step, (chain.point, chain.step_size, info))
        return chain._replace(point=point, step_size=step_size), info


def _no_info() -> Info:
    zero, count = np.array(0.0), np.array(0)
    health = Health._make(zero if name == "acceptance" else count for name in Health._fields)
    return Info(count, health, Report._make([zero, np.array(False), count, zero, zero, count, zero]))


def _counted(info: Info, **increments: Any) -> Info:
    totals = {name: getattr(info.health, name) + increment for name, increment in increments.items()}
    return info._replace(health=info.health._replace(**totals))


def _retuned(target: Target, chain: Chain, evidence: History, key: Array) -> tuple[Chain, Array]:
    """Refit the chain's mixture, and tell whether a mode had been missing from it."""
    mixture, missed, potential = mixtures.refit(target, chain.mixture, chain.point, evidence, key)
    heaviest = picked(mixture.modes, 0)
    # A chain far out in the tail would need thousands of leapfrog steps to walk back.
    lost = (chain.mixture.size == 0) | ~(
        potential - (heaviest.energy + heaviest.log_volume) < 50 + 5 * target.size
    )
    point, cleared = (
        choose(lost, Point(heaviest.centre, heaviest.discrete), chain.point),
        jnp.zeros_like(chain.expected),
    )
    return chain._replace(point=point, mixture=mixture, expected=cleared, visited=cleared), missed


def _audited(chain: Chain, shares: Array, mode: Array) -> tuple[Chain, Array]:
    """Count a draw in `mode`, and tell whether a mode that the searches found heavy gets under a tenth of its due."""
    expected, visited = chain.expected + shares, chain.visited + (jnp.arange(len(shares)) == mode)
    starved = jnp.any((expected > 50) & (expected > expected.sum() / 10) & (visited < expected / 10))
    return chain._replace(expected=expected * ~starved, visited=visited * ~starved), starved


def aged(state: SamplerState, kept: Any) -> SamplerState:
    """Tell any chain that the system changes, and that its observations have the share `kept` of their weight left."""
    if not isinstance(state.kept, Chain):
        return state
    return state._replace(kept=state.kept._replace(mixture=mixtures.aged(state.kept.mixture, kept)))
