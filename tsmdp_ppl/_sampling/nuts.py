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
from tsmdp_ppl._jax.trees import pytree
from tsmdp_ppl._model.program import Point
from tsmdp_ppl._sampling import mixture as mixtures
from tsmdp_ppl._sampling.base import Health, Info, Report, SamplerState
from tsmdp_ppl._sampling.moves import MAX_TREE_DEPTH, sweep
from tsmdp_ppl._sampling.target import PointSampler, Target
from tsmdp_ppl._sampling.tuning import (
    Tuning,
    adapted,
    afresh,
    first_tuning,
    next_step,
    strained,
    tuning_fault,
)
from tsmdp_ppl._util.errors import Fault

ACCEPTANCE = 0.87
_STUCK_ACCEPTANCE, _SUSPECT_STRAIN = 0.02, 0.35
_SHORT_WARMUP, _LONG_WARMUP = 8, 60


class Chain(NamedTuple):
    point: Point  # in the model's coordinates
    tuning: Tuning
    mixture: mixtures.Mixture
    expected: Array  # [M] the draws that each mode was due since the last refit
    visited: Array  # [M] the draws that it got


class _Attempt(NamedTuple):
    """What one try at a draw leaves."""

    chain: Chain
    info: Info
    made: Array  # [] the tries so far
    again: Array  # []
    missed: Array  # [] a heavy mode was found that earlier draws lacked
    starved: Array  # [] the chain hardly visits a known one


