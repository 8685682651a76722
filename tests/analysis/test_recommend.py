"""Decisions for a posterior, against brute force over policies and members in NumPy."""

import itertools

import fleet_logs
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracles
import pandas as pd
import pytest

import tsmdp_ppl as tp
from tsmdp_ppl import plots
from tsmdp_ppl._cli.main import main
from tsmdp_ppl._decisions import policy_search
from tsmdp_ppl._decisions.recommendation import interval_text

MEMBERS, STATES, ACTIONS = 6, 5, 3
POLICIES = np.array(list(itertools.product(range(ACTIONS), repeat=STATES)))
ROWS = np.arange(STATES)


def listed(probs, rewards, **options):
    def model(J=None):
        member = numpyro.sample("member", dist.Categorical(jnp.full(len(probs), 1 / len(probs))))
        numpyro.deterministic("reward", jnp.asarray(rewards)[member])
        numpyro.sample("J", tp.Transitions(jnp.asarray(probs)[member]), obs=J)

    return tp.ParametricMDP(model, **options)


@pytest.fixture(scope="module")
def tables():
    rng = np.random.default_rng(0)
    probs = rng.dirichlet(np.full(STATES, 0.4), (MEMBERS, STATES, ACTIONS))
    return probs, rng.normal(size=(MEMBERS, STATES, ACTIONS))


def values(probs, rewards, chances, criterion):
    """[S], of a stochastic policy `chances[S, A]`."""
    chain, paid = np.einsum("sa,san->sn", chances, probs), (chances * rewards).sum(axis=1)
    if criterion is None:
        return oracles.policy_gains(chain[:, None], paid[:, None], np.zeros(len(paid), dtype=int))
    if isinstance(criterion, tp.Discounted):
        return np.linalg.solve(np.eye(len(paid)) - criterion.discount * chain, paid)
    return sum(np.linalg.matrix_power(chain, step) for step in range(criterion.length)) @ paid


def all_values(tables, criterion, policies=POLICIES):
    """[member, policy, S]"""
    return np.array(
        [
            [values(*member, np.eye(ACTIONS)[p], criterion) for p in policies]
            for member in zip(*tables, strict=True)
        ]
    )


def case(tables, seed):
    """Counts, the members' posterior probabilities, and weights."""
    rng = np.random.default_rng(seed)
    counts = np.zeros((STATES, ACTIONS, STATES), dtype=int)
    for state, action in rng.integers(0, (STATES, ACTIONS), (2, 2)):
        counts[state, action] += rng.multinomial(1, tables[0][:, state, action].mean(axis=0))
    mass = np.prod(tables[0] ** counts, axis=(1, 2, 3))
    return counts, mass / mass.sum(), rng.dirichlet(np.ones(STATES))


@pytest.mark.slow
@pytest.mark.parametrize("criterion", [None, tp.Discounted(0.8)], ids=str)
def test_the_recommendation_is_the_best_of_all_policies(tables, criterion, monkeypatch):
    mdp, worth, beats_likeliest, searched = (
        listed(*tables, criterion=criterion),
        all_values(tables, criterion),
        0,
        [],
    )
    for seed in range(12):
        counts, mass, weights = case(tables, seed)
        losses = mass @ ((worth @ weights).max(axis=1, keepdims=True) - worth @ weights)
        posterior = tp.fit(mdp, counts)
        advice, likeliest = posterior.recommend(7 * weights), posterior.likeliest_policy()[0]
        assert advice.policy.tolist() == POLICIES[losses.argmin()].tolist()
        assert advice.expected_loss == pytest.approx(losses.min())
        assert posterior.expected_loss(advice.policy, weights) == pytest.approx(losses.min())
        beats_likeliest += advice.expected_loss < posterior.expected_loss(likeliest, weights) - 1e-9
        with monkeypatch.context() as patch:
            # Too few to try every policy, as in a larger model.
            patch.setattr(policy_search, "_MOST_TRIALS", 60)
            searched.append(posterior.recommend(weights).expected_loss)
        assert searched[-1] <= posterior.expected_loss(likeliest, weights) + 1e-12
        searched[-1] /= max(losses.min(), 1e-300)
    assert beats_likeliest >= 6 and np.median(searched) == pytest.approx(1)


