"""What an agent can notice about its own use, with no truth to compare with."""

import numpy as np

from tsmdp_ppl._learners.base import Learner
from tsmdp_ppl._learners.epochs import BETTER_RULE, Guarded, as_rule
from tsmdp_ppl._learners.known_rewards import fixed_rewards
from tsmdp_ppl._learners.policies import chances_of
from tsmdp_ppl._learners.state import AgentState, is_overlong
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.support import conceivable
from tsmdp_ppl._planning.dead_ends import exits, misfit
from tsmdp_ppl._util.memo import memoized

IGNORED_REWARD = (
    'a reward was given that is not the model\'s own, and it was ignored: the model has no site "R", so it learns '
    "from transitions alone. Add tp.Rewards to it, or leave the reward out"
)
BROKEN_EPISODE = (
    "a step began where the last one did not lead, in mid-episode, and the stages go on being counted; if a new "
    "episode began, call agent.end_episode() first"
)
AGELESS = "a migrated agent does not know how old each observation is, so under half_life they all start at full weight"
_COSTLY_STEPS = 300
_COSTLY_EPOCH = (
    "the guard let an epoch run very long without a return to the start state, mostly on actions that the next "
    f"policy gave up; {BETTER_RULE}"
)


@memoized
def of_model(family: Family) -> list[str]:
    if family.layout.open_ended:
        exits(family.layout, conceivable(family))  # which refuses episodes that cannot end
    return [ending] if (ending := misfit(family.example(), running=True)) else []


def of_epoch(learner: Learner, visits_before: np.ndarray, begun: AgentState) -> list[str]:
    """About the epoch that `begun` follows, at whose start the visits were `visits_before`."""
    clock = begun.clock._replace(length=begun.clock.previous_length)
    if not (
        isinstance(as_rule(learner.epochs), Guarded)
        and clock.length == clock.longest_length
        and is_overlong(clock)
    ):
        return []
    taken = begun.history.visits - visits_before
    kept = int(taken[chances_of(np.asarray(begun.policy), taken.shape[1]) > 0].sum())
    return (
        [_COSTLY_EPOCH]
        if taken.sum() == clock.length and clock.length - kept >= max(kept, _COSTLY_STEPS)
        else []
    )


def is_models_own(family: Family, row: tuple[int, int], reward: object) -> bool:
    known = fixed_rewards(family)
    try:
        return known is not None and abs(float(reward) - known[row]) <= 1e-6 * abs(known[row]) + 1e-12  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return False
