"""Certainty equivalence: act as if the best estimate were the truth."""

import dataclasses
import functools

import jax.numpy as jnp
from jax import Array

from tsmdp_ppl._base.flow import when
from tsmdp_ppl._learners.base import History
from tsmdp_ppl._learners.methods import Continuous, Enumeration, Method
from tsmdp_ppl._learners.parametric import ParametricLearner
from tsmdp_ppl._model.program import Point
from tsmdp_ppl._posteriors import atlas as atlases
from tsmdp_ppl._posteriors.patches import fit_patch


@dataclasses.dataclass(frozen=True)
class CertaintyEquivalence(ParametricLearner):
    """Each epoch, play the optimal policy for a point estimate. It knows all that `TSMDP` does, and never explores.

    The estimate is a finite family's most probable member, with ties broken at random. Otherwise it is the
    centre of a Gaussian fit to the posterior's heaviest mode.
    """

    @functools.cached_property
    def _method(self) -> Method:
        return _Likeliest(self.mdp) if self.mdp.is_finite else _Centre(self.mdp)


class _Likeliest(Enumeration):
    def _choose(self, key: Array, log_weights: Array) -> Array:
        return super()._choose(key, jnp.where(log_weights >= log_weights.max() - 1e-9, 0.0, -jnp.inf))


class _Centre(Continuous):
    """It keeps an atlas of modes, as NUTS does, and runs no chain."""

    def start(self) -> tuple[atlases.Atlas, Point]:
        atlas = atlases.empty_atlas(self._target)
        return atlas, _first_centre(atlas)

    def sample(self, kept: atlases.Atlas, history: History, key: Array) -> tuple[atlases.Atlas, Point, Array]:
        target, counts = self._target, self._target.data(history.counts, history.rewards)
        atlas = when(
            atlases.is_stale(target, kept, counts),
            lambda atlas: atlases.refit(target, atlas, _first_centre(atlas), counts, key)[0],
            kept,
        )
        heaviest = atlases.patch_at(atlas, atlases.shares(target, atlas, counts).argmax())
        patch, _ = fit_patch(target, heaviest, counts)
        point = Point(patch.centre, patch.discrete)
        return atlas, point, self._fault(point, jnp.isfinite(patch.energy))


def _first_centre(atlas: atlases.Atlas) -> Point:
    return Point(atlas.patches.centre[0], atlas.patches.discrete[0])
