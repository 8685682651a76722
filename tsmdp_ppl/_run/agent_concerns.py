"""What an agent refuses, with no truth to compare with."""

import numpy as np

from tsmdp_ppl._jax.memo import memoized
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.paid_rewards import fixed_rewards, spanning_values
from tsmdp_ppl._model.support import conceivable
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


def require_models_reward(family: Family, row: tuple[int, int], reward: object, duration: float) -> None:
    """Raise an error unless a model that does not learn from rewards pays this, as a rate or over the duration."""
    known, paid = fixed_rewards(family), np.asarray(reward)
    if known is not None and paid.size == 1 and paid.dtype.kind in "biuf":
        own = [known[row], known[row] * duration] if family.layout.timed else [known[row]]
        if np.isclose(paid.item(), own, rtol=1e-6, atol=1e-12).any():
            return
    expected = "depends on its parameters" if known is None else f"is {known[row]:g}"
    raise TSMDPError(
        f"the reward {reward!r} was given for {family.layout.row_label(*row)}, where the model's own {expected}. "
        'The model has no site "R", so it cannot learn from rewards. If the model\'s are right on average, leave '
        "the reward out. If not, correct them, or add tp.Rewards to learn them"
    )