def test_a_safe_action_that_is_never_optimal_can_be_the_best():
    rewards = np.array([[[10.0, -90, 8]], [[-90, 10, 8]]])
    advice = tp.fit(listed(np.ones((2, 1, 3, 1)), rewards), np.zeros((1, 3, 1))).recommend()
    assert (advice.policy.tolist(), advice.expected_loss, advice.saving) == ([2], pytest.approx(2), None)
    assert advice.table.to_dict("records") == [
        {"state": 0, "action": 2, "probability": 0, "tried": 0, "hardly_tried": True}
    ]


@pytest.mark.slow
def test_a_policy_class_is_kept_to_and_its_best_depends_on_the_weights():
    stay = np.broadcast_to(np.eye(2)[:, None], (1, 2, 2, 2))
    mdp = listed(stay, np.array([[[1.0, 0], [0, 3]]]), policies=[[0, 0], [1, 1]])
    posterior = tp.fit(mdp, np.zeros((2, 2, 2)))
    assert posterior.recommend([1, 1]).policy.tolist() == [1, 1]
    assert posterior.optimal_gains([1, 1]).mean() == 1.5 and posterior.expected_loss([0, 0], [1, 1]) == 1


@pytest.mark.slow
@pytest.mark.parametrize("criterion", [None, tp.Discounted(0.8), tp.Episodes(3)], ids=str)
def test_a_stochastic_policy_is_valued_as_its_mixed_chain(tables, criterion):
    counts, mass, weights = case(tables, 0)
    mdp, chances = (
        listed(*tables, criterion=criterion),
        np.random.default_rng(1).dirichlet(np.ones(ACTIONS), STATES),
    )
    posterior = tp.fit(mdp, counts)
    best = np.array([tp.solve(mdp.at(member=member)).values for member in range(MEMBERS)])
    own = np.array([values(*member, chances, criterion) for member in zip(*tables, strict=True)])
    assert posterior.expected_loss(chances, weights) == pytest.approx(mass @ (best - own) @ weights)
    np.testing.assert_allclose(posterior.losses(chances), (best - own)[posterior.samples["member"], 0])
    assert posterior.expected_loss(np.eye(ACTIONS)[POLICIES[7]]) == pytest.approx(
        posterior.expected_loss(POLICIES[7])
    )
    assert posterior.recommend().expected_loss <= posterior.expected_loss(
        chances, posterior.recommend().weights
    )
    for policy, shares, message in [
        (2 * chances, None, "in state 0 sum to 2"),
        (chances, -weights, "at least 0"),
        (chances, [1, 2], r"shape \[S\]"),
    ]:
        with pytest.raises(tp.TSMDPError, match=message):
            posterior.losses(policy, shares)


@pytest.mark.slow
def test_in_continuous_time_a_stochastic_policy_chooses_at_each_jump(centre):
    mdp = centre.on_grid(calls=[2.0], talk=[1.5])
    truth, chances = mdp.at(calls=2.0, talk=1.5), np.random.default_rng(0).dirichlet(np.ones(3), 7)
    # Renewal-reward over the chain of jumps: the mean reward of one, over its mean length.
    paid, waited = (
        values(oracles.dense(truth), table / truth.rates, chances, None)[0] for table in (truth.rewards, 1)
    )
    posterior = tp.fit(mdp, np.zeros(mdp.next_states.shape), times=np.zeros((7, 3)))
    assert posterior.expected_loss(chances) == pytest.approx(tp.solve(truth).gain - paid / waited)


@pytest.fixture(scope="module")
def fitted(fleet):
    log = tp.Log(fleet_logs.history(), fleet)
    return log, tp.fit(fleet, log, draws=100, chains=2)


@pytest.mark.slow
def test_a_fleet_is_reported_by_site_and_weighted(fitted):
    log, posterior = fitted
    advice, visits = posterior.recommend(), log.counts.sum(axis=(1, 2))
    kernels = [
        fleet_logs.kernel(wear, mend)
        for wear, mend in zip(
            *(np.concatenate(posterior.samples[site]) for site in ("wear", "mend")), strict=True
        )
    ]
    best = np.array([oracles.optimal_gains(*kernel, np.ones((15, 3))) for kernel in kernels])
    own, logged = (
        np.array([values(*k, p, None) for k in kernels]) for p in (np.eye(3)[advice.policy], log.policy)
    )
    weights = visits / visits.sum()
    np.testing.assert_allclose(posterior.optimal_gains(visits).ravel(), best @ weights, rtol=1e-6)
    np.testing.assert_allclose(advice.saving.ravel(), (own - logged) @ weights, rtol=1e-6)
    assert list(advice.groups.index) == ["site=north", "site=south", "site=west"]
    expected = [
        weights.reshape(3, 5).sum(axis=1),
        *(t.mean(axis=0)[::5] for t in (own, best - own, own - logged)),
    ]
    np.testing.assert_allclose(advice.groups.iloc[:, :4].T, expected, atol=1e-6)
    tried = log.counts.sum(axis=2)[np.arange(15), advice.policy]
    assert advice.table["tried"].tolist() == tried.tolist() and 0 < sum(tried < 5) < 15
    assert advice.table["hardly_tried"].tolist() == (tried < 5).tolist() and "fewer than 5 times" in str(
        advice
    )
    assert plots.policy(advice).get_xlabel() == "site"
    np.testing.assert_allclose(posterior.optimal_gains().ravel(), best @ weights, rtol=1e-6)
    assert posterior.expected_loss(advice.policy) == pytest.approx(advice.expected_loss)


