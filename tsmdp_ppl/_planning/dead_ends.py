"""Problems that end under a criterion that does not, and episodes that need not end."""

import numpy as np
from scipy.sparse import csgraph, csr_array

from tsmdp_ppl._model.layout import Layout
from tsmdp_ppl._model.mdp import MDP, layout_of
from tsmdp_ppl._util.errors import TSMDPError


def misfit(mdp: MDP, gain: float | None = None, *, running: bool = False) -> str | None:
    """A warning, if the criterion does not suit the way that the process ends.

    Args:
        gain: the optimal one, if it is known.
        running: whether a learner is to play in it, which it can do only once if the process ends for good.
    """
    layout = layout_of(mdp)
    if layout.episodic:
        return _unpaid_prize(mdp)
    end = (
        None if layout.criterion and not running else _absorbing_end(mdp, None if layout.criterion else gain)
    )
    if end is None:
        return None
    harm = (
        "nothing more is learnt there, nor lost"
        if layout.criterion
        else "the long-run average reward is what is paid there, so it cannot rank policies by what they earn on "
        "the way: gains and losses ignore that"
    )
    return (
        f"the process ends in an absorbing state, {layout.state_label(end)}, and {harm}. "
        f"Use criterion=tp.Episodes(terminal=[{end}]), or let the end lead back to the start state"
    )


def exits(layout: Layout, possible: np.ndarray) -> np.ndarray:
    """[S]: actions that lead nearer to a terminal state by some `possible[S, A, K]` slot, or an error."""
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
    """[S]: where ending costs something, and a loop of `tied[S, A]` actions avoids that for ever."""
    costly = values < -1e-9 * np.abs(values).max()
    return np.asarray(_avoiding(mdp, ~costly, tied).any(axis=1))


def _unpaid_prize(mdp: MDP) -> str | None:
    terminal = layout_of(mdp).terminal
    paid = np.append(mdp.rewards[mdp.allowed & ~terminal[:, None]], 0.0)
    outside = ((mdp.rewards > paid.max()) | (mdp.rewards < paid.min()) | ~mdp.allowed).all(axis=1)
    if not (prizes := terminal & outside).any():
        return None
    return (
        f"the reward in {layout_of(mdp).states_label(prizes)} is never paid, because an episode ends on entering a "
        "terminal state; pay it on the step that enters, or set it to 0"
    )


def _absorbing_end(mdp: MDP, gain: float | None) -> int | None:
    """A state, if choices come first, and then every policy ends where the same is paid for ever.

    Given the optimal `gain`, it is enough that the best policies do.
    """
    moves = mdp.probs > 0
    graph = layout_of(mdp).graph(moves)
    count, component = csgraph.connected_components(graph, connection="strong")
    if count == 1:
        return None
    sources, targets = (component[ends] for ends in graph.nonzero())
    passing, reached = np.isin(component, sources[sources != targets]), layout_of(mdp).reachable(moves)
    ends = reached & ~passing
    paid = mdp.rewards[ends][mdp.allowed[ends]]
    if (mdp.allowed[reached & passing].sum(axis=1) < 2).all() or np.ptp(paid):
        return None
    if gain is None:
        if np.any(mdp.rewards[_avoiding(mdp, ends, mdp.allowed) & reached[:, None]] != paid[0]):
            return None
    elif abs(gain - paid[0]) > 1e-15 * (abs(paid[0]) + np.abs(mdp.rewards).max()):
        return None
    return int(ends.argmax())


def _avoiding(mdp: MDP, ends: np.ndarray, among: np.ndarray) -> np.ndarray:
    """[S, A]: the actions of the policies, within `among[S, A]`, that are sure never to reach `ends[S]`."""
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
