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

# The code of a fault whose cause and remedy depend on the learner. The other codes are those of `Fault`.
_UNVERIFIED = -1
_TOO_SLOW = (
    "the policy could not be verified as optimal for the draw, because its chain mixes too slowly or its discount "
    "is too near to 1; keep the prior away from such values"
)
_ENDLESS = (
    "under the draw an episode can go on for ever at a profit, or cannot end, so no policy is optimal; give "
    "Episodes a length or a discount, or keep the prior away from such values"
)
_UNCONVERGED = (
    "extended value iteration did not converge; this learner needs every state to be reachable from every other, "
    "so run it on one such group of states at a time"
)


def fault_code(learner: Learner, agent: AgentState) -> Array:
    """The fault of an epoch that has just begun, or 0 if it may be played."""
    fault = ~is_playable(agent.policy, learner.mdp.allowed) * Fault.BAD_POLICY.value
    fault = jnp.where(agent.unverified_plans > 0, _UNVERIFIED, fault)
    for state in nodes(agent.memory, SamplerState):
        fault = jnp.where(state.fault.max() > 0, state.fault.max(), fault)
    return fault


def fault_error(learner: Learner, agent: AgentState, code: Any, where: str = "") -> TSMDPError:
    agent = jax.tree.map(np.asarray, agent)
    if code != _UNVERIFIED:
        message = Fault(int(code)).message
    elif isinstance(learner, Optimist):
        message = _UNCONVERGED
    else:
        message = _ENDLESS if family_of(learner.mdp).layout.open_ended else _TOO_SLOW
    values = describe(current_draw(learner, agent)) if int(code) in (Fault.BAD_DRAW, _UNVERIFIED) else ""
    return TSMDPError(f"{where}epoch {agent.clock.epochs}: {message}" + f" (drawn: {values})" * bool(values))


def is_unverified(code: Any) -> bool:
    """Whether a fault lies in the epoch's plan, so that the observations are not to blame."""
    return int(code) == _UNVERIFIED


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


def health_concerns(numbers: Mapping[str, Any], epochs: int) -> list[str]:
    """What in `health_of` deserves a warning."""
    return health.concerns(numbers, epochs) if "nuts_transitions" in numbers else []
