"""Gymnasium adapters. They need the extra `gym`, or Gymnasium itself."""

from typing import Any

import numpy as np

from tsmdp_ppl._base.checks import whole_number
from tsmdp_ppl._base.errors import TSMDPError, unknown
from tsmdp_ppl._base.mdp import MDP
from tsmdp_ppl._drivers.agent import Agent

try:
    import gymnasium
    from gymnasium.spaces import Discrete
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "tsmdp_ppl.gym needs Gymnasium: pip install gymnasium", name=error.name
    ) from error

__all__ = ["MDPEnv", "run_agent"]


class MDPEnv(gymnasium.Env):
    """An `MDP` as an environment that never terminates or truncates. Wrap it in `TimeLimit` for episodes.

    `info["action_mask"]` marks the allowed actions. A masked action leaves the state as it is, pays the MDP's
    lowest reward, and sets `info["masked"]`.
    """

    def __init__(self, mdp: MDP) -> None:
        if not isinstance(mdp, MDP):
            raise TSMDPError(f"MDPEnv needs an MDP, such as family.at(...), not a {type(mdp).__name__}")
        self._mdp, self._state = mdp, mdp.start_state
        self.observation_space, self.action_space = Discrete(mdp.num_states), Discrete(mdp.num_actions)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self._mdp.start_state
        return self._state, self._info(masked=False)

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        mdp = self._mdp
        row = self._state, whole_number("action", action, high=mdp.num_actions - 1)
        if not mdp.allowed[row]:
            return self._state, float(mdp.rewards[mdp.allowed].min()), False, False, self._info(masked=True)
        self._state = int(self.np_random.choice(mdp.next_states[row], p=mdp.probs[row]))
        noise, mean = mdp.reward_noise, mdp.rewards[row]
        reward = (
            self.np_random.random() < mean
            if isinstance(noise, str)
            else self.np_random.normal(mean, noise[row])
        )
        return self._state, float(reward), False, False, self._info(masked=False)

    def _info(self, masked: bool) -> dict[str, Any]:
        return {"action_mask": self._mdp.allowed[self._state].astype(np.int8), "masked": masked}


def run_agent(
    agent: Agent, env: gymnasium.Env, *, steps: int, seed: int | None = None, terminal: str = "visit"
) -> np.ndarray:
    """Let `agent` control a discrete environment, resetting it whenever an episode ends.

    Args:
        steps: how many times to call `env.step`.
        seed: for the first reset.
        terminal: how the model, in which time never stops, sees a termination. `"visit"`: the agent moves to
            the terminal state, and from there to the state after the reset. `"skip"`: it moves straight to
            the state after the reset. A reset after a truncation is never observed as a transition.

    Returns:
        The environment's reward at each step.
    """
    if terminal not in ("visit", "skip"):
        raise unknown("value of terminal", terminal, ("visit", "skip"))
    mdp = agent.learner.mdp
    first_state = _first_index("observation", env.observation_space, mdp.num_states)
    first_action = _first_index("action", env.action_space, mdp.num_actions)
    rewards = np.zeros(whole_number("steps", steps))

    state = int(env.reset(seed=seed)[0]) - first_state
    for step in range(len(rewards)):
        action = agent.act(state)
        observation, reward, terminated, truncated, _ = env.step(action + first_action)
        rewards[step], reached = float(reward), int(observation) - first_state
        following = int(env.reset()[0]) - first_state if terminated or truncated else reached
        agent.observe(
            state, action, following if terminated and terminal == "skip" else reached, rewards[step]
        )
        if terminated and terminal == "visit":
            try:
                agent.observe(reached, agent.act(reached), following, 0.0)
            except TSMDPError as error:
                raise TSMDPError(
                    f"{error}; a terminal state must lead to the states that a reset gives"
                ) from None
        state = following
    return rewards


def _first_index(kind: str, space: Any, size: int) -> int:
    if not isinstance(space, Discrete) or space.n != size:
        raise TSMDPError(
            f"the environment's {kind} space must be Discrete({size}), as in the model, not {space}"
        )
    return int(space.start)
