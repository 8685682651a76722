"""Theorem 1's constant: problem (3), with right-hand side 1.

The problem lets all surviving policies be played together, but nothing is gained by that. Fix the order of
elimination and each policy's last parameter. The final play counts z then obey, for each policy in turn,

    the sum, over the policies up to and including it, of z_c D_c(its last parameter) <= 1,

and any such z can be reached by playing the policies one after another. At a maximum of this linear program,
each policy is unplayed or has its constraint tight. So C is the largest total, over orders, of playing each
policy alone until it is eliminated. A branch-and-bound search over orders finds it.
"""

import heapq
import itertools
import time

import numpy as np

_INFINITE = 1e150  # stands for an infinite divergence, so that not playing that policy still costs nothing
_SLACK = 1 + 1e-9
_BATCH = 2**21
_DIVE_EVERY = 32


def theorem1_interval(divergences: np.ndarray, owners: np.ndarray, seconds: float) -> tuple[float, float]:
    """Return proven bounds on C, which are equal if the search ends in time.

    Args:
        divergences: `[M, C]`, of the confusing parameters under the suboptimal policies.
        owners: `[M]`, the policy that each parameter picks.
    """
    own = divergences[np.arange(len(owners)), owners]
    if (own == 0).any():
        return np.inf, np.inf
    # A parameter that its own policy refutes outright costs nothing, and a policy left with none is not played.
    kept = np.isfinite(own)
    if not kept.any():
        return 0.0, 0.0
    policies, owners = np.unique(owners[kept], return_inverse=True)
    return _Search(np.minimum(divergences[kept][:, policies], _INFINITE), owners).run(
        time.monotonic() + seconds
    )


class _Search:
    """A node is the play counts so far. `left[M]` is the evidence still needed against each parameter."""

    def __init__(self, divergences: np.ndarray, owners: np.ndarray) -> None:
        by_owner = np.argsort(owners, kind="stable")
        self._table, self._owners = divergences[by_owner], owners[by_owner]
        self._own = self._table[np.arange(len(owners)), self._owners]
        self._groups = np.flatnonzero(np.diff(self._owners, prepend=-1))
        self._cheapest_first = np.argsort(self._table, axis=1)
        self._costs = np.take_along_axis(self._table, self._cheapest_first, axis=1)

    def run(self, deadline: float) -> tuple[float, float]:
        root = np.zeros(len(self._groups))
        best, ticket = self._dive(root), itertools.count()
        heap = [(-float(self._bounds(root[None])[0]), next(ticket), root)]
        for expanded in itertools.count(1):
            if not heap or -heap[0][0] <= best * _SLACK:
                break
            if time.monotonic() >= deadline:
                return best, -heap[0][0]
            ceiling, _, plays = heapq.heappop(heap)
            children = self._children(plays)
            best = max(
                best,
                children.sum(axis=1).max(initial=0),
                self._dive(plays) if expanded % _DIVE_EVERY == 0 else 0,
            )
            for bound, child in zip(self._bounds(children).tolist(), children, strict=True):
                if bound > best * _SLACK:
                    heapq.heappush(heap, (max(-bound, ceiling), next(ticket), child))
        return float(best), float(best)

    def _room(self, plays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For nodes `plays[B, C]`, return `left[B, M]` and how long `[B, C]` each policy could be played next."""
        left = np.maximum(1 - plays @ self._table.T, 0) * (plays[:, self._owners] == 0)
        return left, np.maximum.reduceat(left / self._own, self._groups, axis=1)

    def _children(self, plays: np.ndarray) -> np.ndarray:
        room = self._room(plays[None])[1][0]
        return plays + np.diag(room)[room > 0]

    def _dive(self, plays: np.ndarray) -> float:
        """Return the better of two greedy completions: the longest play next, or the one that leaves most room."""
        totals = []
        for foresight in (0, 1):
            node = plays
            while len(children := self._children(node)):
                ahead = self._room(children)[1].sum(axis=1) if foresight else 0
                node = children[np.argmax(children.sum(axis=1) + ahead)]
            totals.append(float(node.sum()))
        return max(totals)

    def _bounds(self, nodes: np.ndarray) -> np.ndarray:
        """Return `[B]`: the last parameter to fall outlasts all further play, which is a fractional knapsack."""
        bounds, step = [np.zeros(0)], max(1, _BATCH // self._table.size)
        for plays in (nodes[at : at + step] for at in range(0, len(nodes), step)):
            left, room = self._room(plays)
            room = room[:, self._cheapest_first]
            spent = np.cumsum(room * self._costs, axis=-1)
            unspent = left[..., None] - np.concatenate(
                [np.zeros_like(spent[..., :1]), spent[..., :-1]], axis=-1
            )
            with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
                taken = np.where(unspent > 0, np.minimum(room, unspent / self._costs), 0)
            bounds.append(plays.sum(axis=1) + taken.sum(axis=-1).max(axis=1))
        return np.concatenate(bounds)
