"""The compiled loop as a live agent uses it: with steps that were played outside, and none of its own."""

from collections.abc import Sequence

import jax
import numpy as np

from tsmdp_ppl._algorithm import TSMDP
from tsmdp_ppl._learners.base import Learner
from tsmdp_ppl._learners.diagnostics import fault_error, is_unverified
from tsmdp_ppl._learners.policies import drawn_action
from tsmdp_ppl._learners.state import AgentState
from tsmdp_ppl._model.data import History
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._run import loop
from tsmdp_ppl._run.environment import Environment, blank_environment
from tsmdp_ppl._util.compiler import Compiled
from tsmdp_ppl._util.errors import TSMDPError
from tsmdp_ppl._util.memo import memoized
from tsmdp_ppl._util.precision import float64, to_numpy

_DRAWN_ACTION = Compiled(drawn_action, brief=True)
_CARRYING_ON = (
    "A running agent is as it was before this call: save it, move it to the mended model with Agent.migrate, and "
    "repeat the call there"
)


@float64
def catch_up(
    learner: Learner, agent: AgentState, steps: Sequence[tuple[float, ...]], *, begin: bool
) -> AgentState:
    """Take in up to `MAX_OBSERVED` steps of one epoch. With `begin`, begin the next if that one has ended."""
    run, environment, chunk = _prepared(learner)
    table = np.zeros(chunk.observed.shape)
    table[: len(steps)] = np.reshape(steps, (-1, table.shape[1]))
    chunk = chunk._replace(stretches=np.int64(begin), observed=table, num_observed=np.int64(len(steps)))
    run = loop.compiled(learner, False)(run._replace(agent=agent), environment, chunk)
    if fault := np.asarray(run.position.fault):
        error = fault_error(learner, run.agent, fault)
        raise TSMDPError(f"{error}. {_CARRYING_ON}") if is_unverified(fault) else error
    return jax.tree.map(np.asarray, run.agent)


@float64
def absorb(learner: Learner, agent: AgentState, batch: History, weights: History | None = None) -> AgentState:
    """Add observations from outside the run, which ends the epoch. `weights` is what a half-life has left of them."""
    memory = agent.memory
    if absorbing := _absorb(learner):
        memory = to_numpy(absorbing(memory, batch if weights is None else weights))
    history, clock = jax.tree.map(np.add, agent.history, batch), agent.clock._replace(ended=np.array(True))  # type: ignore[arg-type]
    return agent._replace(memory=memory, history=history, clock=clock)


@float64
def live_action(chances: np.ndarray, words: np.ndarray, time: object) -> int:
    """The action that a simulation would draw."""
    return int(_DRAWN_ACTION(chances, words, np.asarray(time)))


@memoized
def _absorb(learner: Learner) -> Compiled | None:
    """None if there is nothing to compile."""
    method = type(learner).absorb
    idle = method is Learner.absorb or (
        method is TSMDP.absorb and getattr(learner, "half_life", None) is None
    )
    return None if idle else Compiled(learner.absorb)


@memoized
def _prepared(learner: Learner) -> tuple[loop.Run, Environment, loop.Chunk]:
    environment, never = blank_environment(family_of(learner.mdp)), np.full(loop.MAX_CHECKPOINTS, 2**62)
    arguments = loop.start(learner, 0, environment), environment, loop.Chunk(never, np.int64(0), np.int64(0))
    loop.compiled(learner, False).prepare(*arguments)
    return jax.device_put(arguments)
