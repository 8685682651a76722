"""What a simulation's results should not be read without."""

import collections
from collections.abc import Iterator

import numpy as np

from tsmdp_ppl._io.runs_file import CURVES, Outcome
from tsmdp_ppl._learners.base import Learner
from tsmdp_ppl._learners.diagnostics import health_concerns
from tsmdp_ppl._learners.epochs import BETTER_RULE, Guarded, Return, as_rule
from tsmdp_ppl._learners.known_rewards import KnownRewards
from tsmdp_ppl._model.mdp import MDP
from tsmdp_ppl._planning.dead_ends import misfit

_STALLED = (
    "the run stalled: one epoch took over a quarter of the horizon without returning to the start state, and its "
    'policy was never revised; use epochs="guarded", or a start state that every policy returns to'
)
_MISINFORMED = (
    "the learner was told other rewards than its truth's, which favours its rivals; "
    'rewards="truth" tells each seed its own'
)
_COSTLY_STEPS = 100  # suboptimal ones, for each seed


def concerns(
    learner: Learner, truths: list[tuple[MDP, ...]], outcomes: list[Outcome], horizon: int
) -> Iterator[str]:
    """`truths` has those of each outcome, by phase."""
    affected: dict[str, list[int]] = collections.defaultdict(list)
    rule, ending = (
        as_rule(learner.epochs),
        {truth: misfit(truth, running=True) for truth in set().union(*truths)},
    )
    for own, outcome in zip(truths, outcomes, strict=True):
        stalled = isinstance(rule, Return) and outcome.numbers["longest_epoch"] >= max(200, horizon / 4)
        misinformed = len(ending) > 1 and any(_misinformed(learner, truth) for truth in own)
        found = health_concerns(learner, outcome.numbers, int(outcome.records[-1, CURVES.index("epochs")]))
        for concern in filter(
            None,
            [
                *found,
                stalled and _STALLED,
                misinformed and _MISINFORMED,
                *dict.fromkeys(map(ending.get, own)),
            ],
        ):
            affected[str(concern)].append(outcome.seed)
    for concern, where in affected.items():
        listed = ", ".join(map(str, where[:8])) + ", ..." * (len(where) > 8)
        yield f"in {len(where)} of {len(outcomes)} seeds ({listed}), {concern}"
    # Trouble that is too rare to stand out in one short run still biases the mean of many.
    pooled = {name: sum(outcome.numbers[name] for outcome in outcomes) for name in outcomes[0].numbers}
    for concern in health_concerns(
        learner, pooled, sum(int(outcome.records[-1, CURVES.index("epochs")]) for outcome in outcomes)
    ):
        if concern not in affected:
            yield f"over all seeds together, {concern}"
    steps, regret = np.mean([outcome.overrun for outcome in outcomes], axis=0)
    total = np.mean([outcome.records[-1, CURVES.index("gap_regret")] for outcome in outcomes])
    if isinstance(rule, Guarded) and steps >= _COSTLY_STEPS and regret > total / 2 > 0:
        longest = max(outcome.numbers["longest_epoch"] for outcome in outcomes)
        yield (
            f"{min(regret / total, 1):.0%} of the gap regret came late in epochs that the guard let run, for up to "
            f"{longest:,} steps, under a policy that did not return to the start state; {BETTER_RULE}"
        )


def _misinformed(learner: Learner, truth: MDP) -> bool:
    if not (isinstance(learner, KnownRewards) and isinstance(learner.rewards, tuple)):
        return False
    return not np.allclose(learner.rewards, truth.rewards, rtol=1e-9, atol=0)
