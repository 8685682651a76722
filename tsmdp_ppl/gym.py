"""Gymnasium adapters. They need the extra `gym`, or Gymnasium itself."""

from typing import Any

import numpy as np

from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._evidence.rewards import statistics_of
from tsmdp_ppl._io.toy_text import tables_of
from tsmdp_ppl._jax.flow import added
from tsmdp_ppl._layout.criteria import Criterion, Episodes
from tsmdp_ppl._layout.indices import Index
from tsmdp_ppl._layout.outcomes import values_of
from tsmdp_ppl._model.mdp import MDP, layout_of, require_discrete_time
from tsmdp_ppl._model.paid_rewards import contradiction, fixed_rewards
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._run.agent import Agent
from tsmdp_ppl._util.checks import require_memory, whole_number
from tsmdp_ppl._util.errors import TSMDPError, unknown

try:
    import gymnasium
    from gymnasium import wrappers
    from gymnasium.envs import toy_text
    from gymnasium.spaces import Discrete
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "tsmdp_ppl.gym needs Gymnasium: pip install gymnasium", name=error.name
    ) from error

__all__ = ["MDPEnv", "from_env", "run_agent"]

# The classes whose `step` and `reset` are known to leave an episode as the table P describes it.
_FAITHFUL = (
    *(gymnasium.Env, toy_text.CliffWalkingEnv, toy_text.FrozenLakeEnv, toy_text.TaxiEnv),
    *(gymnasium.Wrapper, wrappers.Autoreset, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker),
    *(wrappers.HumanRendering, wrappers.RecordVideo, wrappers.RenderCollection),
    *(wrappers.RecordEpisodeStatistics, wrappers.TimeLimit),
)
_UNSEEN = 14  # a prize that is expected this often is missed by one run in a million


class MDPEnv(gymnasium.Env):
    """An `MDP` as an environment. It terminates in a terminal state, and truncates at an episode's length.

    `info["action_mask"]` marks the allowed actions. A masked action leaves the state as it is, pays the MDP's
    lowest reward, and sets `info["masked"]`. Whatever the model observes of a step is in `info` too, by its name.
    """

    def __init__(self, mdp: MDP) -> None:
        if not isinstance(mdp, MDP):
            raise TSMDPError(f"MDPEnv needs an MDP, such as family.at(...), not a {type(mdp).__name__}")
        require_discrete_time("a Gymnasium environment", mdp)
        self._mdp, self._state, self._stage = mdp, mdp.start_state, 0
        self.observation_space, self.action_space = Discrete(mdp.num_states), Discrete(mdp.num_actions)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        """Begin an episode. It gives the first state and the `info`."""
        super().reset(seed=_seed(seed))
        self._state, self._stage = self._mdp.start_state, 0
        if (starts := layout_of(self._mdp).start_probs) is not None:
            self._state = int(self.np_random.choice(len(starts), p=starts))
        return self._observation, self._info(masked=False)

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        """The next state, the reward, whether it terminated or was truncated, and the `info`."""
        mdp = self._mdp
        row = self._state, whole_number("action", action, high=mdp.num_actions - 1)
        if not mdp.allowed[row]:
            return self._stepped(mdp.rewards[mdp.allowed].min(), True, {})
        successor, seen = layout_of(mdp).outcome(
            *row, self.np_random.choice(mdp.probs.shape[2], p=mdp.probs[row])
        )
        self._state, values = int(successor), values_of(layout_of(mdp), seen)
        noise, mean = mdp.reward_noise, mdp.rewards[row]
        reward = (
            self.np_random.random() < mean
            if isinstance(noise, str)
            else self.np_random.normal(mean, noise[row])
        )
        return self._stepped(
            values.get("reward", reward), False, {name: values[name].item() for name in values}
        )

    def _stepped(
        self, reward: Any, masked: bool, observed: dict[str, Any]
    ) -> tuple[int, float, bool, bool, dict[str, Any]]:
        layout, self._stage = layout_of(self._mdp), self._stage + 1
        ends = bool(layout.terminal[self._state]), self._stage >= (layout.length or np.inf)
        return self._observation, float(reward), *ends, observed | self._info(masked)

    @property
    def _observation(self) -> int:
        return layout_of(self._mdp).states.marked(self._state)

    def _info(self, masked: bool) -> dict[str, Any]:
        return {"action_mask": self._mdp.allowed[self._state].astype(np.int8), "masked": masked}


def from_env(env: gymnasium.Env, criterion: Criterion = None) -> MDP:
    """The MDP in the table `P` of a toy-text environment, such as FrozenLake, CliffWalking or Taxi.

    A state that ends an episode is made to stay in place and pay nothing. A wrapper or a subclass with a `step` or a
    `reset` of its own is refused, unless it is one of Gymnasium's that only limit the time, check, record or render.

    Args:
        criterion: the default is `Episodes`, with the environment's terminal states and time limit.
    """
    length, layer = None, env
    while isinstance(layer, gymnasium.Wrapper):
        if method := _own_method(layer):
            raise TSMDPError(
                f"the table P does not show what the wrapper {type(layer).__name__} does in its {method}; remove it, "
                "and make any change to the rewards or the moves in env.unwrapped.P"
            )
        if isinstance(layer, wrappers.TimeLimit):
            limit = layer.get_wrapper_attr("_max_episode_steps")
            length = min(limit, length or limit)
        layer = layer.env
    tables, terminal = tables_of(layer)
    if method := _own_method(layer):
        raise TSMDPError(
            f"the table P may not show what a {type(layer).__name__} does in its own {method}. Write it as a model, "
            "or if its tables do say it all, give types.SimpleNamespace(P=..., initial_state_distrib=...) in its "
            "place, with any time limit in criterion="
        )
    if criterion is None and (length or terminal.any()):
        criterion = Episodes(length, terminal)
    return MDP(**tables, criterion=criterion)


