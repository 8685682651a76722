"""Planning, and evaluating a policy, at many values of the parameters."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax

from tsmdp_ppl._jax import flow
from tsmdp_ppl._jax.blocks import Lanes, block_of, pack, unpack
from tsmdp_ppl._jax.compiler import Compiled
from tsmdp_ppl._jax.memo import memoized
from tsmdp_ppl._jax.trees import Static, picked, pytree
from tsmdp_ppl._model.batch import map_members
from tsmdp_ppl._model.family import Family, row
from tsmdp_ppl._planning.criteria import Planner
from tsmdp_ppl._planning.graph import Plan, Tables, no_plan
from tsmdp_ppl._planning.members import family_planner, member_tables, used_slots
from tsmdp_ppl._planning.planner import TOO_WIDE, plan, starting_afresh, usual_lanes
from tsmdp_ppl._util.checks import require_memory
from tsmdp_ppl._util.errors import TSMDPError

SUBSAMPLE = 200  # the draws on which a search tries each policy, and the most that go through one call
_NUMBERS_IN_A_CALL, _NUMBERS_KEPT = 2**24, 2**25
# Members share the cost of each step of an elimination, so a call may hold more numbers in order to take a few.
_FEW, _NUMBERS_FOR_A_FEW = 8, 2**27


class Plans(NamedTuple):
    """The optimal policies of N members."""

    policy: Any  # [N, S]
    gain: Any  # [N], as in a `Plan`
    verified: Any  # [N]
    optimal: Any  # [N, S, A]
    values: Any  # [N, S], as in an `Optimum`


def batch_planner(family: Family) -> Planner:
    """Return the planner for many members. Those of a finite family are planned just as `solve` would."""
    # For the average, iteration would fail on every draw of a model whose gain differs between states.
    for_draws = family.layout.discount < 1 and not family.is_finite
    return family_planner(family, False, True) if for_draws else family_planner(family, bool(family.grids))


class Members:
    """The MDPs at `size` values of a family's sites. Their tables are kept if they are few, and else made again."""

    def __init__(self, family: Family, values: Mapping[str, Any], size: int) -> None:
        self._family, self._values, self._size, self._planner = family, values, size, batch_planner(family)
        held = self._planner.numbers_held
        self._lanes = Lanes(min(size, width), True) if (width := flow.batch_size(held)) > 1 else None
        # One length whatever the size, so that the tables and the evaluation are compiled once for a family.
        fitting = max(_NUMBERS_IN_A_CALL // held, min(_NUMBERS_FOR_A_FEW // held, _FEW), 1)
        self._length = self._lanes.width if self._lanes else min(fitting, SUBSAMPLE)
        self._kept: dict[int, Tables] = {}

    def plans(self) -> Plans:
        """Plan each member. A draw starts from an earlier draw's policy, and a finite family's member afresh."""
        layout, found = self._family.layout, []
        numbers = (layout.length or 1) * layout.allowed.size + layout.shape[0]
        require_memory(self._size * numbers, f"planning for {self._size:,} parameter values", "use fewer")
        lanes, afresh = self._lanes or usual_lanes(layout), starting_afresh(self._planner)
        last, planner, program = block_of([no_plan(layout)], lanes.width), afresh, None
        for size, tables in self._tables():
            for start in range(0, size, lanes.width):
                places = start + np.arange(lanes.width)
                due, block = places < size, pack(picked(tables, np.minimum(places, size - 1)), (lanes.width,))
                program = program or plan.prepare(planner, lanes, due, block, last)
                last, optima = program(planner, lanes, due, block, last)
                found.append(
                    picked(Plans._make([*unpack(last), unpack(optima).optimal, unpack(optima).values]), due)
                )
                planner = afresh if self._family.is_finite else self._planner
        return jax.tree.map(lambda *parts: np.concatenate(parts), *found)

    def evaluate(self, policy: np.ndarray) -> np.ndarray:
        """Return `[N, S]`: the gains or the values of a policy. One of floats is stochastic, with chances `[S, A]`."""
        graph, layout = self._planner.graph, self._family.layout
        if policy.dtype.kind != "f" and not (graph.wide or layout.length):
            # Elimination costs the same for both kinds of policy, so they share a program.
            policy = np.eye(layout.shape[1])[policy]
        together, found = Static(bool(self._lanes) or not graph.wide), []
        for size, tables in self._tables():
            values, unverified = map(
                np.asarray, _evaluate(self._planner, together, tables, np.asarray(policy))
            )
            # Elimination gets the gain right even where the bias is beyond it.
            if graph.wide and graph.ordering is None and unverified.any():
                raise TSMDPError(f"the policy could not be evaluated: {TOO_WIDE}")
            found.append(values[:size])
        return np.concatenate(found)

    def _tables(self) -> Iterator[tuple[int, Tables]]:
        """Yield stacks of one length, each with how many of its entries are not filling."""
        slots = used_slots(self._family, bool(self._family.grids))
        for start in range(0, self._size, self._length):
            if (tables := self._kept.get(start)) is None:
                values = row(self._values, np.minimum(start + np.arange(self._length), self._size - 1))
                tables = map_members(self._family, member_tables, values, self._length, slots)
                if (start + self._length) * tables.probs[0].size <= _NUMBERS_KEPT:
                    self._kept[start] = tables
            yield min(self._length, self._size - start), tables


@Compiled
def _evaluate(planner: Planner, together: Static, tables: Tables, policy: Array) -> tuple[Array, Array]:
    def one(tables: Tables) -> tuple[Array, Array]:
        return planner.evaluate(tables, policy)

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
