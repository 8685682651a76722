"""What a simulation refuses before it starts, and what it warns of once it has ended."""

import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np

from tsmdp_ppl._io.runs_file import Outcome
from tsmdp_ppl._learners.base import Learner, rule_of
from tsmdp_ppl._learners.epochs import Return
from tsmdp_ppl._learners.known_rewards import KnownRewards, needs_truth, told_slot_rewards
from tsmdp_ppl._model.mdp import MDP
from tsmdp_ppl._model.paid_rewards import fixed_rewards
from tsmdp_ppl._model.visibility import require_learnable
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._planning.dead_ends import misfit
from tsmdp_ppl._run.environment import aligned_probs
from tsmdp_ppl._run.scenario import Scenario
from tsmdp_ppl._util.errors import TSMDPError
from tsmdp_ppl._util.text import first_few

_STALLED = (
    "the run stalled: one epoch took over a quarter of the horizon without returning to the start state, and its "
    'policy was never revised; use epochs="balanced", or a start state that every policy returns to'
)


def checked_learner(learner: Learner, scenario: Scenario, truths: Mapping[int, tuple[MDP, ...]]) -> Learner:
    """Return the learner as it is to play in these truths, by seed and phase. Refuse a run that would mislead.

    A rival that was given no table of rewards is told the truth's, wherever those are not the model's.
    """
    require_learnable(family := family_of(learner.mdp))
    for truth in next(iter(truths.values())):
        aligned_probs(family, truth)
    distinct = {truth: seed for seed, own in truths.items() for truth in own}
    for truth, seed in distinct.items():
        if ending := misfit(truth, running=True):
            raise TSMDPError(f"in the truth of seed {seed}, {ending}" if scenario.is_drawn else ending)
    if not isinstance(learner, KnownRewards) or needs_truth(learner) or told_slot_rewards(learner):
        return learner
    allowed = learner.mdp.allowed
    told = np.asarray(fixed_rewards(family) if learner.rewards is None else learner.rewards)[allowed]
    if all(np.allclose(told, truth.rewards[allowed], rtol=1e-9, atol=0) for truth in distinct):
        return learner
    if learner.rewards is None:
        return dataclasses.replace(learner, rewards="truth")
    if scenario.is_drawn or len(scenario.starts) > 1:
        raise TSMDPError(
            f"{type(learner).__name__} was given one table of rewards, but the truths of this run pay others, which "
            "would favour its rivals; leave out rewards=, and it is told each truth's own"
        )
    return learner


def concerns(learner: Learner, outcomes: list[Outcome], horizon: int) -> Iterator[str]:
    """Yield a warning if an epoch under the paper's rule did not end."""
    stalled = [one.seed for one in outcomes if one.numbers["longest_epoch"] >= max(200, horizon / 4)]
    if stalled and isinstance(rule_of(learner), Return):
        yield f"in {len(stalled)} of {len(outcomes)} seeds ({first_few(stalled, 8)}), {_STALLED}"
