"""What a learner's state says of its draws and plans.

Samplers' states and plans are found by their types, so a user's learner is watched as closely as ours are.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._learners.base import Learner
from tsmdp_ppl._learners.drawing import Drawn
from tsmdp_ppl._learners.optimism import Optimist
from tsmdp_ppl._learners.policies import is_playable
from tsmdp_ppl._learners.state import AgentState
from tsmdp_ppl._model.mdp import describe
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._sampling import health
from tsmdp_ppl._sampling.nuts import Chain
from tsmdp_ppl._sampling.sampler import SamplerState, last_values
from tsmdp_ppl._util.errors import Fault, TSMDPError
from tsmdp_ppl._util.flow import nodes

_UNVERIFIED = (
    "some policies could not be verified as optimal for their draw, whose chain mixes too slowly "
    "(see unverified_plans); keep the prior away from such values"
)
_ENDLESS = (
    "under some draws an episode can go on for ever at a profit, or cannot end, so that no policy could be verified "
    "as optimal (see unverified_plans); give Episodes a length or a discount, or keep the prior away from such values"
)
_UNCONVERGED = (
    "extended value iteration did not converge (see unverified_plans); this learner needs every state to be "
    "reachable from every other"
)


def fault_code(learner: Learner, agent: AgentState) -> Array:
    """The `Fault` of an epoch that has just begun."""
    fault = ~is_playable(agent.policy, learner.mdp.allowed) * Fault.BAD_POLICY.value
    for state in nodes(agent.memory, SamplerState):
        fault = jnp.where(state.fault.max() > 0, state.fault.max(), fault)
    return fault


def fault_error(learner: Learner, agent: AgentState, code: Any, where: str = "") -> TSMDPError:
    fault, agent = Fault(int(code)), jax.tree.map(np.asarray, agent)
    values = describe(current_draw(learner, agent)) if fault is Fault.BAD_DRAW else ""
    return TSMDPError(
        f"{where}epoch {agent.clock.epochs}: {fault.message}" + f" (drawn: {values})" * bool(values)
    )


def current_draw(learner: Learner, agent: AgentState) -> dict[str, np.ndarray]:
    """This epoch's parameters by site. Another learner's last draw need not be the one that it plays."""
    return (
        last_values(family_of(learner.mdp), agent.memory.sampler) if isinstance(agent.memory, Drawn) else {}
    )


def health_of(agent: AgentState) -> dict[str, Any]:
    """One run's diagnostics, as plain numbers."""
    chains, unverified = nodes(agent.memory, Chain), int(agent.unverified_plans)
    return (health.summary(*chains) if chains else {}) | (
        {"unverified_plans": unverified} if unverified >= 0 else {}
    )


def health_concerns(learner: Learner, numbers: Mapping[str, Any], epochs: int) -> list[str]:
    """What in `health_of` deserves a warning."""
    sampling = health.concerns(numbers, epochs) if "nuts_transitions" in numbers else []
    layout = family_of(learner.mdp).layout
    unverified = (
        _UNCONVERGED if isinstance(learner, Optimist) else _ENDLESS if layout.open_ended else _UNVERIFIED
    )
    return sampling + [unverified] * bool(numbers.get("unverified_plans"))
