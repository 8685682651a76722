"""`Agent`: a learner in charge of a real system."""

import numbers
import os
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from tsmdp_ppl._base.checks import read_only, whole_number
from tsmdp_ppl._base.errors import TSMDPError, warn
from tsmdp_ppl._base.precision import float64
from tsmdp_ppl._drivers import agent_file
from tsmdp_ppl._drivers.progress import Clock, Progress, raise_on_fault, start, tick
from tsmdp_ppl._drivers.stepper import MAX_STEPS, catch_up
from tsmdp_ppl._learners.base import History, Learner, require_learner
from tsmdp_ppl._model.family import ParametricMDP

_INTEGERS = (int, np.integer)


class Agent:
    """Live control, one step at a time, with the same functions that `simulate` compiles into its loop.

    States and actions are indices or the model's names. A call that raises leaves the agent unchanged.

    Args:
        learner: such as `TSMDP(mdp)`.
        seed: fixes the agent's random draws.
        counts: transitions observed earlier, from `read_log` or `mdp.counts`.
        rewards: their reward statistics `[S, A, 3]`, if the model learns from rewards.
    """

    # A compiled call costs far more than a step's arithmetic, so steps wait in `_pending` until the learner's
    # state is needed. Only the clock and the visits, which tell when the epoch ends, are kept up to date.
    _settled: Progress
    _pending: list[tuple[float, ...]]
    _clock: Clock
    _visits: np.ndarray

    @float64
    def __init__(
        self,
        learner: Learner,
        *,
        seed: int = 0,
        counts: ArrayLike | None = None,
        rewards: ArrayLike | None = None,
    ) -> None:
        require_learner("Agent", learner)
        progress = start(learner, whole_number("seed", seed))
        batch = None if counts is None and rewards is None else _batch(learner.mdp, counts, rewards)
        self._attach(learner)
        self._settled, self._pending = progress, []
        self._adopt(self._begun(batch=batch))

    @classmethod
    @float64
    def load(cls, path: str | os.PathLike[str], learner: Learner) -> "Agent":
        """The agent that `save` wrote. `learner` must be the same algorithm, on the same model."""
        require_learner("Agent.load", learner)
        progress, agent = agent_file.read(path, learner), cls.__new__(cls)
        agent._attach(learner)
        agent._adopt(catch_up(learner, progress, []))
        return agent

    def act(self, state: int | str) -> int:
        """The index of the action that this epoch's policy advises. It changes nothing."""
        return int(self._policy[self._state("state", state)])

    def observe(
        self, state: int | str, action: int | str, next_state: int | str, reward: float | None = None
    ) -> None:
        """Learn from a transition, whichever action was really taken. If the epoch ends, the next begins.

        `reward` is needed if the model learns from rewards, and is otherwise ignored.
        """
        seen = self._state("state", state), self._action(action), self._state("next_state", next_state)
        earned = self._reward(reward) if self._learner.mdp._program.reward_law else 0.0
        # A normal reward rules no parameter value out, so it needs no vetting.
        outcome = (*seen, earned if self._learner.mdp._program.reward_law == "bernoulli" else None)
        if outcome not in self._slots:
            self._slots[outcome] = self._vetted_slot(*outcome)
        if len(self._pending) == MAX_STEPS:
            self._settled, self._pending = self._progress, []
        row = seen[:2]
        step, visits = (*row, self._slots[outcome], seen[2], earned), self._visits.item(row) + 1
        clock = tick(self._learner, self._clock, seen[2], visits, self._settled.visits_before.item(*row))
        if clock.ended:
            self._adopt(self._begun(step))
        else:
            self._pending.append(step)
            self._clock, self._visits[row] = clock, visits

    def add_counts(self, counts: ArrayLike, rewards: ArrayLike | None = None) -> None:
        """Learn from a batch of transitions that the agent has not seen, and begin a new epoch."""
        self._adopt(self._begun(batch=_batch(self._learner.mdp, counts, rewards)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the agent's whole state. A crash leaves any earlier file at `path` as it was."""
        agent_file.write(path, self._learner, self._progress)

    @property
    def learner(self) -> Learner:
        return self._learner

    @property
    def counts(self) -> np.ndarray:
        """J: every transition observed or added."""
        return np.array(self._progress.history.counts)

    @property
    def rewards(self) -> np.ndarray | None:
        """R: the count, sum and sum of squares of each row's rewards, if the model learns from them."""
        return jax.tree.map(np.array, self._progress.history.rewards)

    @property
    def epoch(self) -> int:
        """The number of the current epoch, from 1."""
        return int(self._clock.epochs)

    @property
    @float64
    def draw(self) -> dict[str, np.ndarray]:
        """This epoch's parameters, by site."""
        return self._learner._draw(self._progress.memory)

    @property
    def policy(self) -> np.ndarray:
        """[S]: this epoch's policy."""
        return self._policy

    @property
    def health(self) -> dict[str, Any]:
        """The sampler's diagnostics, and the number of epochs cut, since the agent was first made."""
        return {"epochs_cut": int(self._progress.clock.cut), **self._learner._health(self._progress.memory)}

    def __repr__(self) -> str:
        learner = f"{type(self._learner).__name__} on {self._learner.mdp.name}"
        return f"Agent({learner}: epoch {self.epoch:,}, {self.counts.sum():,} transitions)"

    def _attach(self, learner: Learner) -> None:
        self._learner, self._layout = learner, learner.mdp._layout
        self._slots: dict[tuple[int, int, int, float | None], int] = {}
        self._warned: set[str] = set()

    @property
    def _progress(self) -> Progress:
        return catch_up(self._learner, self._settled, self._pending) if self._pending else self._settled

    @float64
    def _begun(self, *steps: tuple[float, ...], batch: History | None = None) -> Progress:
        """The state at the start of the next epoch, if that came after these further steps and counts."""
        progress = catch_up(self._learner, self._settled, [*self._pending, *steps], begin=True, batch=batch)
        raise_on_fault(self._learner, progress)
        return progress

    def _adopt(self, progress: Progress) -> None:
        """Warnings come first, since a filter may turn them into errors."""
        clock = Clock._make(field.item() for field in progress.clock)
        for concern in self._learner._concerns(self._learner._health(progress.memory), int(clock.epochs)):
            if concern not in self._warned:
                self._warned.add(concern)
                warn(f"by epoch {clock.epochs}, {concern}")
        self._settled, self._pending, self._clock = progress, [], clock
        self._visits, self._policy = np.array(progress.history.visits), read_only(np.array(progress.policy))

    def _vetted_slot(self, state: int, action: int, next_state: int, reward: float | None) -> int:
        """Where an outcome that is new to this agent is counted, if it can be."""
        mdp = self._learner.mdp
        slot = int(mdp._possible_slots(*np.array([[state], [action], [next_state]]))[0])
        if slot < 0:
            raise TSMDPError(mdp._impossible(state, action, next_state))
        if reward is not None or not mdp._outcomes("assured")[state, action, slot]:
            # Some parameter values rule it out. If earlier data rule out the rest, no later epoch could begin.
            batch = jax.tree.map(np.zeros_like, self._settled.history)
            batch.counts[state, action, slot] = 1
            if reward is not None:
                batch.rewards[state, action] = 1, reward, reward**2
            try:
                self._begun(batch=batch)
            except TSMDPError as error:
                label = self._layout.transition_label(state, action, next_state)
                paying = "" if reward is None else f" with reward {reward:g}"
                raise TSMDPError(f"{label}{paying} was refused at {error}") from None
        return slot

    def _reward(self, reward: Any) -> float:
        if not (isinstance(reward, numbers.Real) and abs(float(reward)) < 1e150):
            raise TSMDPError(f"this model learns from rewards, so observe needs a finite one, not {reward!r}")
        if self._learner.mdp._program.reward_law == "bernoulli" and reward not in (0, 1):
            raise TSMDPError(f"the model expects a reward of 0 or 1, not {reward!r}")
        return float(reward)

    def _state(self, name: str, value: Any) -> int:
        return _index(name, value, len(self._policy), self._layout.state_indices)

    def _action(self, value: Any) -> int:
        return _index("action", value, self._layout.allowed.shape[1], self._layout.action_indices)


def _batch(mdp: ParametricMDP, counts: Any, rewards: Any) -> History:
    checked: Any = mdp._checked_counts(counts)
    statistics: Any = mdp._checked_rewards(rewards)
    return History(checked, checked.sum(axis=-1), statistics)


def _index(name: str, value: Any, size: int, parse: Any) -> int:
    if not (isinstance(value, _INTEGERS) and 0 <= value < size):
        value = parse(name, value)
        if value.ndim:
            raise TSMDPError(f"{name} must be one index or name, not an array of shape {value.shape}")
    return int(value)
