"""Plans at the edge of float64, against brute force in exact fractions."""

import itertools
from fractions import Fraction

import leaks
import numpy as np
import oracles
import pytest
from examples import listed_family

import tsmdp_ppl as tp


def random_tables(rng):
    """Three states and two actions, with chances that are exact in float64."""
    return rng.multinomial(64, rng.dirichlet(np.ones(3), (3, 2))) / 64, rng.normal(size=(3, 2))


def exact_values(probs, rewards, policy, discount):
    exact = np.vectorize(Fraction)
    padded = np.pad(probs, [(0, 0), (0, 0), (0, 1)])  # with a terminal state that is never entered
    return oracles.exact_sums(exact(padded), exact(rewards), list(policy), Fraction(discount))


def lost_share(probs, rewards, policy, discount):
    """Of the largest reward, for each step."""
    every = itertools.product(range(probs.shape[1]), repeat=len(probs))
    best = np.max([exact_values(probs, rewards, other, discount) for other in every], axis=0)
    return (
        float(max(best - exact_values(probs, rewards, policy, discount)))
        * (1 - discount)
        / abs(rewards).max()
    )


@pytest.mark.slow
@pytest.mark.parametrize("terminal", [False, True], ids=["discounted", "until a terminal state"])
@pytest.mark.parametrize("bonus", [0, 3e-6])
def test_duplicated_actions_are_solved_under_a_discount_near_one(terminal, bonus):
    """A second copy of each action pays `bonus` more, which is less than the rounding of the values."""
    rng, discount = np.random.default_rng(0), 1 - 2.0**-24
    for _ in range(20):
        probs, rewards = random_tables(rng)
        tables, criterion = (
            (np.tile(probs, (1, 2, 1)), np.hstack([rewards, rewards + bonus])),
            tp.Discounted(discount),
        )
        if terminal:
            kernel = np.pad(discount * tables[0], [(0, 1), (0, 0), (0, 1)])
            kernel[..., 3] = 1 - kernel.sum(axis=-1)
            tables, criterion = (kernel, np.pad(tables[1], [(0, 1), (0, 0)])), tp.Episodes(terminal=[3])
        policy = tp.solve(tp.MDP(*tables, criterion=criterion)).policy[:3]
        assert lost_share(probs, rewards, policy % 2, discount) == 0
        assert (policy // 2 == (bonus > 0)).all()


@pytest.mark.slow
def test_duplicated_actions_change_no_answer_for_the_average_in_a_chain_with_rare_moves():
    def policy_of(probs, rewards):
        try:
            return tp.solve(tp.MDP(probs, rewards)).policy.tolist()
        except tp.TSMDPError:
            return None

    for seed in range(0, 450, 3):
        exact, rewards, _ = leaks.problem(seed)
        probs = exact.astype(float)
        assert policy_of(np.tile(probs, (1, 2, 1)), np.tile(rewards, 2)) == policy_of(probs, rewards)


@pytest.mark.slow
def test_a_posterior_is_refused_where_its_plans_are_not_verified():
    rng, discount = np.random.default_rng(0), 1 - 1e-12
    probs, rewards = zip(*(random_tables(rng) for _ in range(38)), strict=True)
    mdp = listed_family(probs, rewards, criterion=tp.Discounted(discount))
    posterior = tp.fit(mdp, mdp.counts([], [], []))
    for decide in (posterior.action_probabilities, posterior.likeliest_policy, posterior.recommend):
        with pytest.raises(tp.TSMDPError, match=r"draw which=\d+, .* not be verified.*lower discount"):
            decide()
    for which in range(38):
        try:
            policy = tp.solve(mdp.at(which=which)).policy
        except tp.TSMDPError:
            continue
        assert lost_share(probs[which], rewards[which], policy, discount) < 2e-6
