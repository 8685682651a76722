"""`Agent`: a learner in charge of a real system."""

import numbers
import os
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from tsmdp_ppl._evidence import terms
from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._evidence.records import make_records
from tsmdp_ppl._io import agent_file
from tsmdp_ppl._io.logs.evidence import history_of, objection
from tsmdp_ppl._io.logs.reader import Log
from tsmdp_ppl._jax.precision import float64
from tsmdp_ppl._jax.trees import to_numpy
from tsmdp_ppl._layout.outcomes import given_levels
from tsmdp_ppl._learners.base import Learner, current_draw, require_learner, rule_of
from tsmdp_ppl._learners.clock import Clock, tick
from tsmdp_ppl._learners.diagnostics import health_of
from tsmdp_ppl._learners.epochs import Episode
from tsmdp_ppl._learners.known_rewards import needs_truth
from tsmdp_ppl._learners.state import AgentState, first_agent
from tsmdp_ppl._learners.thompson import TSMDP
from tsmdp_ppl._model.data import checked_history, shown_counts
from tsmdp_ppl._model.paid_rewards import spanning_values
from tsmdp_ppl._model.support import assured
from tsmdp_ppl._model.tally import IMPOSSIBLE, SPAN, slots_of, why_not
from tsmdp_ppl._model.visibility import require_learnable
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._run import agent_concerns
from tsmdp_ppl._run.live import MAX_PENDING, absorb, batch_of, live_action, next_epoch, take_in
from tsmdp_ppl._util.checks import finite_number, read_only, whole_number
from tsmdp_ppl._util.errors import TSMDPError

_Named = int | str | Mapping[str, Any]


