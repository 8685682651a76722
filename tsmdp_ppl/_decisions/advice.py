"""Each unit's next action. To explore, each follows the plan of a posterior draw of its own: Thompson sampling."""

import zlib
from collections.abc import Mapping

import numpy as np
import pandas as pd

from tsmdp_ppl._decisions.allocation import Ranking
from tsmdp_ppl._decisions.crew import Crew
from tsmdp_ppl._decisions.decisions import Decisions
from tsmdp_ppl._decisions.policy_search import best_policy
from tsmdp_ppl._decisions.units import Units, by_id
from tsmdp_ppl._evidence.terms import span_weight
from tsmdp_ppl._jax.precision import float64
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._util.text import variable_names

_TIE = 1e-9  # as a share of the greatest advantage in a state


@float64
def advise(
    decisions: Decisions, units: Units, limits: Mapping[str, float], explore: bool, seed: int
) -> pd.DataFrame:
    layout, ready = decisions.family.layout, units.among(units.ready)
    if not len(ready.ids):
        return no_advice(layout)
    # By id, so that the advice does not depend on the order in which the units are given.
    queue, crew = ready.among(order := by_id(ready.ids)), Crew(decisions, units, limits) if limits else None
    place = (queue.stage, queue.state) if layout.length else (queue.state,)

    def chosen(actions: np.ndarray, advantages: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if crew is None:
            return actions, _leads(actions, advantages)
        ranked, busy = crew.ranking(advantages, queue.state), units.among(units.under_way >= 0)
        spent = crew.use[busy.state, busy.under_way].sum(axis=0)
        taken = crew.allocate(ranked, np.ones((1, len(order)), dtype=int), "in this step", spent)
        return taken[0].argmax(axis=1), ranked.priority

    policy, advantages = settled_advice(decisions, crew, strictly=not explore)
    action, priority = usual = chosen(policy[place], advantages[place])
    if explore:
        priced = crew.priced if crew else decisions
        action, priority = chosen(*priced.drawn_advice(_own_draws(decisions, len(order), seed), place))
    back = np.argsort(order)
    table = _frame(
        layout, ready.stage, ready.state, action[back], priority[back] + 0.0, (action != usual[0])[back]
    )
    return table.set_axis(ready.ids)


def no_advice(layout: Layout) -> pd.DataFrame:
    """Return the table of advice for no units."""
    none = np.zeros(0, dtype=int)
    return _frame(layout, none, none, none, 1.0 * none, none > 0)


def _frame(
    layout: Layout, stage: np.ndarray, state: np.ndarray, action: np.ndarray, *facts: np.ndarray
) -> pd.DataFrame:
    parts = layout.states.frame().iloc[state], layout.actions.frame().iloc[action]
    table = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
    names = variable_names(["stage", "priority", "exploratory"], table.columns)
    if layout.length:
        table.insert(0, names["stage"], stage)
    return table.assign(**dict(zip((names["priority"], names["exploratory"]), facts, strict=True)))


def settled_advice(
    decisions: Decisions, crew: Crew | None, *, strictly: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the policy that does not explore, and each action's posterior mean advantage `[..., S, A]` at any prices.

    Where no limit has a price, the policy is the recommended one. `strictly` refuses whatever `recommend` would.
    """
    layout = decisions.family.layout
    if crew and any(crew.prices.values()):
        return (advantages := crew.priced.mean_advantages()).argmax(axis=-1), advantages
    few = decisions.among(None)
    if strictly:
        weights = few.weights(few.usual_weights)
    else:
        weights = layout.start_weights if layout.episodic else few.usual_weights
    policy, advantages = best_policy(few, weights), decisions.mean_advantages()
    if crew:
        # So that limits with room to spare change nothing.
        best, scale = (
            advantages.max(axis=-1),
            abs(advantages).max(axis=-1, where=layout.allowed, initial=1e-290),
        )
        advantages[np.arange(len(policy)), policy] = best + _TIE * scale
    return policy, advantages


def settled_ranking(decisions: Decisions, crew: Crew) -> Ranking:
    """Return the order of the jobs by state, for advice that does not explore."""
    advantages = settled_advice(decisions, crew, strictly=True)[1]
    return crew.ranking(advantages, np.arange(len(advantages)))


def _leads(actions: np.ndarray, advantages: np.ndarray) -> np.ndarray:
    """Return `[N]`: how much better each of these actions is than the best of the others, or 0 if there is none."""
    own = actions[:, None] == np.arange(advantages.shape[1])
    others = advantages.max(axis=1, where=~own, initial=-np.inf)
    return np.where(others > -np.inf, advantages[own] - others, 0.0)


def _own_draws(decisions: Decisions, units: int, seed: int) -> np.ndarray:
    """Return an index into the draws for each unit. They are used again only if there are more units than draws."""
    picks, seen = decisions.draws.picks.ravel(), decisions.history
    # With the counts, so that a unit does not keep its place in the posterior from one day to the next.
    rng = np.random.default_rng([seed, zlib.crc32(np.asarray(seen.counts).tobytes(), int(span_weight(seen)))])
    return np.resize(rng.permutation(picks), units)