def two_sites(**options):
    """At the second site, which the start cannot reach, the first action earns 5 more than the second."""
    return listed(np.eye(2)[None, :, None].repeat(2, axis=2), np.array([[[1.0, 0], [5, 0]]]), **options)


def test_a_group_that_the_start_cannot_reach_is_weighted_by_its_visits():
    mdp, neglect = two_sites(), [0, 1]
    posterior = tp.fit(mdp, mdp.counts([0, 1, 1], [0, 0, 0], [0, 1, 1]))
    assert posterior.expected_loss(neglect) == pytest.approx(5 * 2 / 3)
    np.testing.assert_allclose(posterior.losses(neglect), 5 * 2 / 3)
    np.testing.assert_allclose(posterior.optimal_gains(), (1 + 5 * 2) / 3)
    assert tp.fit(mdp, mdp.counts([0], [0], [0])).expected_loss(neglect) == 0
    assert tp.fit(mdp, mdp.counts([], [], [])).expected_loss(neglect) == pytest.approx(5 / 2)


@pytest.mark.slow
def test_episodes_in_a_group_that_the_start_cannot_reach_need_their_weights():
    mdp = two_sites(criterion=tp.Episodes(3))
    posterior = tp.fit(mdp, mdp.counts([0, 1, 1], [0, 0, 0], [0, 1, 1]))
    for decide in (posterior.recommend, posterior.optimal_gains):
        with pytest.raises(tp.TSMDPError, match=r"2 of the 3 transitions are in separate groups.*weights="):
            decide()
    assert posterior.expected_loss([0, 1], weights=[1, 1]) == pytest.approx(3 * 5 / 2)


@pytest.fixture(scope="module")
def sales():
    """In each of 20 states, holding earns 0.5, and selling earns the chance of a move, which is 0.2 or 0.8."""
    chances, stay = np.array([0.2, 0.8])[:, None, None, None], np.eye(20)[:, None].repeat(2, axis=1)
    rewards = np.broadcast_to([[[0.5, 0.2]], [[0.5, 0.8]]], (2, 20, 2))
    return listed((1 - chances) * stay + chances * np.roll(stay, 1, axis=2), rewards)


def sales_log(states, action, reward):
    """Four steps in five move, so selling earns 0.8."""
    moved = np.arange(len(states)) % 5 > 0
    return pd.DataFrame(
        {"state": states, "action": action, "next_state": (states + moved) % 20, "reward": reward}
    )


@pytest.mark.parametrize(
    ("states", "action", "message"),
    [
        (np.zeros(40, dtype=int), 0, "in state 0.*average 0, where it has 0.5"),
        (np.zeros(40, dtype=int), 1, "in state 0.*average 0, where it has 0.8"),
        (np.arange(40) % 20, 0, "under action 0 they average 0, where it has 0.5"),
    ],
    ids=["fixed", "set by a parameter", "few in each row"],
)
def test_decisions_are_refused_until_the_user_says_which_rewards_count(sales, states, action, message):
    frame = sales_log(states, action, reward=0.0)
    posterior = tp.fit(sales, tp.Log(frame, sales))
    assert posterior.summary().loc["member", "mean"] == pytest.approx(1)
    for decide in (
        posterior.recommend,
        posterior.optimal_gains,
        posterior.action_probabilities,
        posterior.likeliest_policy,
        lambda: posterior.expected_loss([0] * 20),
        lambda: posterior.advise([0, 1, 2]),
        lambda: posterior.forecast([0] * 20),
    ):
        with pytest.raises(tp.TSMDPError, match=message + ".*{'reward': None}"):
            decide()
    ignoring = tp.fit(sales, tp.Log(frame, sales, columns={"reward": None}))
    assert ignoring.expected_loss([0] * 20) == pytest.approx(0.8 - 0.5)


