"""Problems that end under a criterion that does not, and episodes that need not end."""

import functools

import numpy as np
from scipy.sparse import csgraph, csr_array

from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._model.mdp import MDP, layout_of
from tsmdp_ppl._util.errors import TSMDPError


def misfit(
    mdp: MDP, gains: np.ndarray | None = None, starts: np.ndarray | None = None, *, running: bool = False
) -> str | None:
    """Return the message for a refusal, if the criterion does not suit the way that the process ends.

    Args:
        gains: `[S]`, the optimal ones, if they are known.
        starts: `[S]`, weights on the states to measure from, in the place of the MDP's own start.
        running: whether a learner is to play in it, which it can do only once if the process ends for good.
    """
    layout = layout_of(mdp)
    if layout.episodic:
        return _unpaid_prize(mdp)
    if layout.criterion and not running:
        return None
    starts = layout.start_weights if starts is None else starts
    if not (ends := _absorbing_ends(mdp, None if layout.criterion else gains, starts > 0)).any():
        return None
    harm = (
        "nothing more is learnt there, nor lost"
        if layout.criterion
        else "the long-run average reward is what is paid there, so it cannot rank policies by what they earn on "
        "the way"
    )
    discount = f", discount={layout.discount}" if layout.criterion else ""
    other = "" if running else "give it a discount, "
    return (
        f"the process ends in an absorbing state, {layout.states_label(ends)}, and {harm}. Make the end terminal, "
        f"with criterion=tp.Episodes(terminal=...{discount}), {other}or let the end lead back to the start state"
    )


def exits(layout: Layout, possible: np.ndarray) -> np.ndarray:
    """Return `[S]`: actions that lead nearer to a terminal state by some `possible[S, A, K]` slot, or an error."""
    moves = possible & layout.allowed[..., None] & np.ones(layout.shape, dtype=bool)
    ends = np.flatnonzero(layout.terminal)
    distance = csgraph.dijkstra(layout.graph(moves).T, indices=ends, min_only=True, unweighted=True)
    if np.isinf(distance).any():
        raise endless(layout, np.isinf(distance), profit=False)
    nearest = np.where(moves, distance[layout.next_states], len(distance)).min(axis=-1)
    return np.where(layout.allowed, nearest, np.inf).argmin(axis=1)


def endless(layout: Layout, states: np.ndarray, *, profit: bool) -> TSMDPError:
    fault = (
        "can go on for ever, which pays more than ending it," if profit else "cannot end, whatever is done,"
    )
    return TSMDPError(
        f"an episode {fault} from {layout.states_label(states)}; give Episodes a length or a discount, or more "
        "terminal states"
    )


def idle_states(mdp: MDP, values: np.ndarray, tied: np.ndarray) -> np.ndarray:
    """Return `[S]`: where ending costs something, and a loop of `tied[S, A]` actions avoids that for ever."""
    costly = values < -1e-9 * np.abs(values).max()
    return np.asarray(_avoiding(mdp, ~costly, tied).any(axis=1))


def _unpaid_prize(mdp: MDP) -> str | None:
    """Return the message for terminal states whose rewards look meant, and are not just a formula's for every step."""
    terminal, (most, least) = layout_of(mdp).terminal, _reward_range(mdp)
    if not (most[terminal].any() or least[terminal].any()):
        return None
    live = mdp.allowed & ~terminal[:, None]
    entering = (mdp.probs > 0) & live[..., None] & terminal[mdp.next_states]
    (states, actions, _), ends = np.nonzero(entering), mdp.next_states[entering]
    # An end is compared with the states that lead to it. At other parameters any state might, if none does here.
    apart, paid = np.bincount(ends, minlength=mdp.num_states) == 0, mdp.rewards[live]
    high, low = apart * paid.max(initial=0.0), apart * paid.min(initial=0.0)
    np.maximum.at(high, ends, most[states])
    np.minimum.at(low, ends, least[states])
    outside = ((mdp.rewards > high[:, None]) | (mdp.rewards < low[:, None]) | ~mdp.allowed).all(axis=1)
    # A reward of the state itself, whatever the action, passes only if a step into it pays the same.
    usual = (most == 0) | (apart & np.isin(most.astype(np.float32), paid.astype(np.float32)))
    usual[ends[np.isclose(mdp.rewards[states, actions], most[ends], 1e-7, 0)]] = True
    if not (prizes := terminal & (outside | ((most == least) & ~usual))).any():
        return None
    return (
        f"the reward in {layout_of(mdp).states_label(prizes)} is never paid, because an episode ends on entering a "
        "terminal state; pay it on the step that enters if it is meant, and set it to 0 in that state"
    )


def _reward_range(mdp: MDP) -> tuple[np.ndarray, np.ndarray]:
    """Return `[S]`: the highest and the lowest reward of each state's allowed actions."""
    return (
        mdp.rewards.max(axis=1, where=mdp.allowed, initial=-np.inf),
        mdp.rewards.min(axis=1, where=mdp.allowed, initial=np.inf),
    )


def _absorbing_ends(mdp: MDP, gains: np.ndarray | None, starts: np.ndarray) -> np.ndarray:
    """Return `[S]`: the ends, if choices come first, and then every policy ends where the same is paid for ever.

    Given the optimal `gains[S]`, it is enough that the best policies do. Each separate group of the states that
    `starts[S]` lead to is judged by itself.
    """
    graph, found = layout_of(mdp).graph(mdp.probs > 0), np.zeros(mdp.num_states, dtype=bool)
    count, component = csgraph.connected_components(graph, connection="strong")
    if count == 1:
        return found
    sources, targets = (component[ends] for ends in graph.nonzero())
    passing = np.isin(component, sources[sources != targets])
    reached = np.isfinite(csgraph.dijkstra(graph, indices=np.flatnonzero(starts), min_only=True))
    if not (choices := reached & passing & (mdp.allowed.sum(axis=1) > 1)).any():
        return found
    groups, (most, least) = csgraph.connected_components(graph, connection="weak")[1], _reward_range(mdp)
    # In a state that is never left, an action that only costs more is no real choice.
    least = np.where(np.bincount(component)[component] == 1, most, least)
    staying, largest = functools.cache(lambda: _avoiding(mdp, ~passing, mdp.allowed)), abs(mdp.rewards).max()
    for group in np.unique(groups[choices]):
        own = reached & (groups == group)
        ends = own & ~passing
        if least[ends].min() < (paid := most[ends].max()):
            continue
        if gains is None:
            found[ends] = np.all(mdp.rewards[staying() & own[:, None]] == paid)
        else:
            found[ends] = np.all(abs(gains[own & starts] - paid) <= 1e-15 * (abs(paid) + largest))
    return found


def _avoiding(mdp: MDP, ends: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Return `[S, A]`: the actions of the policies, within `among[S, A]`, that are sure never to reach `ends[S]`."""
    states, actions, _ = np.nonzero(mdp.probs)
    edges = mdp.next_states[mdp.probs > 0], states * mdp.num_actions + actions
    leading_to = csr_array(
        (np.ones(len(states), dtype=bool), edges), shape=(mdp.num_states, mdp.allowed.size)
    )
    safe, lost = among & ~ends[:, None], np.flatnonzero(ends).tolist()
    options = safe.sum(axis=1).tolist()
    while lost:
        state = lost.pop()
        for row in leading_to.indices[leading_to.indptr[state] : leading_to.indptr[state + 1]].tolist():
            if safe.flat[row]:
                safe.flat[row], source = False, row // mdp.num_actions
                options[source] -= 1
                lost += [source] * (options[source] == 0)
    return safe
