"""Algorithm 1 as a live agent runs it: the steps are played outside, so only the draw and the plan are programs."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from tsmdp_ppl._algorithm import Programs, Run, begin_epoch
from tsmdp_ppl._evidence import terms
from tsmdp_ppl._evidence.history import STEP_WIDTH, History, as_step
from tsmdp_ppl._evidence.records import make_records
from tsmdp_ppl._jax.blocks import block_of, unpack
from tsmdp_ppl._jax.compiler import Compiled
from tsmdp_ppl._jax.keys import numbered_words
from tsmdp_ppl._jax.memo import memoized
from tsmdp_ppl._jax.precision import float64
from tsmdp_ppl._jax.trees import picked, to_numpy
from tsmdp_ppl._learners.base import Learner, strategy_of
from tsmdp_ppl._learners.clock import Clock, begun
from tsmdp_ppl._learners.diagnostics import fault_code, fault_error, spares_the_data
from tsmdp_ppl._learners.drawing import Drawn
from tsmdp_ppl._learners.known_rewards import KnownRewards
from tsmdp_ppl._learners.policies import drawn_action
from tsmdp_ppl._learners.state import AgentState
from tsmdp_ppl._learners.strategy import Drawer
from tsmdp_ppl._learners.thompson import TSMDP
from tsmdp_ppl._model.data import empty_history
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.mdp import layout_of
from tsmdp_ppl._model.tally import added_up, merged, slots_of
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._run import programs
from tsmdp_ppl._util.errors import TSMDPError

MAX_PENDING = 256  # steps that are taken in at once
_DRAWN_ACTION = Compiled(drawn_action)
_CARRYING_ON = (
    "A running agent is as it was before this call: save it, move it to the mended model with Agent.migrate, and "
    "repeat the call there"
)


@float64
def next_epoch(learner: Learner, agent: AgentState) -> AgentState:
    """Return the agent at the start of a new epoch, or raise the fault of its draw or its plan."""
    strategy, layout = strategy_of(learner), layout_of(learner.mdp)
    lanes, last = (
        programs.lanes_for(layout, (agent.memory, agent.history.spans)),
        strategy.first_plan._replace(policy=agent.policy),
    )
    parts = agent.memory, agent.history, numbered_words(agent.key, agent.clock.epochs), last
    run = Run._make([*(block_of([part], lanes.width) for part in parts), *[None] * 4])
    separate = programs.Separate(strategy, lanes, run, shown=None)
    run = begin_epoch(Programs(separate.draw, separate.plan, None), np.arange(lanes.width) == 0, run)
    memory, plan = (unpack(picked(jax.tree.map(np.asarray, block), 0)) for block in (run.memory, run.plan))
    clock = to_numpy(begun(agent.clock._replace(ended=np.True_)))  # type: ignore[arg-type]
    if fault := fault_code(layout, plan, np.asarray(run.fault)[0]):
        error = fault_error(learner, memory, fault, f"epoch {clock.epochs}")
        raise TSMDPError(f"{error}. {_CARRYING_ON}") if spares_the_data(fault) else error
    return agent._replace(memory=memory, policy=plan.policy, visits_before=agent.history.visits, clock=clock)


@float64
def take_in(
    learner: Learner, agent: AgentState, steps: Sequence[tuple[float, ...]], clock: Clock
) -> AgentState:
    """Add up to `MAX_PENDING` rows of `step_numbers`, after which this is the clock."""
    memory, drawer, table = agent.memory, strategy_of(learner).drawer, np.zeros((MAX_PENDING, STEP_WIDTH))
    table[: len(steps)] = np.reshape(steps, (-1, STEP_WIDTH))
    if drawer.observes:
        like = jax.tree.map(lambda _: np.int64(0), agent.history.without_spans())
        memory = to_numpy(_observed(drawer, memory, table, np.int64(len(steps)), like))
    history = terms.add(agent.history, as_step(table[: len(steps)], agent.history))
    return agent._replace(memory=memory, history=history, clock=to_numpy(clock))


@Compiled
def _observed(drawer: Drawer, memory: Any, table: Array, count: Array, like: History) -> Any:
    return lax.fori_loop(
        0, count, lambda at, memory: drawer.observe(memory, as_step(table[at], like)), memory
    )


@float64
def absorb(learner: Learner, agent: AgentState, batch: History, weights: History | None = None) -> AgentState:
    """Add observations from outside the run. `weights` is what a half-life has left of them."""
    memory = agent.memory
    if batch.spans is not None and isinstance(learner, KnownRewards):
        raise TSMDPError(
            f"{type(learner).__name__} learns from whole single steps only, and these records hold longer steps, "
            "snapshots or missing values; use TSMDP, InformationDirected or CertaintyEquivalence"
        )
    if batch.spans is not None and isinstance(memory, Drawn) and memory.faded is not None:
        records = batch.spans.records._replace(since=batch.spans.records.since + memory.faded.time)
        batch = batch._replace(spans=batch.spans._replace(records=records))
    if absorbing := _absorb(learner):
        memory = to_numpy(absorbing(memory, (batch if weights is None else weights).without_spans()))
    return agent._replace(memory=memory, history=merged(family_of(learner.mdp), agent.history, batch))


def batch_of(
    family: Family, state: int, action: int, next_state: int, levels: Any, measured: float | None
) -> History:
    """Return the history of one step that may be partly seen. Any reward or duration is what was `measured`."""
    record, batch = (
        make_records(state, action, next_state, np.array([levels], dtype=int)),
        empty_history(family),
    )
    counts, spans = added_up(family, record, slots_of(family, record))
    if measured is not None:
        batch = terms.add(batch, as_step(np.array([state, action, 0, next_state, measured]), batch))
    batch.visits[state, action] = 1
    return batch._replace(counts=counts, spans=spans)


@float64
def live_action(chances: np.ndarray, words: np.ndarray, time: object) -> int:
    """Return the action that a simulation would draw."""
    return int(_DRAWN_ACTION(chances, words, np.asarray(time), brief=True))


@memoized
def _absorb(learner: Learner) -> Compiled | None:
    """Return None if there is nothing to compile."""
    method = type(learner).absorb
    idle = method is Learner.absorb or (
        method is TSMDP.absorb and getattr(learner, "half_life", None) is None
    )
    return None if idle else Compiled(learner.absorb)
