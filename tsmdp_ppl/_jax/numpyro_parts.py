"""The parts of NumPyro that are not its documented interface."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.contrib.control_flow.scan import scan_wrapper
from numpyro.distributions.discrete import HurdleProbs, ZeroInflatedLogits, ZeroInflatedProbs
from numpyro.infer.hmc_util import IntegratorState, build_tree, euclidean_kinetic_energy, velocity_verlet
from numpyro.infer.util import compute_log_probs, potential_energy
from numpyro.primitives import Messenger

__all__ = [
    "HurdleProbs",
    "Messenger",
    "ZeroInflatedLogits",
    "ZeroInflatedProbs",
    "compute_log_probs",
    "potential_energy",
]
# The error in the energy at which a trajectory is given up. With NumPyro's 1,000, one that is barely unstable turns
# back first, and so nothing shows that it cannot go on.
_DIVERGENCE = 15.0


class BackwardScans(Messenger):
    """Collects the names of the sites inside `scan(..., reverse=True)`."""

    def __init__(self) -> None:
        super().__init__()
        self.names: set[str] = set()

    def postprocess_message(self, message: dict[str, Any]) -> None:
        if message["type"] == "control_flow" and message["fn"] is scan_wrapper and message["args"][-1]:
            _, (steps, _) = message["value"]
            self.names |= set(steps.trace)


def mask_of(law: Any) -> Any:
    """Return the mask of a `MaskedDistribution`."""
    return law._mask


class Transition(NamedTuple):
    position: Array
    potential: Array
    energy: Array
    acceptance: Array
    leapfrogs: Array
    diverged: Array


def nuts_transition(
    potential: Callable[[Array], Array],
    start: tuple[Array, Array, Array],
    step_size: Array,
    depth: int,
    key: Array,
) -> Transition:
    """Make one transition of NumPyro's NUTS, with unit mass, from a position, its potential and its gradient.

    A trajectory has diverged if its integrator became unstable, which shows in the slope or the momentum at its end.
    One that only ran into a wall, beyond which there is no mass, has not: no shorter step would avoid that,
    and no draw is lost by it.
    """
    (position, *known), (momentum_key, tree_key) = start, jax.random.split(key)
    state = IntegratorState(position, jax.random.normal(momentum_key, position.shape), *known)
    step, mass = velocity_verlet(potential, euclidean_kinetic_energy)[1], jnp.ones(len(position))
    tree = build_tree(step, euclidean_kinetic_energy, state, mass, step_size, tree_key, _DIVERGENCE, depth)
    momentum = jnp.maximum(jnp.sum(tree.r_left**2), jnp.sum(tree.r_right**2))
    kick = step_size**2 * jnp.maximum(jnp.sum(tree.z_left_grad**2), jnp.sum(tree.z_right_grad**2))
    is_unstable = (kick > 30 + len(position) / 2) | (momentum > 200 + 2 * len(position))
    return Transition(
        tree.z_proposal,
        tree.z_proposal_pe,
        tree.z_proposal_energy,
        tree.sum_accept_probs / tree.num_proposals,
        tree.num_proposals,
        tree.diverging & is_unstable,
    )
