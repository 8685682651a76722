"""Planning, and evaluating a policy, at many values of the parameters."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax

from tsmdp_ppl._jax import flow
from tsmdp_ppl._jax.blocks import Lanes, block_of, pack, unpack
from tsmdp_ppl._jax.compiler import Compiled
from tsmdp_ppl._jax.memo import memoized
from tsmdp_ppl._jax.trees import Static, picked, pytree, to_numpy
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._model.batch import map_members
from tsmdp_ppl._model.family import Family, row
from tsmdp_ppl._model.program import Program
from tsmdp_ppl._planning.criteria import Planner
from tsmdp_ppl._planning.evaluation import total, weighted
from tsmdp_ppl._planning.graph import Occupancy, Plan, Tables, no_plan, unplanned
from tsmdp_ppl._planning.known import as_chances
from tsmdp_ppl._planning.members import (
    RowMeans,
    family_planner,
    member_tables,
    priced_tables,
    row_means,
    used_slots,
)
from tsmdp_ppl._planning.planner import plan, require_evaluated, starting_afresh, usual_lanes
from tsmdp_ppl._planning.sweeps import Estimate, from_nothing
from tsmdp_ppl._util.checks import require_memory

SUBSAMPLE = 200  # the draws on which a search tries each policy, and the most that go through one call
_NUMBERS_IN_A_CALL, _NUMBERS_KEPT = 2**24, 2**25
# Members share the cost of each step of an elimination, so a call may hold more numbers in order to take a few.
_FEW, _NUMBERS_FOR_A_FEW = 8, 2**27
_SLOTS_IN_A_SWEEP = 2**22  # of all the members in one call
_FOR_GOOD = 1e6  # the steps for which a lasting change of the gain counts, beside the bias


class Plans(NamedTuple):
    """The optimal policies of N members."""

    policy: Any  # [N, S]
    gain: Any  # [N], as in a `Plan`
    verified: Any  # [N]
    optimal: Any  # [N, S, A]
    values: Any  # [N, S], as in an `Optimum`
    gaps: Any  # [N, S, A], if they were asked for
    advantages: Any  # [N, S, A] what each action gains on the best, if that was asked for


def batch_planner(family: Family) -> Planner:
    """Return the planner for many members. Those of a finite family are planned just as `solve` would."""
    # For the average, iteration would fail on every draw of a model whose gain differs between states.
    for_draws = family.layout.discount < 1 and not family.is_finite
    return family_planner(family, False, True) if for_draws else family_planner(family, bool(family.grids))


class Members:
    """The MDPs at `size` values of a family's sites. Their tables are kept if they are few, and else made again.

    With `factors`, their reward is the sum of the model's and of some measures, each times its factor.
    """

    def __init__(
        self, family: Family, values: Mapping[str, Any], size: int, factors: Mapping[str, float] | None = None
    ) -> None:
        self._family, self._values, self._size, self._planner = family, values, size, batch_planner(family)
        self._factors = factors and {name: np.float64(factor) for name, factor in factors.items()}
        held = self._planner.numbers_held
        self._lanes = Lanes(min(size, width), True) if (width := flow.batch_size(held)) > 1 else None
        # One length whatever the size, so that the tables and the evaluation are compiled once for a family.
        fitting = max(_NUMBERS_IN_A_CALL // held, min(_NUMBERS_FOR_A_FEW // held, _FEW), 1)
        self._length = self._lanes.width if self._lanes else min(fitting, SUBSAMPLE)
        self._together = Static(bool(self._lanes) or not self._planner.graph.wide)
        self._kept: dict[int, Tables] = {}

    def plans(self, *, gaps: bool = False, advantages: bool = False) -> Plans:
        """Return each member's optimal plan, which says whether it is verified."""
        layout = self._family.layout
        numbers = (1 + gaps + advantages) * (layout.length or 1) * layout.allowed.size + layout.shape[0]
        require_memory(self._size * numbers, f"planning for {self._size:,} parameter values", "use fewer")
        may_sweep = layout.discount < 1 and self._planner.graph.wide and not self._lanes
        return (may_sweep and self._swept(gaps, advantages)) or self._by_planner(gaps, advantages)

    def _swept(self, gaps: bool, advantages: bool) -> Plans | None:
        """Return the plans by modified policy iteration, or None as soon as that stalls on one of them."""
        family, layout, graph, found = self._family, self._family.layout, self._planner.graph, []
        planner = dataclasses.replace(self._planner, graph=dataclasses.replace(graph, ordering=None))
        prices = (self._given(self._factors), self._factors) if self._factors else ()
        shared = planner, used_slots(family, bool(family.grids)), prices
        # Members that are near in one parameter tend to have nearly one solution.
        first = next(iter(self._values.values()), np.zeros(self._size))
        order = np.argsort(np.sum(first, axis=tuple(range(1, first.ndim))), kind="stable")
        length = max(1, min(_SLOTS_IN_A_SWEEP // graph.next_states.size, SUBSAMPLE))
        job, estimate = Static((length, gaps, advantages)), from_nothing(layout.allowed)
        for start in range(0, self._size, length):
            values = row(self._values, order[np.minimum(start + np.arange(length), self._size - 1)])
            estimate, plans = _sweep(layout, family.program, job, shared, values, estimate)
            found.append(to_numpy(plans))
            if not found[-1].verified.all():
                return None
        return picked(jax.tree.map(lambda *parts: np.concatenate(parts), *found), np.argsort(order))

    def _by_planner(self, gaps: bool, advantages: bool) -> Plans:
        """A draw starts from an earlier draw's policy, and a finite family's member afresh."""
        layout, found = self._family.layout, []
        lanes, afresh = self._lanes or usual_lanes(layout), starting_afresh(self._planner)
        last, planner, program = block_of([no_plan(layout)], lanes.width), afresh, None
        for size, tables in self._tables():
            for start in range(0, size, lanes.width):
                places = start + np.arange(lanes.width)
                due, own = places < size, picked(tables, np.minimum(places, size - 1))
                block = pack(own, (lanes.width,))
                program = program or plan.prepare(planner, lanes, due, block, last)
                last, optima = program(planner, lanes, due, block, last)
                optima = unpack(optima)
                gained = self._advantages(own, optima) if advantages else None
                parts = optima.optimal, optima.values, optima.gaps if gaps else None, gained
                found.append(picked(Plans._make([*unpack(last)[:3], *parts]), due))
                planner = afresh if self._family.is_finite else self._planner
        return jax.tree.map(lambda *parts: np.concatenate(parts), *found)

    def evaluate(self, policy: np.ndarray) -> np.ndarray:
        """Return `[N, S]`: the gains or the values of a policy. One of floats is stochastic, with chances `[S, A]`."""
        # Elimination costs the same for both kinds of policy, so they share a program.
        policy = np.asarray(policy) if self._planner.graph.wide else as_chances(self._family.layout, policy)
        found = []
        for size, tables in self._tables():
            values, unverified = to_numpy(_evaluate(self._planner, self._together, tables, policy))
            require_evaluated(self._planner, unverified)
            found.append(values[:size])
        return np.concatenate(found)

    def totals(
        self, policy: np.ndarray, start: np.ndarray, names: Sequence[str], weights: np.ndarray
    ) -> tuple[np.ndarray, Any, Any]:
        """Return `[N, Q]`: these quantities' totals from the chances `start[S]`, under the criterion.

        They come with the `choices` and `passing` of the policy's `Occupancy`, averaged with `weights[N]`.
        """
        layout, totals, choices, passing = self._family.layout, [], 0, 0
        policy, shares = (
            as_chances(layout, policy),
            np.split(weights, range(self._length, self._size, self._length)),
        )
        for (size, tables), rows, own in zip(self._tables(), self.row_means(names), shares, strict=True):
            found = to_numpy(_occupancy(self._planner, self._together, tables, policy, np.asarray(start)))
            require_evaluated(self._planner, found.unverified)
            found = unplanned(layout, picked(found, slice(size)), rows.rates)
            totals.append(total(found.time[:, None], rows.means))
            choices, passing = (
                choices + weighted(found.choices.T, own).T,
                passing + weighted(found.passing.T, own).T,
            )
        return np.concatenate(totals), choices, passing

    def row_means(self, names: Sequence[str]) -> Iterator[RowMeans]:
        """Yield those of these quantities, for a run of the members at a time."""
        for start in range(0, self._size, self._length):
            found = self._map(row_means, start, self._given(names), Static(tuple(names)))
            yield picked(found, slice(self._size - start))

    def _advantages(self, tables: Tables, optima: Any) -> np.ndarray:
        """Return minus the gaps. An action that leads to another gain also counts that, for very many steps."""
        layout, gains = self._family.layout, optima.values
        found = np.where(layout.allowed, -optima.gaps, -np.inf)
        if layout.criterion or not np.ptp(gains, axis=1).any():
            return found
        change = gains[:, np.asarray(self._planner.graph.next_states)] - gains[:, :, None, None]
        change = np.where(abs(change) > 1e-12 * abs(gains).max(), change, 0.0)
        return found + _FOR_GOOD * (tables.probs * change).sum(axis=-1)

    def _tables(self) -> Iterator[tuple[int, Tables]]:
        """Yield stacks of one length, each with how many of its entries are not filling."""
        slots = used_slots(self._family, bool(self._family.grids))
        for start in range(0, self._size, self._length):
            if (tables := self._kept.get(start)) is None:
                if self._factors:
                    tables = self._map(priced_tables, start, slots, self._given(self._factors), self._factors)
                else:
                    tables = self._map(member_tables, start, slots)
                if (start + self._length) * tables.probs[0].size <= _NUMBERS_KEPT:
                    self._kept[start] = tables
            yield min(self._length, self._size - start), tables

    def _map(self, function: Callable[..., Any], start: int, *shared: Any) -> Any:
        values = row(self._values, np.minimum(start + np.arange(self._length), self._size - 1))
        return map_members(self._family, function, values, self._length, *shared)

    def _given(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        tables = self._family.measure_tables
        return {name: tables[name] for name in names if name in tables and name != "reward"}


@Compiled
def _sweep(
    layout: Layout, program: Program, job: Static, shared: Any, values: Any, start: Estimate
) -> tuple[Estimate, Plans]:
    """Make each member's tables and plan it, so that no stack of tables is ever stored."""
    (length, gaps, advantages), (planner, slots, prices) = job.value, shared

    def one(estimate: Estimate, own: Any) -> tuple[Estimate, Plans]:
        make: Any = priced_tables if prices else member_tables
        found, estimate = planner.sweep(make(layout, program.at_values(own), slots, *prices), estimate)
        summary = found.policy, planner.graph.from_start(found.values), ~found.unverified.any()
        asked = found.gaps if gaps else None, -found.gaps if advantages else None
        return estimate, Plans(*summary, found.optimal, found.values, *asked)

    return lax.scan(one, start, values, length)


@Compiled
def _occupancy(planner: Planner, together: Static, tables: Tables, policy: Array, start: Array) -> Occupancy:
    return _each(lambda own: planner.occupancy(own, policy, start), together, tables)


@Compiled
def _evaluate(planner: Planner, together: Static, tables: Tables, policy: Array) -> tuple[Array, Array]:
    return _each(lambda own: planner.evaluate(own, policy), together, tables)


def _each(one: Callable[[Tables], Any], together: Static, tables: Tables) -> Any:
    return jax.vmap(one)(tables) if together.value and len(tables.probs) > 1 else lax.map(one, tables)


@memoized
def finite_plans(family: Family) -> Plans:
    return Members(family, family.finite.values, len(family.finite.log_prior)).plans()


@pytree
class Lookup:
    """Stands in for a `Planner` in a finite family. In the place of tables, it takes a member's index."""

    plans: Plan  # [M, ...]

    def replan(self, index: Array, last: Plan) -> tuple[Plan, None]:
        return picked(self.plans, index), None


@memoized
def lookup(family: Family) -> Lookup:
    return Lookup(jax.device_put(Plan(*finite_plans(family)[:3])))
