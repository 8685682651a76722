"""The compiled programs of Algorithm 1, which every driver shares. That of the plan is in `_planning/planner.py`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._algorithm import Programs, Run, is_going, run_until
from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._jax.blocks import Lanes, for_each
from tsmdp_ppl._jax.compiler import Compiled
from tsmdp_ppl._jax.keys import as_key
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._learners.base import Learner, first_state, rule_of, strategy_of
from tsmdp_ppl._learners.epochs import lengthens
from tsmdp_ppl._learners.strategy import Drawer, Strategy
from tsmdp_ppl._model.program import Point
from tsmdp_ppl._planning.criteria import DenseAverage, Planner
from tsmdp_ppl._planning.planner import plan, usual_lanes
from tsmdp_ppl._run.environment import Environment
from tsmdp_ppl._run.simulator import Course, Simulator, opened, scored

_NUMBERS_IN_A_BLOCK = 2**18  # of the learners' states


@Compiled
def draw(drawer: Drawer, lanes: Lanes, due: Array, memory: Any, evidence: Any, key: Array) -> Any:
    """It knows the model and the sampler, and nothing of the planner, the epoch rule or the truth."""
    return for_each(
        functools.partial(_draw, drawer), lanes, due, (memory, evidence, key), (memory, None, None, None)
    )


@Compiled
def play(course: Course, lanes: Lanes, environment: Any, run: Run, stop: Array) -> Run:
    """Play the rest of each run's epoch. It knows the epoch rule and the truth, and nothing of the model's sites."""

    def one(environment: Environment, run: Run) -> Run:
        end = jnp.minimum(stop, run.clock.time + course.longest)
        run = opened(course.layout, environment, run)
        return scored(Simulator.play, lambda run: ~run.clock.ended, course, environment, run, end)

    return _for_each_run(one, lanes, environment, run, stop)._replace(plan=None)


@Compiled
def whole(
    drawer: Drawer, planner: Any, course: Course, lanes: Lanes, environment: Any, run: Run, stop: Array
) -> Run:
    """Run Algorithm 1 as one program, for a learner whose epochs cost less than a call from Python."""

    def one(environment: Environment, run: Run) -> Run:
        def epochs(simulator: Simulator, run: Run, end: Array) -> Run:
            def draw_alone(_: Array, *given: Any) -> Any:
                memory, tables, _, fault = _draw(drawer, *given)
                return memory, tables, None, fault

            def play_alone(run: Run, end: Array) -> Run:
                end = jnp.minimum(end, run.clock.time + course.longest)
                return simulator.play(opened(course.layout, environment, run), end)

            return run_until(
                Programs(draw_alone, lambda _, *given: planner.replan(*given)[0], play_alone), run, end
            )

        return scored(epochs, lambda run: run.fault == 0, course, environment, run, stop)

    return _for_each_run(one, lanes, environment, run, stop)


def _draw(drawer: Drawer, memory: Any, evidence: History, words: Array) -> Any:
    memory, tables, drawn = drawer.draw(memory, evidence, as_key(words))
    return memory, tables, drawn, drawn.info.fault


def _for_each_run(change: Callable[..., Run], lanes: Lanes, environment: Any, run: Run, stop: Array) -> Run:
    def one(environment: Environment, *fields: Any) -> Run:
        return change(environment, Run(*fields))

    return Run(*for_each(one, lanes, is_going(run, stop), (environment, *run), run))


def lanes_for(layout: Layout, memory: Any) -> Lanes:
    """Return the lanes of the separate programs. Every call copies a block's memory, so a large one goes alone."""
    usual = usual_lanes(layout)
    return (
        usual if usual.width * sum(map(np.size, jax.tree.leaves(memory))) <= _NUMBERS_IN_A_BLOCK else Lanes()
    )


def is_compiled_whole(learner: Learner) -> bool:
    """Tell whether a simulation should run `whole`. It should not where that would compile NUTS again, or the planner
    for a run of few epochs, unless no other program shares that planner.
    """
    if any(
        isinstance(state.last, Point) for state in strategy_of(learner).samplers(first_state(learner, False))
    ):
        return False
    planner = strategy_of(learner).planner
    is_shared = isinstance(planner, Planner) and not isinstance(planner, DenseAverage)
    return not (is_shared and lengthens(rule_of(learner)))


@functools.lru_cache(256)
def _on_device(due: bytes) -> Array:
    """The same runs are due nearly every time, and handing a program a NumPy array is slow."""
    return jax.device_put(np.frombuffer(due, dtype=bool))


class Separate:
    """The first two programs, for one learner and one shape of block."""

    def __init__(self, strategy: Strategy, lanes: Lanes, run: Run, **options: Any) -> None:
        (self._drawer, self._planner, *_), self._lanes = strategy, lanes
        due = np.zeros(lanes.width, dtype=bool)
        self._draw = draw.prepare(self._drawer, lanes, due, run.memory, run.evidence, run.key, **options)
        self._plan: Any = None

    def draw(self, due: np.ndarray, *given: Any) -> Any:
        return self._draw(self._drawer, self._lanes, _on_device(due.tobytes()), *given)

    def plan(self, due: np.ndarray, *given: Any) -> Any:
        given = _on_device(due.tobytes()), *given
        self._plan = self._plan or plan.prepare(self._planner, self._lanes, *given)
        return self._plan(self._planner, self._lanes, *given)[0]
