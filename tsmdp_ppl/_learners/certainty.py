"""Certainty equivalence: act as if the best estimate were the truth."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._evidence import terms
from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._jax.flow import when
from tsmdp_ppl._jax.keys import splitmix_key
from tsmdp_ppl._jax.trees import pytree
from tsmdp_ppl._learners.drawing import DrawingLearner, PosteriorDrawer
from tsmdp_ppl._model.program import Point
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._sampling import mixture as mixtures
from tsmdp_ppl._sampling.base import Info, SamplerState
from tsmdp_ppl._sampling.enumeration import enumeration
from tsmdp_ppl._sampling.modes import fit_mode
from tsmdp_ppl._sampling.target import PointSampler, Target


@dataclasses.dataclass(frozen=True)
class CertaintyEquivalence(DrawingLearner):
    """Each epoch, play the optimal policy for a point estimate. It knows all that `TSMDP` does, and never explores.

    The estimate is a finite family's most probable member, with ties broken at random. Otherwise it is the
    centre of a Gaussian fit to the posterior's heaviest mode. Its epochs end as `TSMDP`'s do.
    """

    @property
    def _drawer(self) -> PosteriorDrawer:
        family = family_of(self.mdp)
        sampler = (
            dataclasses.replace(enumeration(family), likeliest=True) if family.is_finite else _Centre(family)
        )
        return PosteriorDrawer(sampler, None)


@pytree
class _Centre(PointSampler):
    """It keeps a mixture of modes, as a chain does, and takes the centre of the heaviest."""

    def start(self) -> SamplerState:
        mixture = mixtures.empty_mixture(Target(self.family))
        return SamplerState(
            mixture, Point(mixture.modes.centre[0], mixture.modes.discrete[0]), Info(np.array(0))
        )

    def draw(
        self, kept: mixtures.Mixture, evidence: History, key: Array
    ) -> tuple[mixtures.Mixture, Point, Info]:
        target = Target(self.family).given(evidence := terms.as_weights(evidence))

        def refit(mixture: mixtures.Mixture) -> mixtures.Mixture:
            return mixtures.refit(target, mixture, mixtures.heaviest(target, mixture), splitmix_key(key))[0]

        # The fit below follows a mode that has moved a little.
        shares, surprise = mixtures.review(target, kept)
        mixture = mixtures.searching_anew(kept, surprise)
        mixture = when(stale := mixtures.is_stale(mixture, evidence), refit, mixture)
        target = target.under(mixture.pull)
        mode, _ = fit_mode(target, mixtures.mode_at(mixture, jnp.where(stale, 0, shares.argmax())))
        centre = target.to_model(Point(mode.centre, mode.discrete))
        return mixture, centre, Info(self._fault(centre, jnp.isfinite(mode.energy), evidence))
