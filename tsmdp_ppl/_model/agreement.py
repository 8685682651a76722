"""Check the traced family against NumPyro's own reading of the model.

We take a model apart: its prior, its tables, and a likelihood that is worked out from the tables. NumPyro runs it
whole. A handler, or a use of J, that the parts do not show makes the two densities differ.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tsmdp_ppl._evidence import terms
from tsmdp_ppl._jax.compiler import Compiled
from tsmdp_ppl._jax.folding import folded
from tsmdp_ppl._jax.trees import to_numpy
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._model.mdp import describe
from tsmdp_ppl._model.probe import tables
from tsmdp_ppl._model.program import Point, Program, tracing
from tsmdp_ppl._util.errors import TSMDPError

_POINTS = 8
# A draw at the very edge of its support can make two equal formulas round apart.
_EXCUSED = 1


def require_agreement(program: Program, layout: Layout, draws: dict[str, np.ndarray], points: Point) -> None:
    """`draws` and `points` are the same draws from the prior, in the user's and the sampler's coordinates."""

    def both(point: Point) -> tuple[Array, Array, Array]:
        values, log_jacobian = folded(lambda: program.constrain(point))
        member = program.at_values(values)
        laws = terms.laws(layout, member._replace(probs=tables(layout, member)[0]))
        history = terms.empty(program.observed, (0, 0, 0))
        for term in laws:
            history = term.example(layout.allowed, history)
        ours = member.log_prior + log_jacobian + terms.log_likelihood(laws, history)
        theirs, rewards = folded(lambda: program.whole(point, history))
        return ours, theirs, jnp.isclose(rewards, member.rewards, 1e-6, 1e-9, True).all(where=layout.allowed)

    def at_each(points: Point) -> tuple[Array, Array, Array]:
        with tracing():
            return lax.map(both, points)

    some: Any = jax.tree.map(lambda column: np.nan_to_num(column[:_POINTS], posinf=0, neginf=0), points)
    ours, theirs, same_rewards = to_numpy(Compiled(at_each)(some, brief=program.is_small))
    # NumPyro leaves a trace of mass where there is none.
    differ = ~((np.isclose(ours, theirs, 1e-10, 1e-7, equal_nan=True) | (ours == -np.inf)) & same_rewards)
    if differ.sum() > _EXCUSED:
        at = differ.argmax()
        what = (
            f"the log density of the prior and of some counts is {ours[at]:.8g}, but NumPyro's samplers would "
            f"use {theirs[at]:.8g}"
            if same_rewards[at]
            else "the rewards differ from those that NumPyro finds when it is given counts"
        )
        raise TSMDPError(
            f"the model has two readings: at {describe({site: draws[site][at] for site in draws})}, {what}. "
            "J, R and T may be used only as obs=J, obs=R and times=T, and the model may draw no random numbers "
            "but by numpyro.sample. "
            "A bounded latent site may not be inside handlers.scale, "
            "handlers.mask or block(expose=...), where NumPyro also scales or hides its Jacobian: use "
            "numpyro.factor, or the distribution's own .mask"
        )
