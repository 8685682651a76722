"""What an agent refuses, with no truth to compare with."""

import numpy as np

from tsmdp_ppl._jax.memo import memoized
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.paid_rewards import fixed_rewards, spanning_values
from tsmdp_ppl._model.support import conceivable
from tsmdp_ppl._model.visibility import slot_rewards
from tsmdp_ppl._planning.dead_ends import exits, misfit
from tsmdp_ppl._util.errors import TSMDPError

_MEMBERS_TRIED = 16


@memoized
def require_fitting_criterion(family: Family) -> None:
    """Raise an error if the criterion does not suit the way that the process ends, whatever the parameters.

    An absorbing state is no harm under a discount, since an agent may be taken back to the start.
    """
    if family.layout.open_ended:
        exits(family.layout, conceivable(family))  # which refuses episodes that cannot end
    if not (ending := misfit(family.example())):
        return
    # One member may be an edge of the family, such as a machine whose repairs never succeed.
    values, size = spanning_values(family)
    places = np.unique(np.linspace(0, size - 1, _MEMBERS_TRIED).astype(int))
    if all(misfit(family.at({site: column[at] for site, column in values.items()})) for at in places):
        raise TSMDPError(
            f"{ending}. Agent.migrate carries a saved agent's observations over to the new model"
        )


def require_models_reward(
    family: Family, row: tuple[int, int], slot: int, reward: object, duration: float
) -> None:
    """Raise an error unless a model that does not learn from rewards pays this, as a rate or over the duration."""
    known, paid = fixed_rewards(family), np.asarray(reward)
    own = (
        [] if known is None else [known[row], known[row] * duration] if family.layout.timed else [known[row]]
    )
    if (by_slot := slot_rewards(family)) and slot >= 0:
        own.insert(0, by_slot.lumps[*row, slot] + by_slot.flow[row] * duration)
    if (
        paid.size == 1
        and paid.dtype.kind in "biuf"
        and np.isclose(paid.item(), own, rtol=1e-6, atol=1e-12).any()
    ):
        return
    expected = f"is {own[0]:g}" if own else "depends on its parameters"
    raise TSMDPError(
        f"the reward {reward!r} was given for {family.layout.row_label(*row)}, where the model's own {expected}. "
        'The model has no site "R", so it cannot learn from rewards. If the model\'s are right on average, leave '
        "the reward out. If not, correct them, or add tp.Rewards to learn them"
    )
