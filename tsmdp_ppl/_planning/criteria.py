"""The paper's c^OPT(theta) under each criterion, as objects that run under `jit` and `vmap`."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from tsmdp_ppl._jax.flow import when
from tsmdp_ppl._jax.trees import pytree, static
from tsmdp_ppl._layout.policy_forms import chances_of
from tsmdp_ppl._planning import dense, discounted, occupancy, sums, sweeps
from tsmdp_ppl._planning.chains import gains_of, visits
from tsmdp_ppl._planning.elimination import best_in_class, eliminate
from tsmdp_ppl._planning.graph import Occupancy, Optimum, Plan, PlanningGraph, Tables
from tsmdp_ppl._planning.iteration import action_values, iterate, value_iteration
from tsmdp_ppl._planning.stages import backward_induction, staged_visits
from tsmdp_ppl._planning.sweeps import EARLY_ROUNDS, Estimate

_FIRST_BACKUPS = 30
WORKING_COPIES = 14
_SAME_GAIN = 1e-9  # for rewards of about 1


@pytree
class Planner(abc.ABC):
    """A criterion on a graph. It knows nothing of any model, so all MDPs of one shape share its compiled code."""

    graph: PlanningGraph
    afresh: Any  # [] whether `replan` ignores the last plan

    @abc.abstractmethod
    def plan(self, tables: Tables, guess: Array) -> Optimum:
        """Return the optimum, with its gaps. Ties go to the lowest action, or to the first policy of a class."""

    @abc.abstractmethod
    def _follow(self, tables: Tables, policy: Array) -> tuple[Array, Array]:
        """Do what `evaluate` does, for a policy that names its actions."""

    @abc.abstractmethod
    def _visits(self, tables: Tables, start: Array) -> tuple[Array, Array, Array]:
        """Return an `Occupancy`'s time and passing by state, and its `unverified`, where there is one action."""

    def first_guess(self, tables: Tables) -> Array | None:
        """Return `[S]`: the greedy policy after a few backups of value iteration, if a guess is of any use."""
        return None

    def replan(self, tables: Tables, last: Plan) -> tuple[Plan, Optimum]:
        """Plan from the policy of a `last` plan, such as that of a similar MDP."""

        def guessed(policy: Array) -> Array:
            return policy if (found := self.first_guess(tables)) is None else found

        found = self.plan(tables, when(self.afresh, guessed, last.policy))
        return Plan(found.policy, self.graph.from_start(found.values), ~found.unverified.any()), found

    def evaluate(self, tables: Tables, policy: Array) -> tuple[Array, Array]:
        """Return a policy's values `[S]`, and whether they could not be verified. Floats are chances `[S, A]`."""
        if policy.dtype.kind != "f":
            return self._follow(tables, policy)
        chain, mixed, _ = self._chain(tables, policy)
        return chain._follow(mixed, jnp.zeros(len(policy), dtype=int))

    def occupancy(self, tables: Tables, policy: Array, start: Array) -> Occupancy:
        """Return where a policy, or the chances `policy[S, A]`, lead from the chances `start[S]`."""
        chain, mixed, shares = self._chain(tables, policy)
        *by_state, unverified = chain._visits(mixed, start)
        time, passing = (jnp.where(shares > 0, shares * own[:, None], 0.0) for own in by_state)
        return Occupancy(time, time, passing, unverified)

    def _chain(self, tables: Tables, policy: Array) -> tuple["Planner", Tables, Array]:
        """Return the planner and the tables of a policy's chain, and each action's share of the steps."""
        (probs, rewards), graph, taken = tables, self.graph, None
        if policy.dtype.kind != "f":
            taken, policy = policy, 1.0 * chances_of(policy, rewards.shape[1])
        elif graph.timed:
            # An action is chosen at each jump, so its share of the time grows with the wait that it brings.
            policy = jnp.where(policy > 0, policy / probs[..., :-1].sum(axis=-1), 0.0)
            policy /= policy.sum(axis=1, keepdims=True)

        def joined(table: Any) -> Any:
            return (table if taken is None else table[jnp.arange(len(table)), taken]).reshape(
                len(table), 1, -1
            )

        # The policy's chain has one action. If that is left to chance, it has the slots of all.
        ordering = graph.ordering and graph.ordering._replace(cell=joined(graph.ordering.cell))
        allowed = jnp.ones((len(probs), 1), dtype=bool)
        chain = dataclasses.replace(
            graph, next_states=joined(graph.next_states), allowed=allowed, ordering=ordering
        )
        mixed = Tables(joined(policy[..., None] * probs), (policy * rewards).sum(axis=1, keepdims=True))
        return dataclasses.replace(self, graph=chain), mixed, policy

    def among(self, allowed: Array) -> "Planner":
        """Return the planner that may take only the actions `allowed[S, A]`."""
        return dataclasses.replace(self, graph=dataclasses.replace(self.graph, allowed=allowed))

    @property
    def numbers_held(self) -> int:
        """About how many numbers one plan works on."""
        lanes = 0 if self.graph.ordering is None else len(self.graph.ordering.lanes)
        return WORKING_COPIES * (len(self.graph.allowed) * lanes + self.graph.next_states.size)

    def _visits_by(
        self, iterated: Callable[[], tuple[Array, Array]], exactly: Callable[..., Any]
    ) -> tuple[Array, Array, Array]:
        """On a wide graph, eliminate only if the `iterated` visits come with a flag that they were not found."""
        if not self.graph.wide:
            return exactly()
        time, solved = iterated()
        found = time, jnp.zeros(len(time)), ~solved
        return found if self.graph.ordering is None else when(~solved, exactly, found)

    def _follow_by_planning(self, tables: Tables, policy: Array) -> tuple[Array, Array]:
        found = self.among(policy[:, None] == jnp.arange(tables.rewards.shape[1])).plan(tables, policy)
        return found.values, found.unverified.any()


