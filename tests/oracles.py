"""Independent answers for the tests: plain NumPy and SciPy, sharing no code with the library."""

import itertools
from fractions import Fraction

import numpy as np
from scipy.optimize import linprog


def dense(mdp):
    """An MDP's kernel as [S, A, S]."""
    kernel = np.zeros((mdp.num_states, mdp.num_actions, mdp.num_states))
    states, actions, _ = np.indices(mdp.probs.shape)
    np.add.at(kernel, (states, actions, mdp.next_states), mdp.probs)
    return kernel


def optimal_gains(probs, rewards, allowed):
    """The multichain linear program: minimise the sum of g, subject to g >= P g and g + h >= r + P h."""
    size = len(probs)
    states, actions = np.nonzero(allowed)
    here = np.eye(size)[states]
    step = probs[states, actions] - here
    result = linprog(
        np.r_[np.ones(size), np.zeros(size)],
        A_ub=np.block([[step, np.zeros_like(step)], [-here, step]]),
        b_ub=np.r_[np.zeros(len(states)), -rewards[states, actions]],
        bounds=(None, None),
    )
    assert result.success
    return result.x[:size]


def policy_gains(probs, rewards, policy):
    """A policy's gains, from a very high power of its lazy chain."""
    rows = np.arange(len(policy))
    limit = (probs[rows, policy] + np.eye(len(policy))) / 2
    for _ in range(60):
        limit = limit @ limit
        limit /= limit.sum(axis=1, keepdims=True)
    return limit @ rewards[rows, policy]


def queue_tables(theta, capacity=50):
    """Appendix E's queue with the default settings, event by event."""
    probs, rewards = np.zeros((capacity + 1, 2, capacity + 1)), np.zeros((capacity + 1, 2))
    for state in range(capacity + 1):
        for action, (service, cost) in enumerate([(0.3, 0), (0.8, 4)]):
            serves = service if state else 0.0
            rewards[state, action] = 10 * serves - cost - 0.05 * state
            for served, p in [(0, 1 - serves), (1, serves)]:
                for arrived, q in [(0, 1 - theta), (1, theta)]:
                    probs[state, action, np.clip(state - served + arrived, 0, capacity)] += p * q
    return probs, rewards


def random_mdp(rng, states, actions):
    """Tables with few successors and whole rewards, so that periodic, multichain and tied cases abound."""
    probs = np.zeros((states, actions, states))
    for row in probs.reshape(-1, states):
        successors = rng.choice(states, size=min(states, rng.choice([1, 1, 2, 3])), replace=False)
        row[successors] = rng.integers(1, 5, len(successors))
    allowed = rng.random((states, actions)) < 0.7
    allowed[np.arange(states), rng.integers(actions, size=states)] = True
    return probs / probs.sum(axis=-1, keepdims=True), rng.integers(-2, 3, (states, actions)) * 1.0, allowed


def bus_tables(increments, states=90):
    """Rust's (1987) bus engines at his group 4 costs."""
    probs = np.zeros((states, 2, states))
    for state in range(states):
        for step, chance in enumerate(increments):
            probs[state, 0, min(state + step, states - 1)] += chance
            probs[state, 1, step] += chance
    return probs, np.stack([-0.001 * 2.293 * np.arange(states), np.full(states, -10.075)], axis=1)


def birth_death_gain(probs, rewards, policy):
    """From detailed balance."""
    rows, policy = np.arange(len(probs)), np.asarray(policy, dtype=int)
    up, down = probs[rows[:-1], policy[:-1], rows[1:]], probs[rows[1:], policy[1:], rows[:-1]]
    log_mass = np.r_[0, np.cumsum(np.log(up / down))]
    mass = np.exp(log_mass - log_mass.max())
    return mass @ rewards[rows, policy] / mass.sum()


def problem_3(divergences, owners):
    """Theorem 1's problem as printed: one linear program for each order and choice of attaining parameters."""
    policies, best = np.unique(owners), 0.0
    size, table = len(policies), divergences[:, policies]
    for order in itertools.permutations(range(size)):
        groups = [np.flatnonzero(owners == policies[policy]) for policy in order]
        stage = np.eye(size)  # x[stage, policy], flattened
        grows = [np.kron(stage[i] - stage[i + 1], np.eye(size)) for i in range(size - 1)]
        frozen = [grows[i][policy] for i in range(size - 1) for policy in order[: i + 1]]
        at_least = np.array(
            [np.kron(stage[i], table[theta]) for i, group in enumerate(groups) for theta in group]
        )
        for attaining in itertools.product(*groups):
            result = linprog(
                -np.kron(stage[-1], np.ones(size)),
                A_ub=np.vstack([-at_least, *grows]),
                b_ub=np.r_[-np.ones(len(at_least)), np.zeros(size * (size - 1))],
                A_eq=[*(np.kron(stage[i], table[theta]) for i, theta in enumerate(attaining)), *frozen],
                b_eq=np.r_[np.ones(size), np.zeros(len(frozen))],
            )
            best = max(best, -result.fun) if result.success else best
    return best


