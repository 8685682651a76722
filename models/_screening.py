"""A disease that advances in continuous time, and is seen only at visits."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpy.typing import ArrayLike

import tsmdp_ppl as tp

WELL, MILD, SEVERE, DEAD = range(4)


def screening(quality: Sequence[float] = (1, 0.9, 0.6), burden: float = 0.1) -> tp.ParametricMDP:
    """In which stages to treat a disease, when it is not known how fast it advances or how much treatment helps.

    Time is in years. A patient who is well, mild or severe moves to the next stage at the rate `advance[stage]`, and
    the last of those moves is to death. Treatment multiplies the rate by `effect`. Death from other causes comes at
    the rate `other` in every stage. A year is worth `quality[stage]`, less `burden` under treatment, and what is
    maximised is the total until death. The plan takes it that care changes as soon as the stage does.

    Read a log of visits with `snapshots=True, exact=["dead"]`.
    """
    if np.shape(quality) != (DEAD,):
        raise tp.TSMDPError(f"quality must list the worth of a year in each of three stages, not {quality!r}")

    def model(J: ArrayLike | None = None, T: ArrayLike | None = None) -> None:
        advance = numpyro.sample("advance", dist.LogNormal(np.log(0.2), 1.0).expand([DEAD]).to_event(1))
        effect = numpyro.sample("effect", dist.LogNormal(0.0, 0.5))
        other = numpyro.sample("other", dist.LogNormal(np.log(0.02), 1.0))

        def events(stage: Any, care: Any) -> Any:
            alive, living = stage < DEAD, jnp.minimum(stage, SEVERE)
            worsening = alive * advance[living] * jnp.where(care == 1, effect, 1.0), {"stage": living + 1}
            dying = alive * other, {"stage": "dead"}
            return {"disease": worsening, "other": dying}, alive * (
                jnp.array(quality)[living] - burden * care
            )

        states, actions = {"stage": ["well", "mild", "severe", "dead"]}, {"care": ["watch", "treat"]}
        tp.jumps(events, states=states, actions=actions, observed=[], obs=J, times=T)

    return tp.ParametricMDP(model, name=f"screening({quality=}, {burden=})")
