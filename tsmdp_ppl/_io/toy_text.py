"""Reading the table of one of Gymnasium's toy-text environments."""

from typing import Any

import numpy as np

from tsmdp_ppl._model.mdp import MDP, layout_of
from tsmdp_ppl._util.errors import TSMDPError


def tables_of(env: Any) -> tuple[dict[str, Any], np.ndarray]:
    """The arguments of its `MDP`, and [S] its terminal states.

    `env.P[state][action]` lists the outcomes, each as its chance, next state, reward and whether it terminates.
    """
    if not (hasattr(env, "P") and hasattr(env, "initial_state_distrib")):
        raise TSMDPError(
            f"from_env needs an environment with the tables P and initial_state_distrib, and a {type(env).__name__} "
            "lacks them; write it as a model"
        )
    if getattr(env, "fickle_passenger", False):
        raise TSMDPError("the table P does not show what a fickle passenger does")
    states, actions = len(env.P), len(env.P[0])
    rows = [env.P[state][action] for state in range(states) for action in range(actions)]
    table = np.zeros((len(rows), max(map(len, rows)), 4))
    for at, outcomes in enumerate(rows):
        table[at, : len(outcomes)] = outcomes
    probs, successors, rewards, ends = np.moveaxis(table.reshape(states, actions, -1, 4), -1, 0)
    successors, starts = successors.astype(int), env.initial_state_distrib

    whole = MDP(probs, np.zeros((states, actions)), next_states=successors, start_probs=starts)
    going_on = (probs > 0) & (ends == 0)
    alive = layout_of(whole).reachable(going_on)
    terminal = np.isin(np.arange(states), successors[(probs > 0) & (ends != 0) & alive[:, None, None]])
    if (both := terminal & alive).any():
        raise TSMDPError(
            f"{layout_of(whole).states_label(both)} is entered both with and without the end of an episode, so it "
            "is neither terminal nor not; give the end a state of its own"
        )
    successors[terminal], rewards[terminal] = np.flatnonzero(terminal)[:, None, None], 0.0
    tables = {"probs": probs, "rewards": (probs * rewards).sum(axis=-1), "next_states": successors}
    return tables | {"start_probs": starts}, terminal