def leaky_mdp(rng, states):
    """Exact probabilities [S, 2, S] and whole rewards. Rows have one or two likely successors, and often a leak."""
    probs = np.full((states, 2, states), Fraction(0))
    for state in range(states):
        absorbing = rng.random() < 0.2
        for row in probs[state]:
            likely = [state] if absorbing else rng.integers(states, size=rng.choice([1, 1, 2]))
            leak = Fraction(int(not absorbing and rng.random() < 0.5), 10 ** int(rng.integers(3, 16)))
            np.add.at(row, likely, (1 - leak) / len(likely))
            row[rng.integers(states)] += leak
    return probs, rng.integers(0, 4, (states, 2))


def exact_gains(probs, rewards, policy):
    """A policy's gains in exact fractions: g = P g and g + h = r + P h, by Gauss-Jordan elimination."""
    size, rows = len(policy), np.arange(len(policy))
    identity = np.eye(size, dtype=int).astype(object)
    step = identity - probs[rows, policy]
    # The unknowns are h and then g. Some entries of h stay free, and g is determined.
    system = np.block([[step, identity, rewards[rows, policy][:, None]], [0 * step, step, 0 * rows[:, None]]])
    system, pivots = system * Fraction(1), {}
    for column in range(2 * size):
        free = [row for row in range(2 * size) if row not in pivots.values() and system[row, column]]
        if free:
            pivots[column] = pivot = free[0]
            system[pivot] /= system[pivot, column]
            for row in np.flatnonzero(system[:, column] != 0):
                if row != pivot:
                    system[row] -= system[row, column] * system[pivot]
    return np.array([system[pivots[size + state], -1] for state in rows])


def exact_optimal_gains(probs, rewards):
    """The best of every policy, state by state."""
    policies = itertools.product(range(rewards.shape[1]), repeat=len(rewards))
    return np.max([exact_gains(probs, rewards, list(policy)) for policy in policies], axis=0)


def discounted_values(probs, rewards, allowed, discount, terminal):
    """The linear program: minimise the sum of V, subject to V >= r + discount P V, and V = 0 where it is terminal."""
    states, actions = np.nonzero(allowed & ~terminal[:, None])
    result = linprog(
        np.ones(len(probs)),
        A_ub=discount * probs[states, actions] - np.eye(len(probs))[states],
        b_ub=-rewards[states, actions],
        bounds=[(0, 0) if end else (None, None) for end in terminal],
    )
    return result.x if result.success else None


def staged_values(probs, rewards, length, terminal, discount=1.0, policy=None):
    """[length, S, A]: the action values at each stage, of the best policy or of `policy[length, S]`."""
    values, stages = np.zeros(len(probs)), []
    for stage in reversed(range(length)):
        stages.insert(0, (rewards + discount * probs @ values) * ~terminal[:, None])
        values = stages[0].max(axis=1) if policy is None else stages[0][np.arange(len(probs)), policy[stage]]
    return np.array(stages)


def exact_sums(probs, rewards, policy, discount):
    """V = r + discount P V in exact fractions, where the last state is terminal. None if the policy need not end."""
    rows = np.arange(len(policy))
    step = np.eye(len(rows), dtype=int).astype(object) - discount * probs[rows, policy][:, :-1]
    system = np.column_stack([step, rewards[rows, policy]]) * Fraction(1)
    for column in rows:
        if not system[column, column]:
            return None
        system[column] /= system[column, column]
        for row in rows[rows != column]:
            system[row] -= system[row, column] * system[column]
    return system[:, -1]


def limited_program(probs, rewards, allowed, measures, limits, start, discount=None):
    """The best occupancy whose `measures[M, S, A]` are within the limits, as SciPy's result for the negated rewards.

    For the average it is Hordijk and Kallenberg's program, whose further unknowns allow for several classes.
    """
    states, actions = np.nonzero(allowed)
    here, reward, use = np.eye(len(probs))[states].T, rewards[states, actions], measures[:, states, actions]
    flow = here - (discount or 1) * probs[states, actions].T
    if discount:
        return linprog(-reward, use, limits, flow, start)
    balance, totals = np.block([[flow, 0 * flow], [here, flow]]), np.r_[0 * start, start]
    return linprog(-np.r_[reward, 0 * reward], np.hstack([use, 0 * use]), limits, balance, totals)


def limited_mixture(probs, rewards, allowed, measures, limits, start, discount=None):
    """The same, as the best mixture of the occupancies of all the deterministic policies."""
    policies = np.eye(allowed.shape[1])[list(itertools.product(*map(np.flatnonzero, allowed)))]
    found = np.array([occupancy(probs, chances, start, discount) for chances in policies])
    worth, use = np.einsum("csa,sa->c", found, rewards), np.einsum("csa,msa->mc", found, measures)
    return linprog(-worth, use, limits, np.ones((1, len(found))), [1])


def occupancy(probs, chances, start, discount=None, terminal=None):
    """[S, A] under the `chances[S, A]`: long-run shares, or with a `discount` the visits until any terminal state."""
    chain = np.einsum("sa,sat->st", chances, probs)
    if discount is None:
        limit = (chain + np.eye(len(chain))) / 2
        for _ in range(60):
            limit = limit @ limit
            limit /= limit.sum(axis=1, keepdims=True)
        return (start @ limit)[:, None] * chances
    live = np.ones(len(chain)) if terminal is None else 1.0 * ~terminal
    return (
        np.linalg.solve((np.eye(len(chain)) - discount * chain * live[:, None] * live).T, start)[:, None]
        * chances
    )
