"""The faults that stop a run, and the numbers that describe its health."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from tsmdp_ppl._jax.trees import is_traced
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._layout.policy_forms import is_playable
from tsmdp_ppl._learners.base import Learner, current_draw, strategy_of
from tsmdp_ppl._learners.optimism import Optimist
from tsmdp_ppl._model.mdp import describe
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._planning.graph import Plan
from tsmdp_ppl._sampling import health
from tsmdp_ppl._util.errors import CHAIN_FAULTS, Fault, TSMDPError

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


def fault_code(layout: Layout, plan: Plan, of_draw: Any) -> Any:
    """Return the fault of an epoch with this plan and this fault of its draw, or 0 if it may be played."""
    xp: Any = jnp if is_traced(plan) else np
    fault = ~is_playable(plan.policy, layout.allowed) * Fault.BAD_POLICY.value
    fault = fault if plan.verified is None else xp.where(plan.verified, fault, _UNVERIFIED)
    return xp.where(of_draw > 0, of_draw, fault)


def fault_error(learner: Learner, state: Any, code: Any, where: str) -> TSMDPError:
    if code != _UNVERIFIED:
        message = Fault(int(code)).message
    elif isinstance(learner, Optimist):
        message = _UNCONVERGED
    else:
        message = _ENDLESS if family_of(learner.mdp).layout.open_ended else _TOO_SLOW
    draw = current_draw(learner, state) if int(code) in (Fault.BAD_DRAW, _UNVERIFIED) else {}
    # `Sampler.draw` hides the values of a draw that has failed.
    values = "" if any(np.isnan(value).any() for value in draw.values()) else describe(draw)
    return TSMDPError(f"{where}: {message}" + f" (drawn: {values})" * bool(values))


def spares_the_data(code: Any) -> bool:
    """Tell whether a fault lies in the epoch's plan or in the chain, so that the observations are not to blame."""
    return int(code) == _UNVERIFIED or int(code) in CHAIN_FAULTS


def health_of(learner: Learner, state: Any) -> dict[str, Any]:
    """Return one run's diagnostics as plain numbers. A plan that is not verified would have stopped it."""
    shows_plans = (strategy := strategy_of(learner)).first_plan.verified is not None
    return health.summary(strategy.samplers(state)) | ({"unverified_plans": 0} if shows_plans else {})
