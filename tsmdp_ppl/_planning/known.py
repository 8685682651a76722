"""One known MDP on its planner's graph, to be planned and evaluated for its reward or for any other table."""

import dataclasses
import functools
from typing import Any

import numpy as np

from tsmdp_ppl._jax.blocks import block_of, unpack
from tsmdp_ppl._jax.compiler import Compiled
from tsmdp_ppl._jax.trees import picked, to_numpy
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._model.mdp import MDP, layout_of
from tsmdp_ppl._planning import factorised
from tsmdp_ppl._planning.criteria import Average, Planner
from tsmdp_ppl._planning.graph import Occupancy, Tables, no_plan, planned, unplanned
from tsmdp_ppl._planning.planner import (
    Sweeper,
    plan,
    planner_for,
    require_evaluated,
    starting_afresh,
    sweeper_for,
    usual_lanes,
)
from tsmdp_ppl._planning.sweeps import EARLY_ROUNDS, LATE_ROUNDS, from_nothing
from tsmdp_ppl._util.errors import TSMDPError

_with_head_start, _evaluate = Compiled(Average.plan), Compiled(Planner.evaluate)
_sweep = Compiled(Sweeper.sweep)


@Compiled
def _occupancy(planner: Planner, *arguments: Any) -> Occupancy:
    return planner.occupancy(*arguments)


class KnownMDP:
    """A policy is as `checked_policy` returns it. `rewards` are `[S, A]`, in the MDP's own terms."""

    def __init__(self, caller: str, mdp: MDP) -> None:
        if not isinstance(mdp, MDP):
            raise TSMDPError(f"{caller} needs an MDP, such as family.at(...), not a {type(mdp).__name__}")
        self.mdp, (self.layout, self._probs) = mdp, _without_zeros(mdp)

    @functools.cached_property
    def planner(self) -> Planner:
        return planner_for(self.layout, self._probs > 0)

    def optimum(self, rewards: np.ndarray) -> Any:
        """Return the `Optimum` in NumPy, whether it is verified or not."""
        tables = planned(self.layout, self._probs, rewards, self.mdp.rates)
        if (swept := self._swept(tables)) and not swept.unverified.any():
            return swept
        planner, graph, lanes = self.planner, self.planner.graph, usual_lanes(self.layout)
        if isinstance(planner, Average) and planner.thin and (start := factorised.head_start(graph, *tables)):
            # Elimination is now unlikely to be needed, and compiling it would take most of the time.
            iterating = dataclasses.replace(planner, graph=dataclasses.replace(graph, ordering=None))
            found = to_numpy(_with_head_start(iterating, tables, *start))
            if graph.ordering is None or not found.unverified.any():
                return found
        last = no_plan(self.layout)
        planner, last = (
            (planner, last._replace(policy=swept.policy)) if swept else (starting_afresh(planner), last)
        )
        blocks = block_of([tables], lanes.width), block_of([last], lanes.width)
        _, optima = plan(planner, lanes, np.arange(lanes.width) == 0, *blocks)
        return to_numpy(picked(unpack(optima), 0))

    def _swept(self, tables: Tables) -> Any:
        """Return what modified policy iteration finds, if it suits. The graph is ordered only if that is slow."""
        if (sweeper := sweeper_for(self.layout)) is None:
            return None
        found, estimate = _sweep(
            sweeper, tables, from_nothing(self.layout.allowed, tables.rewards), EARLY_ROUNDS
        )
        if (found := to_numpy(found)).unverified.any() and self.planner.graph.wide:
            return to_numpy(_sweep(sweeper, tables, estimate, LATE_ROUNDS)[0])
        return found

    def values(self, policy: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        """Return `[S]`: what the policy earns of these rewards under the criterion."""
        tables = planned(self.layout, self._probs, rewards, self.mdp.rates)
        values, unverified = to_numpy(_evaluate(self.planner, tables, as_chances(self.layout, policy)))
        require_evaluated(self.planner, unverified)
        return values

    def occupancy(self, policy: np.ndarray, start: np.ndarray) -> Any:
        """Return the policy's `Occupancy` from the chances `start[S]`, in NumPy."""
        tables = planned(self.layout, self._probs, self.mdp.rewards, self.mdp.rates)
        found = to_numpy(_occupancy(self.planner, tables, as_chances(self.layout, policy), start))
        require_evaluated(self.planner, found.unverified)
        return unplanned(self.layout, found, self.mdp.rates)


def as_chances(layout: Layout, policy: np.ndarray) -> np.ndarray:
    """Return a policy as its chances `[S, A]`, unless it has stages. All policies then share one program."""
    policy = np.asarray(policy)
    if policy.dtype.kind == "f" or layout.length:
        return policy
    return 1.0 * (policy[:, None] == np.arange(layout.shape[1]))


def _without_zeros(mdp: MDP) -> tuple[Layout, np.ndarray]:
    """Return the layout and probabilities, in fewer slots if the kernel is large and nearly all zero."""
    if mdp.probs.shape[2] <= 64:
        return layout_of(mdp), mdp.probs
    taken = mdp.probs > 0
    lengths = taken.sum(axis=-1, keepdims=True)
    # A power of two, so that similar MDPs share a compilation.
    slots = 2 ** int(lengths.max() - 1).bit_length()
    if 4 * slots > taken.shape[2]:
        return layout_of(mdp), mdp.probs
    filled, where = np.arange(slots) < lengths, np.unravel_index(np.flatnonzero(taken), taken.shape)
    probs, successors = np.zeros(filled.shape), np.zeros(filled.shape, dtype=int)
    probs[filled], successors[filled] = mdp.probs[where], mdp.next_states[where]
    return dataclasses.replace(layout_of(mdp), next_states=successors, dense=False), probs
