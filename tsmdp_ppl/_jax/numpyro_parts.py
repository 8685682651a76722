"""The parts of NumPyro that are not its documented interface."""

from collections.abc import Callable
from typing import Any

from jax import Array
from numpyro.contrib.control_flow.scan import scan_wrapper
from numpyro.distributions.discrete import HurdleProbs, ZeroInflatedLogits, ZeroInflatedProbs
from numpyro.infer.hmc import hmc
from numpyro.infer.util import ParamInfo, compute_log_probs, potential_energy
from numpyro.primitives import Messenger

__all__ = [
    "HurdleProbs",
    "Messenger",
    "ZeroInflatedLogits",
    "ZeroInflatedProbs",
    "compute_log_probs",
    "potential_energy",
]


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


def nuts_transition(
    potential: Callable[[Array], Array],
    start: tuple[Array, Array, Array],
    step_size: Array,
    depth: int,
    key: Array,
) -> Any:
    """Return NumPyro's state after one transition from a position, its potential and its gradient."""
    # A new state each time, since one that was kept from other data would hold their energy and gradient.
    begin, transition = hmc(potential, algo="NUTS")
    fixed = {"num_warmup": 0, "adapt_step_size": False, "adapt_mass_matrix": False, "trajectory_length": None}
    return transition(
        begin(ParamInfo(*start), step_size=step_size, max_tree_depth=depth, rng_key=key, **fixed)
    )
