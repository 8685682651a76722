"""Algorithm 1 as one compiled loop that can stop and resume at any step. `simulate` and `Agent` both run it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tsmdp_ppl._algorithm import play_epoch
from tsmdp_ppl._io.runs_file import curves_of
from tsmdp_ppl._learners import state
from tsmdp_ppl._learners.base import Learner
from tsmdp_ppl._learners.known_rewards import informed
from tsmdp_ppl._learners.state import ENVIRONMENT_STREAM, AgentState
from tsmdp_ppl._model.data import STEP_WIDTH, as_step
from tsmdp_ppl._model.mdp import layout_of
from tsmdp_ppl._run.environment import Environment
from tsmdp_ppl._run.recorder import BLOCK, Position, Recorder, first_position, is_suboptimal
from tsmdp_ppl._sampling.sampler import SamplerState, aged
from tsmdp_ppl._util.compiler import Compiled
from tsmdp_ppl._util.errors import Fault
from tsmdp_ppl._util.memo import memoized
from tsmdp_ppl._util.precision import seed_words

MAX_CHECKPOINTS = 512
MAX_OBSERVED = 256


class Run(NamedTuple):
    agent: AgentState
    position: Position
    recorded: Array  # [] how many checkpoints have been passed
    records: Array  # [MAX_CHECKPOINTS, ...] the curves at each
    noise_key: Array  # [2]


class Chunk(NamedTuple):
    """What one call is to do: take in any steps that were played outside, and then play on.

    It plays in stretches. A stretch ends with an epoch, a block or a checkpoint, or after `longest` steps.
    """

    checkpoints: Any  # [MAX_CHECKPOINTS] ascending, with the horizon repeated to the end
    stretches: Any  # [] at most
    longest: Any = np.int64(BLOCK)
    stop: Any = np.int64(2**62)  # the time at which the environment stops being the true one
    observed: Any = np.zeros((MAX_OBSERVED, STEP_WIDTH))  # `step_numbers` in each row
    num_observed: Any = np.int64(0)


_Budgeted = tuple[Run, Array]  # and the stretches that are left


def start(
    learner: Learner, seed: int, environment: Environment, delay: int = 0, changes: bool = False
) -> Run:
    agent = state.start(learner, seed, delay)
    if changes:
        agent = agent._replace(memory=jax.tree.map(_forewarned, agent.memory, is_leaf=_is_sampler))
    layout = layout_of(learner.mdp)
    records, words = np.zeros((MAX_CHECKPOINTS, len(curves_of(layout)))), seed_words(seed, ENVIRONMENT_STREAM)
    fields = [
        agent,
        first_position(layout, environment),
        np.array(0),
        records,
        words,
    ]
    return entered(learner, Run._make(fields), environment)


def _is_sampler(node: Any) -> bool:
    return isinstance(node, SamplerState)


def _forewarned(node: Any) -> Any:
    """A changing truth moves the posterior faster than a chain expects. This changes only how often it is retuned."""
    return jax.tree.map(np.asarray, aged(node, 1.0)) if _is_sampler(node) else node


def entered(learner: Learner, run: Run, environment: Environment) -> Run:
    """The run, in NumPy, once this has become the true environment. Any epoch goes on."""
    agent = run.agent._replace(memory=informed(learner, run.agent.memory, environment.rewards[..., 0]))
    position = run.position._replace(suboptimal=np.asarray(is_suboptimal(agent.policy, environment)))  # type: ignore[arg-type]
    return run._replace(agent=agent, position=position)


@memoized
def compiled(learner: Learner, stacked: bool) -> Compiled:
    """`advance` for this learner, and for one run or a stack of them, whatever the horizon, truth or seed."""
    function = functools.partial(advance, learner)
    return Compiled(jax.vmap(function, (0, 0, None)) if stacked else function)


def advance(learner: Learner, run: Run, environment: Environment, chunk: Chunk) -> Run:
    def take_in(index: Array, agent: AgentState) -> AgentState:
        return state.update(learner, agent, as_step(chunk.observed[index], agent.history))

    def repeat(play: Callable[[_Budgeted], _Budgeted], stop: Array, carry: _Budgeted) -> _Budgeted:
        def may_go_on(carry: _Budgeted) -> Array:
            run, left = carry
            return (run.agent.clock.time < stop) & (left > 0) & (run.position.fault == Fault.NONE)

        return lax.while_loop(may_go_on, play, carry)

    def block(carry: _Budgeted) -> _Budgeted:
        number = carry[0].agent.clock.time // BLOCK
        recorder = Recorder(learner, environment, run.noise_key, number)
        end = jnp.minimum((number + 1) * BLOCK, last)
        return repeat(functools.partial(to_checkpoint, recorder, end), end, carry)

    def to_checkpoint(recorder: Recorder, end: Array, carry: _Budgeted) -> _Budgeted:
        checkpoint = chunk.checkpoints[carry[0].recorded]
        stop = jnp.minimum(end, checkpoint)
        run, left = repeat(functools.partial(stretch, recorder, stop), stop, carry)
        position, clock = run.position, run.agent.clock
        curves = position.totals, position.policy_steps, clock.epochs, position.elapsed, clock.episodes
        record = jnp.hstack(jax.tree.leaves(curves))
        records = lax.dynamic_update_index_in_dim(run.records, record, run.recorded, 0)
        passed = run.agent.clock.time == checkpoint
        return run._replace(records=records, recorded=run.recorded + passed), left

    def stretch(recorder: Recorder, stop: Array, carry: _Budgeted) -> _Budgeted:
        run, left = carry
        until = jnp.minimum(stop, run.agent.clock.time + chunk.longest)
        agent, position = play_epoch(learner, recorder, run.agent, run.position, until)
        steps = agent.clock.time - run.agent.clock.time
        position = position._replace(policy_steps=position.policy_steps + position.suboptimal * steps)
        return run._replace(agent=agent, position=position), left - 1

    run = run._replace(agent=lax.fori_loop(0, chunk.num_observed, take_in, run.agent))
    last = jnp.minimum(chunk.checkpoints[-1], chunk.stop)
    return repeat(block, last, (run, chunk.stretches))[0]