def _own_method(layer: Any) -> str | None:
    """Return "step" or "reset" if this environment or wrapper has one that is not known to follow the table."""
    for name in ("step", "reset"):
        known = [getattr(kind, name) for kind in _FAITHFUL]
        if hasattr(layer, name) and (name in vars(layer) or getattr(type(layer), name, None) not in known):
            return name
    return None


def run_agent(
    agent: Agent,
    env: gymnasium.Env,
    *,
    steps: int,
    seed: int | None = None,
    terminal: str = "visit",
    check_rewards: bool = True,
) -> np.ndarray:
    """Let `agent` control a discrete environment, resetting it whenever an episode ends.

    If the model has episodes, one ends when either the model or the environment says so. But it is an error
    if the environment truncates one before the model's length, since the agent has planned for the steps that remain.
    Whatever the model observes of a step is read from the environment's `info`, by its name.

    Args:
        steps: how many times to call `env.step`.
        seed: for the first reset.
        terminal: how a model of the long-run average, in which time never stops, sees a termination.
            `"visit"`: the agent moves to
            the terminal state, and from there to the state after the reset. `"skip"`: it moves straight to
            the state after the reset. A reset after a truncation is never observed as a transition.
        check_rewards: whether it is an error if the environment has clearly paid more or less than a model with
            fixed rewards says. False says that the model's rewards are the ones to plan for.

    Returns:
        The environment's reward at each step.
    """
    if terminal not in ("visit", "skip"):
        raise unknown("value of terminal", terminal, ("visit", "skip"))
    mdp = agent.learner.mdp
    require_discrete_time("a Gymnasium environment", mdp)
    first_state = _first_index("observation", env.observation_space, mdp.num_states)
    first_action = _first_index("action", env.action_space, mdp.num_actions)
    steps, learns = whole_number("steps", steps), agent.rewards is not None
    require_memory(2 * steps, f"the rewards of {steps:,} steps", "call run_agent again and again instead")
    rewards, rows = np.zeros(steps), np.zeros(steps, dtype=int)

    layout = layout_of(mdp)
    terminal = terminal if layout.criterion is None else "reset"

    def reset(seed: int | None = None) -> int:
        if layout.episodic:
            agent.end_episode()
        return Index(int(env.reset(seed=seed)[0]) - first_state)

    state = reset(_seed(seed))
    for step in range(len(rewards)):
        action = agent.act(state)
        observation, reward, terminated, truncated, info = env.step(action + first_action)
        rewards[step], reached = float(reward), Index(int(observation) - first_state)
        rows[step], paid = state * mdp.num_actions + action, rewards[step] if learns else None
        told = {"reward": reward} | info
        observed = {one.name: told[one.name] for one in layout.observed if one.name in told}
        if terminated and terminal == "skip":
            agent.observe(state, action, following := reset(), paid, observed=observed)
        else:
            agent.observe(state, action, reached, paid, observed=observed)
            if layout.length and truncated and not terminated and agent.stage:
                raise TSMDPError(
                    f"the environment cut an episode at {agent.stage:,} steps, short of the model's length, "
                    f"{layout.length:,}, so the agent plans for steps that it does not have; give Episodes the "
                    "environment's time limit, or raise that limit"
                )
            following = reset() if terminated or truncated or agent.stage == 0 else reached
        if terminated and terminal == "visit":
            try:
                agent.observe(
                    reached,
                    agent.act(reached),
                    following,
                    0.0 if learns else None,
                    observed=dict.fromkeys(observed),
                )
            except TSMDPError as error:
                raise TSMDPError(
                    f"{error}; a terminal state must lead to the states that a reset gives, or the model needs "
                    "criterion=tp.Episodes(...)"
                ) from None
        state = following
    if check_rewards and steps and not learns and (known := fixed_rewards(family_of(mdp))) is not None:
        statistics = added(
            np.zeros((*known.shape, 3)), np.divmod(rows, mdp.num_actions), statistics_of(rewards)
        )
        # A prize that has not come yet leaves no scatter. Gymnasium's are usually 1.
        unseen = _UNSEEN * max(1.0, np.abs(known.ravel()[rows]).max())
        if found := contradiction(
            layout, History._make([None, None, statistics, None, None]), known, known, unseen
        ):
            raise TSMDPError(
                f"the environment paid other rewards than the model: {found}, and the agent plans for the model's. "
                'Correct the model, let it learn the rewards with a site "R", or pass check_rewards=False if the '
                "model's rewards are the ones that count"
            )
    return rewards


def _seed(seed: Any) -> int | None:
    """Gymnasium takes only Python's own int."""
    return None if seed is None else whole_number("seed", seed, high=2**256)


def _first_index(kind: str, space: Any, size: int) -> int:
    if not isinstance(space, Discrete) or space.n != size:
        raise TSMDPError(
            f"the environment's {kind} space must be Discrete({size}), as in the model, not {space}"
        )
    return int(space.start)
