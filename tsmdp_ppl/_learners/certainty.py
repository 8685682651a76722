"""Certainty equivalence: act as if the best estimate were the truth."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from tsmdp_ppl._learners.drawing import DrawingLearner, Drawn
from tsmdp_ppl._model.data import History
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.program import Point
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._sampling import mixture as mixtures
from tsmdp_ppl._sampling.draws import hashed, light
from tsmdp_ppl._sampling.modes import fit_mode
from tsmdp_ppl._sampling.sampler import SamplerState, picked, reached
from tsmdp_ppl._sampling.target import Target
from tsmdp_ppl._sampling.weights import weights_for
from tsmdp_ppl._util.flow import when


@dataclasses.dataclass(frozen=True)
class CertaintyEquivalence(DrawingLearner):
    """Each epoch, play the optimal policy for a point estimate. It knows all that `TSMDP` does, and never explores.

    The estimate is a finite family's most probable member, with ties broken at random. Otherwise it is the
    centre of a Gaussian fit to the posterior's heaviest mode. Its epochs end as `TSMDP`'s do.
    """

    def start(self) -> Drawn:
        state = super().start()
        # It keeps a chain's mixture of modes, and runs no chain.
        kept = state.sampler.kept if self.mdp.is_finite else state.sampler.kept.mixture
        return state._replace(sampler=state.sampler._replace(kept=kept))

    def begin_epoch(self, state: Drawn, history: History, key: Array) -> tuple[Drawn, Array]:
        estimate = _likeliest if self.mdp.is_finite else _centre
        sampler, values = estimate(family_of(self.mdp), state.sampler, history, key)
        plan = self.mdp.plan(values, guess=state.plan.policy)
        return Drawn(sampler, plan), plan.policy


def _likeliest(family: Family, state: SamplerState, history: History, key: Array) -> Any:
    kept, log_weights = weights_for(family).current(state.kept, history)
    return picked(
        family,
        state,
        kept,
        jnp.where(log_weights >= log_weights.max() - 1e-9, log_weights.max(), -jnp.inf),
        key,
    )


def _centre(family: Family, state: SamplerState, history: History, key: Array) -> Any:
    target = Target(family)
    target = target.given(counts := target.data(history))

    def refit(mixture: mixtures.Mixture) -> mixtures.Mixture:
        start = Point(mixture.modes.centre[0], mixture.modes.discrete[0])
        return mixtures.refit(target, mixture, start, counts, light(hashed(key)))[0]

    shares = mixtures.shares(target, state.kept, counts)
    # The fit below follows a mode that has moved a little.
    mixture = mixtures.searching_anew(state.kept, mixtures.surprise(target, state.kept, counts, shares))
    stale = mixtures.is_stale(target, mixture, counts)
    mixture = when(stale, refit, mixture)
    heaviest = mixtures.mode_at(mixture, jnp.where(stale, 0, shares.argmax()))
    mode, _ = fit_mode(target, heaviest, counts)
    return reached(family, state, mixture, Point(mode.centre, mode.discrete), jnp.isfinite(mode.energy))
