"""The MDP whose tables are the means of a posterior's. It is a quick guide to what the limits' prices are."""

from typing import Any

import jax
import numpy as np

from tsmdp_ppl._decisions.decisions import Decisions
from tsmdp_ppl._model.mdp import MDP, Kernel


def mean_mdp(decisions: Decisions, measures: list[str]) -> tuple[MDP, list[str]]:
    """Return it with these measures, and those of them that chance or a parameter changes within a state and action."""
    decisions.require_no_objection()
    index, shares = decisions.subsample()
    index, shares = index[shares > 0], shares[shares > 0] / shares.sum()
    sums: Any = None
    high, low, random = np.array(-np.inf), np.array(np.inf), np.zeros(1 + len(measures), dtype=bool)
    for rows in decisions.members_at(index).row_means(["reward", *measures]):
        own, shares = np.split(shares, [len(rows.means)])
        part = jax.tree.map(lambda table, own=own: np.tensordot(own, table, 1), rows[:3])
        sums = part if sums is None else jax.tree.map(np.add, sums, part)
        high, low = np.maximum(high, rows.means.max(axis=0)), np.minimum(low, rows.means.min(axis=0))
        random |= rows.random.any(axis=0)
    probs, rates, means = sums
    random |= (high > low).any(axis=(1, 2))
    tables = dict(zip(measures, np.where(random[:, None, None], means, high)[1:], strict=True))
    mdp = MDP(Kernel(decisions.family.layout, probs, {}, rates, tables), means[0])
    return mdp, [name for name, varies in zip(measures, random[1:], strict=True) if varies]