def test_an_agent_takes_a_log_unless_its_rewards_are_not_the_models(sales):
    frame = sales_log(np.arange(40) % 20, 0, reward=0.5)
    agent = tp.Agent(tp.TSMDP(sales), counts=tp.Log(frame, sales))
    agent.add_counts(tp.Log(frame, sales))
    twice = 2 * sales.counts(frame["state"], frame["action"], frame["next_state"])
    np.testing.assert_array_equal(agent.counts, twice)
    assert agent.policy.tolist() == [1] * 20
    with pytest.raises(tp.TSMDPError, match="they average 0, where it has 0.5"):
        agent.add_counts(tp.Log(frame.assign(reward=0.0), sales))
    np.testing.assert_array_equal(agent.counts, twice)


def test_in_continuous_time_the_logged_rewards_are_compared_for_each_stay():
    def model(J=None, T=None):
        rate = numpyro.sample("rate", dist.Uniform(0.1, 1))

        def events(on, effort):
            return [(rate, {"on": 1 - on}, -1.0)], 2.0 * on - effort

        tp.jumps(events, states={"on": 2}, actions={"effort": 2}, obs=J, times=T)

    mdp = tp.ParametricMDP(model).on_grid(rate=[0.25, 0.5])
    on, stays = np.arange(400) % 2, np.random.default_rng(0).exponential(4, 400)
    frame = pd.DataFrame({"on": on, "effort": 0, "next_on": 1 - on, "duration": stays})
    right = tp.fit(mdp, tp.Log(frame.assign(reward=2 * on * stays - 1), mdp))
    assert right.optimal_gains().mean() == pytest.approx(2 / 2 - 0.25)
    agent = tp.Agent(tp.TSMDP(mdp), counts=tp.Log(frame, mdp))
    np.testing.assert_allclose(agent.times[:, 0], [stays[::2].sum(), stays[1::2].sum()])
    with pytest.raises(tp.TSMDPError, match="the log's rewards are not the model's"):
        tp.fit(mdp, tp.Log(frame.assign(reward=-1.0), mdp)).recommend()


@pytest.mark.slow
@pytest.mark.parametrize("command", ["fit", "advise", "advise --no-explore"])
def test_the_command_line_can_say_that_the_models_costs_count(command, tmp_path, capsys):
    frame = fleet_logs.history(units=6, weeks=40)
    frame.assign(cost=10 * frame["cost"]).to_csv(tmp_path / "log.csv", index=False)
    line = [*command.split(), "fleet", str(tmp_path / "log.csv"), "--draws", "200", "--chains", "2"]
    assert main(line) == 2
    printed = capsys.readouterr()
    assert "--column cost=-" in printed.err
    assert ("Posterior" in printed.out) == (command == "fit")
    assert "expected loss" not in printed.out
    assert main([*line, "--column", "cost=-"]) == 0


def test_rewards_that_scatter_about_the_models_are_accepted(sales):
    rng = np.random.default_rng(0)
    for size in [12, 40, 400] * 10:
        actions = rng.integers(2, size=size)
        frame = sales_log(
            rng.integers(20, size=size), actions, 1.0 * (rng.random(size) < 0.5 + 0.3 * actions)
        )
        assert tp.fit(sales, tp.Log(frame, sales)).likeliest_policy()[0].tolist() == [1] * 20


def test_no_saving_is_claimed_where_the_log_shows_no_action(bus):
    """A young bus is rightly kept. To take random actions after that would replace it far too early."""
    mdp = bus.on_grid(increments=[[0.4, 0.59, 0.01]])
    log = tp.Log(pd.DataFrame({"state": range(20), "action": "keep"}), mdp)
    posterior = tp.fit(mdp, log)
    np.testing.assert_allclose(posterior.recommend().saving, 0, atol=1e-12)
    with pytest.raises(tp.TSMDPError, match="no action in state 19"):
        posterior.expected_loss(log.policy)
    practice = np.where(np.arange(90)[:, None] < 19, log.policy, np.eye(2)[posterior.likeliest_policy()[0]])
    assert posterior.expected_loss(practice) == pytest.approx(0, abs=1e-12)


def test_a_saving_is_printed_without_an_exponent():
    assert interval_text(np.linspace(1e4, 5e4, 41)) == "30000 (95% interval 11000 to 49000)"
