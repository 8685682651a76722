"""Certainty equivalence: act as if the best estimate were the truth."""

import dataclasses
import functools
from typing import Any

import jax.numpy as jnp
from jax import Array

from tsmdp_ppl._base.flow import when
from tsmdp_ppl._learners.base import History
from tsmdp_ppl._learners.parametric import Enumeration, Nuts, ParametricLearner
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
    def _method(self) -> Enumeration | Nuts:
        return _Likeliest(self.mdp) if self.mdp.is_finite else _Centre(self.mdp, sweeps=0)


class _Likeliest(Enumeration):
    def _choose(self, key: Array, log_weights: Array) -> Array:
        return super()._choose(key, jnp.where(log_weights >= log_weights.max() - 1e-9, 0.0, -jnp.inf))


class _Centre(Nuts):
    """It keeps the sampler's atlas of modes, and runs no chain."""

    def start(self) -> tuple[Any, Point]:
        chain, point = super().start()
        return chain.atlas, point

    def sample(self, atlas: Any, history: History, key: Array) -> tuple[Any, Point, Array]:
        target, counts, known = (
            self._target,
            self._target.data(history.counts, history.rewards),
            atlases.patch_at(atlas, jnp.array(0)),
        )
        atlas = when(
            atlases.is_stale(target, atlas, counts),
            lambda atlas: atlases.refit(target, atlas, Point(known.centre, known.discrete), counts, key)[0],
            atlas,
        )
        heaviest = atlases.patch_at(atlas, atlases.shares(target, atlas, counts).argmax())
        patch, _ = fit_patch(target, heaviest, counts)
        point = Point(patch.centre, patch.discrete)
        return atlas, point, self._fault(point, jnp.isfinite(patch.energy))
