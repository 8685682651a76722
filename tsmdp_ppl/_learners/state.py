"""All that a live agent carries, which is also what its file holds."""

from typing import Any, NamedTuple

from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._jax.keys import LEARNER_STREAM, seed_words
from tsmdp_ppl._learners.base import Learner, first_state, strategy_of
from tsmdp_ppl._learners.clock import Clock, first_clock
from tsmdp_ppl._model.data import empty_history
from tsmdp_ppl._model.mdp import layout_of
from tsmdp_ppl._parametric import family_of


class AgentState(NamedTuple):
    memory: Any  # the learner's own state
    policy: Any  # [S] actions or [S, A] chances, after an axis for the stage where episodes have a length
    history: History
    visits_before: Any  # [S, A] when this epoch began
    clock: Clock
    key: Any  # [2] raw words; with the epoch's number, they give the epoch's key


def first_agent(learner: Learner, seed: int) -> AgentState:
    history, clock = empty_history(family_of(learner.mdp)), first_clock(layout_of(learner.mdp))
    memory, policy = first_state(learner, False), strategy_of(learner).first_plan.policy
    return AgentState(memory, policy, history, history.visits, clock, seed_words(seed, LEARNER_STREAM))