class Agent:
    """Live control, one step at a time, by the programs that `simulate` draws and plans with.

    States and actions are indices, the model's names, or dicts of its variables. A call that raises leaves the
    agent unchanged.

    Args:
        learner: such as `TSMDP(mdp)`.
        seed: fixes the agent's random draws.
        counts: transitions observed earlier: a `Log`, a `History`, or counts from `read_log` or `mdp.counts`.
        rewards: their reward statistics `[S, A, 3]`, if the model learns from rewards.
        times: the time that they spent in each row `[S, A]`, in continuous time.
    """

    # A compiled call costs far more than a step's arithmetic, so steps wait in `_pending` until the learner's
    # state is needed. Only the clock and the visits, which tell when the epoch ends, are kept up to date.
    _settled: AgentState
    _pending: list[tuple[float, ...]]
    _clock: Clock
    _visits: np.ndarray
    _reached: int | None  # by the last step, if that is known

    @float64
    def __init__(
        self,
        learner: Learner,
        *,
        seed: int = 0,
        counts: ArrayLike | Log | History | None = None,
        rewards: ArrayLike | None = None,
        times: ArrayLike | None = None,
    ) -> None:
        require_learner("Agent", learner)
        given = counts, rewards, times
        self._start(learner, seed, None if all(part is None for part in given) else _batch(learner, *given))

    @classmethod
    @float64
    def load(cls, path: str | os.PathLike[str], learner: Learner) -> "Agent":
        """Return the agent that `save` wrote. `learner` must be the same algorithm, on the same model.

        An agent that was saved under the epoch rule `"guarded"` keeps it, unless `learner` names a rule.
        """
        require_learner("Agent.load", learner)
        agent = cls.__new__(cls)
        agent._resume(*agent_file.read(path, learner))
        return agent

    @classmethod
    @float64
    def migrate(cls, path: str | os.PathLike[str], learner: Learner, *, seed: int = 0) -> "Agent":
        """Return a new agent, for a changed model or learner, that knows all that the saved one observed.

        States and actions are matched by name. An observation that the new model cannot hold is an error. Under a
        half-life each observation keeps its weight, so the saved agent must have had the same half-life.
        """
        require_learner("Agent.migrate", learner)
        family, half_life = family_of(learner.mdp), learner.half_life if isinstance(learner, TSMDP) else None
        (seen, weights), agent = agent_file.read_observations(path, family, half_life), cls.__new__(cls)
        agent._start(learner, seed, checked_history(family, seen.counts, *seen[2:]), weights)
        return agent

    def act(self, state: _Named) -> int:
        """Return the index of the action that this epoch's policy advises. It changes nothing.

        A stochastic policy's action is drawn, and stays the same until the next step is observed.
        """
        at = self._states.index("state", state)
        chosen = self._policy[self._clock.stage, at] if self._layout.length else self._policy[at]
        action = live_action(chosen, self._settled.key, self._clock.time) if chosen.ndim else int(chosen)
        return self._actions.marked(action)

    def observe(
        self,
        state: _Named,
        action: _Named,
        next_state: _Named,
        reward: float | None = None,
        *,
        observed: Mapping[str, Any] | None = None,
        duration: float | None = None,
        same_episode: bool = False,
    ) -> None:
        """Learn from a transition, whichever action was really taken. If the epoch ends, the next begins.

        `reward` is needed if the model learns from rewards. Otherwise it is refused, unless it is the model's own.
        `observed` has a value for each name that the model observes, or None for one that was not recorded.
        `duration` is needed in continuous time: how long the system was in `state`. Where episodes have a length, a
        step in mid-episode must begin where the last one led, unless `same_episode` says that the state was moved.
        """
        left, reached = self._states.index("state", state), self._states.index("next_state", next_state)
        seen = left, self._actions.index("action", action), reached
        if self._clock.stage is not None:
            self._require_in_episode(seen[0], same_episode)
        measured = self._reward(reward) if self._family.program.reward_law else 0.0
        if self._layout.timed or duration is not None:
            measured = self._duration(duration)
        levels = self._levels(observed, reward) if observed is not None or self._layout.observed else ()
        # A normal reward rules no parameter value out, so it needs no vetting.
        outcome = (*seen, levels, measured if self._family.program.reward_law == "bernoulli" else None)
        if outcome not in self._slots:
            self._slots[outcome] = self._vetted_slot(*outcome)
        if reward is not None and not self._family.program.reward_law:
            agent_concerns.require_models_reward(
                self._family, seen[:2], self._slots[outcome], reward, measured
            )
        if len(self._pending) == MAX_PENDING:
            self._settled, self._pending = self._current, []
        row = seen[:2]
        step, visits = (*row, self._slots[outcome], seen[2], measured), self._visits.item(row) + 1
        clock = tick(
            self._rule,
            self._layout,
            self._clock,
            seen[2],
            visits,
            self._settled.visits_before.item(*row),
        )
        if step[2] == SPAN:
            batch = batch_of(self._family, *seen, levels, measured)
            agent = absorb(self._learner, self._current, batch)._replace(clock=to_numpy(clock))
            self._adopt(next_epoch(self._learner, agent) if clock.ended else agent)
        elif clock.ended:
            self._adopt(
                next_epoch(
                    self._learner, take_in(self._learner, self._settled, [*self._pending, step], clock)
                )
            )
        else:
            self._pending.append(step)
            self._clock, self._visits[row] = clock, visits
        self._reached = seen[2]

    def end_episode(self) -> None:
        """Give up the current episode, as when the system was reset early. Between episodes it does nothing."""
        if not self._layout.episodic:
            raise TSMDPError("end_episode needs a model with criterion=tp.Episodes(...)")
        if self._clock.stage:
            agent, ends = self._current, {"stage": 0, "episodes": self._clock.episodes + 1}
            agent = agent._replace(clock=agent.clock._replace(**to_numpy(ends)))
            self._adopt(next_epoch(self._learner, agent) if isinstance(self._rule, Episode) else agent)

    @float64
    def add_counts(
        self,
        counts: ArrayLike | Log | History,
        rewards: ArrayLike | None = None,
        *,
        times: ArrayLike | None = None,
    ) -> None:
        """Learn from a `Log`, or from counts, of transitions that the agent has not seen, and begin a new epoch."""
        self._adopt(self._after(_batch(self._learner, counts, rewards, times)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the agent's whole state. A crash leaves any earlier file at `path` as it was."""
        agent_file.write(path, self._learner, self._current, self._reached)

    @property
    def learner(self) -> Learner:
        """The one that it was made with or, if it was loaded, that one under the rule that it was saved with."""
        return self._learner

    @property
    def counts(self) -> np.ndarray:
        """J: every transition observed or added, apart from longer steps, snapshots and partly seen steps."""
        return shown_counts((history := self._current.history).counts, history.spans)

    @property
    def history(self) -> History:
        """All that it has observed or been given, which `fit` and another agent take."""
        return to_numpy(self._current.history)

    @property
    def rewards(self) -> np.ndarray | None:
        """R: the count, sum and sum of squares of each row's rewards, if the model learns from them."""
        return jax.tree.map(np.array, self._current.history.rewards)

    @property
    def times(self) -> np.ndarray | None:
        """T: the time spent in each state and action, if the model is in continuous time."""
        return jax.tree.map(np.array, self._current.history.times)

    @property
    def epoch(self) -> int:
        """The number of the current epoch, from 1."""
        return int(self._clock.epochs)

    @property
    def stage(self) -> int | None:
        """The steps taken in the current episode, or None in a model without episodes."""
        return self._clock.stage

    @property
    def episodes(self) -> int | None:
        """How many episodes have ended, or None in a model without them."""
        return self._clock.episodes

    @property
    def draw(self) -> dict[str, np.ndarray]:
        """This epoch's parameters, by site."""
        return current_draw(self._learner, self._settled.memory)

    @property
    def policy(self) -> np.ndarray:
        """This epoch's policy: `[S]`, or `[length, S]` where episodes have a length.

        A stochastic one has a last axis for the chance of each action.
        """
        return self._actions.marked(self._policy)

    @property
    def health(self) -> dict[str, Any]:
        """The sampler's diagnostics, and the number of epochs cut, since the agent was first made."""
        return {"epochs_cut": self._clock.cut, **health_of(self._learner, self._current.memory)}

    def __repr__(self) -> str:
        learner = f"{type(self._learner).__name__} on {self._learner.mdp.name}"
        total = self.counts.sum() + terms.span_weight(self._settled.history)
        return f"Agent({learner}: epoch {self.epoch:,}, {total:,.0f} transitions)"

    def _start(
        self, learner: Learner, seed: int, batch: History | None, weights: History | None = None
    ) -> None:
        self._attach(learner)
        require_learnable(self._family)
        state = first_agent(learner, whole_number("seed", seed))
        state = state if batch is None else absorb(learner, state, batch, weights)
        self._adopt(next_epoch(learner, state))

    def _resume(self, learner: Learner, saved: AgentState, reached: int | None) -> None:
        self._attach(learner)
        self._adopt(next_epoch(learner, saved) if saved.clock.ended else saved)
        self._reached = reached

    def _attach(self, learner: Learner) -> None:
        self._learner, self._rule, self._family = learner, rule_of(learner), family_of(learner.mdp)
        self._layout = self._family.layout
        self._states, self._actions = self._layout.states, self._layout.actions
        self._slots: dict[tuple[Any, ...], int] = {}
        self._reached = None
        if needs_truth(learner):
            raise TSMDPError(
                f"an Agent has no truth whose rewards it could tell {type(learner).__name__}; give the learner "
                "rewards=, a table [S, A]"
            )
        agent_concerns.require_fitting_criterion(self._family)

    @property
    def _current(self) -> AgentState:
        return (
            take_in(self._learner, self._settled, self._pending, self._clock)
            if self._pending
            else self._settled
        )

    def _after(self, batch: History) -> AgentState:
        """Return the state at the start of the epoch that a batch would begin."""
        return next_epoch(self._learner, absorb(self._learner, self._current, batch))

    def _adopt(self, agent: AgentState) -> None:
        clock = jax.tree.map(lambda field: field.item(), agent.clock)
        self._settled, self._pending, self._clock = agent, [], clock
        self._visits, self._policy = np.array(agent.history.visits), read_only(np.array(agent.policy))

    def _levels(self, observed: Any, reward: Any) -> tuple[int, ...]:
        if reward is not None and any(variable.name == "reward" for variable in self._layout.observed):
            observed = {"reward": reward} | dict(observed or {})
        return tuple(given_levels(self._layout, observed, 1)[0].tolist())

    def _vetted_slot(
        self, state: int, action: int, next_state: int, levels: Any, reward: float | None
    ) -> int:
        """Return where an outcome that is new to this agent is counted, if it can be."""
        require_learnable(self._family)
        record = make_records(state, action, next_state, np.array([levels], dtype=int))
        if (slot := int(slots_of(self._family, record)[0])) == IMPOSSIBLE:
            raise TSMDPError(why_not(self._family, record, 0))
        if reward is not None or slot == SPAN or not assured(self._family)[state, action, slot]:
            # Some parameter values rule it out. If earlier data rule out the rest, no later epoch could begin.
            batch = batch_of(self._family, state, action, next_state, levels, reward)
            try:
                self._after(batch)
            except TSMDPError as error:
                label = self._layout.transition_label(state, action, next_state, levels)
                paying = "" if reward is None else f" with reward {reward:g}"
                raise TSMDPError(f"{label}{paying} was refused at {error}") from None
        return slot

    def _require_in_episode(self, state: int, same_episode: bool) -> None:
        if self._layout.terminal[state]:
            raise TSMDPError(
                f"{self._layout.state_label(state)} is terminal, so no step is taken from it. The reset is not a "
                "transition: go on from the next episode's first state"
            )
        reached = state if self._reached is None or same_episode else self._reached
        if self._layout.length and self._clock.stage and reached != state:
            raise TSMDPError(
                f"this step begins in {self._layout.state_label(state)}, but the last one led to "
                f"{self._layout.state_label(reached)} in mid-episode, so its stage is unknown. If a new episode began, "
                "call agent.end_episode() first. If steps were missed, observe them first. If only the state was "
                "moved, pass same_episode=True"
            )

    def _reward(self, reward: Any) -> float:
        if not (isinstance(reward, numbers.Real) and abs(float(reward)) < 1e150):
            raise TSMDPError(f"this model learns from rewards, so observe needs a finite one, not {reward!r}")
        if self._family.program.reward_law == "bernoulli" and reward not in (0, 1):
            raise TSMDPError(f"the model expects a reward of 0 or 1, not {reward!r}")
        return float(reward)

    def _duration(self, duration: Any) -> float:
        if not self._layout.timed:
            raise TSMDPError(
                "a duration was given, but the model is in discrete time; tp.jumps makes one that uses it"
            )
        return finite_number("duration=, the time that was spent in the state,", duration)


def _batch(learner: Learner, given: Any, rewards: Any, times: Any) -> History:
    history = history_of(family := family_of(learner.mdp), given, rewards, times)
    if isinstance(given, Log) and (refusal := objection(family, given, *spanning_values(family))):
        raise TSMDPError(refusal)
    return history