@pytree
class Nuts(PointSampler):
    """The chain is retuned first if the posterior may have narrowed, or has moved. If it then cannot move, or first
    meets a ridge, it is *repaired*: retuned with a long warm-up, and tried again.
    """

    sweeps: Any  # in each draw
    acceptance: Any  # what the step size is adapted towards, before any caution
    long_warmup: Any = _LONG_WARMUP  # in sweeps
    repairs: Any = 2  # of a chain that cannot move, at most, in each draw

    def start(self) -> SamplerState:
        mixture = mixtures.empty_mixture(target := Target(self.family))
        point, unvisited = (
            Point(mixture.modes.centre[0], mixture.modes.discrete[0]),
            mixture.centre_potentials,
        )
        chain = Chain(point, first_tuning(target.size, target.shared), mixture, unvisited, unvisited)
        return SamplerState(chain, point, _no_info())

    def draw(self, kept: Chain, evidence: History, key: Array) -> tuple[Chain, Point, Info]:
        target, key = Target(self.family).given(terms.as_weights(evidence)), splitmix_key(key)
        first = _Attempt._make([kept, _no_info(), *map(jnp.array, (0, True, False, False))])
        chain, info, made, _, missed, starved = lax.while_loop(
            lambda last: last.again, lambda last: self._attempt(target, last, key), first
        )
        lacking = starved | mixtures.is_full(chain.mixture)
        # Along a ridge the searches find many modes, which are only its pieces.
        apart = when(
            missed | lacking,
            lambda _: ~mixtures.is_connected(chain.mixture, chain.tuning.strides),
            jnp.array(False),
        )
        has_mass = (chain.mixture.size > 0) & jnp.isfinite(info.report.potential)
        fault = self._fault(chain.point, has_mass, target.evidence)
        of_chain = jnp.where(apart & lacking, Fault.MANY_MODES.value, tuning_fault(chain.tuning))
        info = _counted(
            info, repairs=made - 1, stuck_draws=of_chain == Fault.STUCK.value, disagreements=apart
        )
        return chain, chain.point, info._replace(fault=jnp.where(fault > 0, fault, of_chain))

    def _attempt(self, target: Target, last: _Attempt, key: Array) -> _Attempt:
        chain, evidence, mixture = last.chain, target.evidence, last.chain.mixture
        refit_key, sweep_key = jax.random.split(jax.random.fold_in(key, last.made))
        flooded = terms.visits(evidence).sum() > 4 * terms.visits(mixture.evidence).sum() + 32
        unchanged = mixtures.fitted_shares(mixture), jnp.zeros(())
        shares, surprise = when(
            mixtures.has_news(mixture, evidence), lambda _: mixtures.review(target, mixture), unchanged
        )
        mixture = mixtures.searching_anew(mixture, surprise)
        unsettled = (last.made > 0) | flooded | (mixture.searched_at < 0)
        stale = unsettled | (surprise > mixtures.NEAR) | mixtures.is_stale(mixture, evidence)
        chain = chain._replace(mixture=mixture, tuning=choose(flooded, afresh(chain.tuning), chain.tuning))
        chain, missed = when(stale, lambda both: _retuned(target, both[0], refit_key), (chain, stale))
        shares = jnp.where(stale, mixtures.fitted_shares(chain.mixture), shares)
        was_plain = chain.tuning.caution == 0
        warmup = jnp.where(unsettled, self.long_warmup, stale * _SHORT_WARMUP * (2 - was_plain))
        chain, info = self._run(target, chain, last.info, shares, sweep_key, warmup)
        stuck = ~(info.health.acceptance - last.info.health.acceptance > _STUCK_ACCEPTANCE * self.sweeps)
        # Next to a wall a sound chain may stay put by chance, and trying again would keep the draws away from there.
        stuck &= (info.health.divergences > last.info.health.divergences) | (
            chain.tuning.strain > _SUSPECT_STRAIN
        )
        chain, starved = _audited(chain, shares, info.report.mode)
        # Only a chain that has learnt its strides can tell a ridge from separate modes.
        doubtful = missed | starved | mixtures.is_full(chain.mixture)
        caution = jnp.maximum(chain.tuning.caution, doubtful)
        again = (was_plain & (caution > 0)) | (stuck & (last.made < self.repairs))
        return _Attempt(
            chain._replace(tuning=chain.tuning._replace(caution=caution)),
            _counted(info, retunings=stale),
            last.made + 1,
            again & (chain.mixture.size > 0),
            last.missed | missed,
            last.starved | starved,
        )

    def _run(
        self, target: Target, chain: Chain, info: Info, shares: Array, key: Array, warmup: Array
    ) -> tuple[Chain, Info]:
        """Adapt for `warmup` sweeps, and then make the draw's own."""
        mixture, weights = chain.mixture, mixtures.log_weights(chain.mixture, shares)
        target, is_wary = target.under(mixture.pull), chain.tuning.caution > 0

        def step(carry: tuple[Array, Point, Tuning, Info]) -> tuple[Array, Point, Tuning, Info]:
            (index, point, tuning, info), held = carry, carry[0] >= warmup
            point, report, move = sweep(
                target,
                mixture,
                weights,
                point,
                next_step(tuning),
                tuning.strides,
                jax.random.fold_in(key, index),
            )
            is_deepest = report.leapfrogs >= 2**MAX_TREE_DEPTH - 1
            tuning = adapted(tuning, report, move, self.acceptance, index, warmup, is_wary)
            info = _counted(
                info._replace(report=report),
                transitions=held,
                acceptance=held * report.acceptance,
                leapfrogs=held * report.leapfrogs,
                divergences=held & report.diverged,
                deepest_trees=held & is_deepest,
            )
            return (
                index + 1,
                point,
                strained(tuning, is_deepest | (report.acceptance < _STUCK_ACCEPTANCE)),
                info,
            )

        def unfinished(carry: tuple[Array, Point, Tuning, Info]) -> Array:
            index, _, tuning, _ = carry
            # A chain that has just met a ridge is about to be repaired, so the rest of its warm-up would be wasted.
            goes_on = jnp.where(is_wary, (tuning_fault(tuning) == 0) | (index == 0), tuning.caution == 0)
            return (mixture.size > 0) & (index < warmup + self.sweeps) & goes_on

        first = jnp.array(0), target.from_model(chain.point), chain.tuning, info
        _, point, tuning, info = lax.while_loop(unfinished, step, first)
        return chain._replace(point=target.to_model(point), tuning=tuning), info


def _no_info() -> Info:
    zero, count = np.array(0.0), np.array(0)
    health = Health._make(zero if name == "acceptance" else count for name in Health._fields)
    return Info(count, health, Report._make([zero, np.array(False), count, zero, zero, count, zero]))


def _counted(info: Info, **increments: Any) -> Info:
    totals = {name: getattr(info.health, name) + increment for name, increment in increments.items()}
    return info._replace(health=info.health._replace(**totals))


def _retuned(target: Target, chain: Chain, key: Array) -> tuple[Chain, Array]:
    """Refit the chain's mixture, and tell whether a mode had been missing from it."""
    mixture, missed, potential = mixtures.refit(target, chain.mixture, chain.point, key)
    lowest = mixture.modes.energy[0] + mixture.modes.log_volume[0]
    # A chain far out in the tail would need thousands of leapfrog steps to walk back.
    lost = (chain.mixture.size == 0) | ~(potential - lowest < 50 + 5 * target.size)
    point, cleared = (
        choose(lost, mixtures.heaviest(target, mixture), chain.point),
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