@pytree
class Average(Planner):
    """The long-run average reward."""

    thin: bool = static(False)  # whether `solve` gets a head start from sparse factors

    def plan(self, tables: Tables, guess: Array, bias: Array | None = None) -> Optimum:
        """On a wide graph, it also starts from any `bias[S]`."""

        def exactly(_: Any = None) -> Optimum:
            return eliminate(self.graph, *tables, guess)

        if not self.graph.wide:
            return exactly()
        found = iterate(self.graph, *tables, guess, bias)
        return found if self.graph.ordering is None else when(found.unverified.any(), exactly, found)

    def first_guess(self, tables: Tables) -> Array | None:
        graph, (probs, rewards) = self.graph, tables
        rewards = rewards - jnp.where(graph.allowed, rewards, -jnp.inf).max()
        values = value_iteration(graph, probs, rewards, jnp.zeros(len(rewards)), _FIRST_BACKUPS)
        return action_values(graph, probs, rewards, values).argmax(axis=1)

    def _follow(self, tables: Tables, policy: Array) -> tuple[Array, Array]:
        if self.graph.wide or self.graph.ordering is None:
            return self._follow_by_planning(tables, policy)
        return gains_of(self.graph.ordering, *tables, policy), jnp.array(False)

    def _visits(self, tables: Tables, start: Array) -> tuple[Array, Array, Array]:
        graph, size = self.graph, len(start)

        def iterated() -> tuple[Array, Array]:
            shares, solved = occupancy.long_run_shares(tables.probs[:, 0], graph.next_states[:, 0])
            # A small residual proves little if the chain mixes slowly. So they must also give the verified gain of
            # some arbitrary rewards, which exists only if there is one closed class.
            marks = 2 + jnp.cos(jnp.arange(size) ** 2 % 100_003)
            found = iterate(graph, tables.probs, marks[:, None], jnp.zeros(size, dtype=int))
            return shares, solved & ~found.unverified.any() & (
                abs(shares @ marks - found.values[0]) <= _SAME_GAIN
            )

        def exactly(_: Any = None) -> tuple[Array, Array, Array]:
            assert graph.ordering is not None
            passing, lasting = visits(graph.ordering, tables.probs, jnp.zeros(size), start)
            return lasting, passing, jnp.array(False)

        return self._visits_by(iterated, exactly)


@pytree
class DenseAverage(Average):
    """The long-run average reward of a dense kernel in which most moves have a chance."""

    def plan(self, tables: Tables, guess: Array, bias: Array | None = None) -> Optimum:
        found = dense.plan(self.graph, *tables)
        return when(found.unverified.any(), lambda _: eliminate(self.graph, *tables, guess), found)

    def first_guess(self, tables: Tables) -> None:
        return None


@pytree
class BestInClass(Average):
    """The long-run average reward, among a few given policies."""

    policies: Any = None  # [C, S]

    def plan(self, tables: Tables, guess: Array, bias: Array | None = None) -> Optimum:
        return best_in_class(self.graph, self.policies, *tables)

    def first_guess(self, tables: Tables) -> None:
        return None


@pytree
class DiscountedSum(Planner):
    """The sum of the rewards under a discount that is below 1, until any terminal state."""

    discount: Array  # []
    terminal: Array | None  # [S], or None if no state is

    def plan(self, tables: Tables, guess: Array) -> Optimum:
        return self._with_level(problem := self._problem(tables), discounted.plan(self.graph, problem, guess))

    def sweep(self, tables: Tables, start: Estimate, rounds: Any = EARLY_ROUNDS) -> tuple[Optimum, Estimate]:
        """Plan without elimination, and return the last estimate too. The result is unverified if that stalls."""
        found, estimate = sweeps.plan(self.graph, problem := self._problem(tables), start, rounds)
        return self._with_level(problem, found), estimate

    def _with_level(self, problem: sums.Problem, found: Optimum) -> Optimum:
        values = found.values + problem.level / (1 - self.discount)
        return found._replace(values=values, value_function=values)

    def first_guess(self, tables: Tables) -> Array | None:
        return discounted.first_guess(self.graph, self._problem(tables))

    def _follow(self, tables: Tables, policy: Array) -> tuple[Array, Array]:
        if self.graph.wide:
            return self._follow_by_planning(tables, policy)
        found = sums.by_elimination(self.graph, problem := self._problem(tables), policy)
        return found.values + problem.level / (1 - self.discount), jnp.array(False)

    def _visits(self, tables: Tables, start: Array) -> tuple[Array, Array, Array]:
        graph, problem = self.graph, self._problem(tables)

        def exactly(_: Any = None) -> tuple[Array, Array, Array]:
            assert graph.ordering is not None
            passing, lasting = visits(graph.ordering, problem.weights, problem.ending, start)
            return jnp.where(lasting > 0, jnp.inf, passing), jnp.zeros(len(start)), jnp.array(False)

        time, passing, unverified = self._visits_by(
            lambda: occupancy.discounted_visits(problem.weights[:, 0], graph.next_states[:, 0], start),
            exactly,
        )
        return time if self.terminal is None else time * ~self.terminal, passing, unverified

    def _problem(self, tables: Tables) -> sums.Problem:
        return sums.make_problem(self.graph, tables, self.discount, self.terminal)


@pytree
class UntilTerminal(DiscountedSum):
    """The undiscounted sum of the rewards, which only a terminal state ends."""

    exits: Array  # [S] actions that lead towards one, if every possible slot has a chance

    def plan(self, tables: Tables, guess: Array) -> Optimum:
        return discounted.until_terminal(self.graph, self._problem(tables), guess, self.exits)

    def _follow(self, tables: Tables, policy: Array) -> tuple[Array, Array]:
        return discounted.episode_values(self.graph, self._problem(tables), policy), jnp.array(False)


@pytree
class FiniteHorizon(DiscountedSum):
    """The sum of the rewards in an episode of at most `length` steps."""

    length: int = static(1)

    def plan(self, tables: Tables, guess: Array) -> Optimum:
        return backward_induction(self.graph, self._problem(tables), self.discount, self.length)

    def first_guess(self, tables: Tables) -> None:
        return None

    def _follow(self, tables: Tables, policy: Array) -> tuple[Array, Array]:
        only = jnp.broadcast_to(policy, (self.length, len(tables.rewards)))
        found = backward_induction(self.graph, self._problem(tables), self.discount, self.length, only)
        return found.values, found.unverified.any()

    def occupancy(self, tables: Tables, policy: Array, start: Array) -> Occupancy:
        """The policy may also be `[length, S]`."""
        time = staged_visits(self.graph, self._problem(tables), self.length, policy, start)
        time = time if self.terminal is None else time * ~self.terminal[:, None]
        return Occupancy(time, time, 0 * time, jnp.array(False))

    @property
    def numbers_held(self) -> int:
        return super().numbers_held + WORKING_COPIES * self.length * self.graph.allowed.size
