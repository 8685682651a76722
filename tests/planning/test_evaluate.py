"""What a given policy earns and uses, against dense linear algebra and closed forms."""

import pickle

import cloudpickle
import fleet_logs
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracles
import pandas as pd
import pytest
from scipy import stats
from scipy.special import factorial, logit

import tsmdp_ppl as tp
from tsmdp_ppl import models
from tsmdp_ppl._planning.known import KnownMDP

LAST = np.arange(6) == 5


def random_chances(rng, allowed):
    chances = allowed * rng.integers(0, 3, allowed.shape) + 1.0 * (allowed & (allowed.cumsum(axis=1) == 1))
    return chances / chances.sum(axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("criterion", "discount", "terminal"),
    [
        (None, None, None),
        (tp.Discounted(0.9), 0.9, None),
        (tp.Episodes(terminal=LAST, discount=0.9), 0.9, LAST),
    ],
    ids=str,
)
def test_random_policies_in_mdps_with_periods_and_several_classes(criterion, discount, terminal):
    for seed in range(60):
        probs, rewards, allowed = oracles.random_mdp(rng := np.random.default_rng(seed), 6, 3)
        rewards[5], use, start = 0, rng.random((6, 3)), np.append(rng.dirichlet(np.ones(5)), 0)
        mdp = tp.MDP(
            probs, rewards, allowed=allowed, criterion=criterion, start_probs=start, measures={"use": use}
        )
        chances = random_chances(rng, allowed)
        for policy, table in [
            (chances, chances),
            (chances.argmax(axis=1), np.eye(3)[chances.argmax(axis=1)]),
        ]:
            found, expected = (
                tp.evaluate(mdp, policy),
                oracles.occupancy(probs, table, start, discount, terminal),
            )
            values = [
                (oracles.occupancy(probs, table, own, discount, terminal) * rewards).sum()
                for own in np.eye(6)
            ]
            np.testing.assert_allclose(found.occupancy, expected, atol=1e-12)
            np.testing.assert_allclose(found.values, values, atol=1e-11)
            assert found.value == pytest.approx(start @ values, abs=1e-11)
            assert found.measures == pytest.approx({"use": (expected * use).sum()})


def test_episodes_with_a_length_take_a_policy_by_stage_or_chances():
    rng = np.random.default_rng(0)
    probs, (rewards, use) = rng.dirichlet(np.ones(6), (6, 3)), rng.normal(size=(2, 6, 3)) * ~LAST[:, None]
    mdp = tp.MDP(probs, rewards, criterion=tp.Episodes(4, LAST, 0.9), measures={"use": use})
    staged, chances = rng.integers(3, size=(4, 6)), rng.dirichlet(np.ones(3), 6)
    for policy, tables in [(staged, np.eye(3)[staged]), (chances, [chances] * 4)]:
        mass, expected = np.eye(6)[0], 0
        for table in tables:
            rows = (mass * ~LAST)[:, None] * table
            mass, expected = 0.9 * np.einsum("sa,sat->t", rows, probs), expected + rows
        found = tp.evaluate(mdp, policy)
        np.testing.assert_allclose(found.occupancy, expected, atol=1e-14)
        assert [found.value, found.measures["use"]] == pytest.approx(
            np.sum(expected * [rewards, use], axis=(1, 2))
        )


def test_an_episode_that_never_ends_has_infinite_sums_of_the_right_sign():
    stay_or_end = np.stack([np.eye(4), np.eye(4)[[3, 3, 3, 3]]], axis=1)
    rewards, ends = np.array([[0, 1], [-1, 1], [2, 1], [0, 0]]), tp.Episodes(terminal=[3])
    measures = {"steps": np.ones((4, 2)), "endings": lambda action: action}
    found = tp.evaluate(tp.MDP(stay_or_end, rewards, criterion=ends, measures=measures), [0, 0, 0, 0])
    assert found.values.tolist() == [0, -np.inf, np.inf, 0] and found.value == 0
    assert found.measures == {"steps": np.inf, "endings": 0}
    found = tp.evaluate(
        tp.MDP(stay_or_end, rewards, criterion=ends, measures=measures), np.tile([0.75, 0.25], (4, 1))
    )
    assert found.values == pytest.approx([1, -2, 7, 0]) and found.measures == pytest.approx(
        {"steps": 4, "endings": 1}
    )


def test_a_share_of_the_time_far_below_rounding_is_still_exact(queue):
    probs, _ = oracles.queue_tables(0.2)
    ratios = probs[np.arange(50), 1, np.arange(1, 51)] / probs[np.arange(1, 51), 1, np.arange(50)]
    mass = np.cumprod([1, *ratios])
    assert mass[-1] < 1e-55
    np.testing.assert_allclose(
        tp.evaluate(queue.at(theta=0.2), [1] * 51).occupancy[:, 1], mass / mass.sum(), 1e-10
    )


@pytest.mark.slow
@pytest.mark.parametrize("discount", [None, 0.99])
@pytest.mark.parametrize("classes", [1, 2])
def test_on_a_wide_graph(discount, classes):
    rng, size = np.random.default_rng(0), 1000 // classes
    successors = rng.integers(size, size=(1000, 2, 3)) + size * (np.arange(1000) // size)[:, None, None]
    criterion, (rewards, use) = discount and tp.Discounted(discount), rng.normal(size=(2, 1000, 2))
    probs, chances = rng.dirichlet(np.ones(3), (1000, 2)), rng.dirichlet(np.ones(2), 1000)
    mdp = tp.MDP(probs, rewards, next_states=successors, criterion=criterion, measures={"use": use})
    assert KnownMDP("the test", mdp).planner.graph.wide
    found, expected = (
        tp.evaluate(mdp, chances),
        oracles.occupancy(oracles.dense(mdp), chances, mdp.start_probs, discount),
    )
    np.testing.assert_allclose(found.occupancy, expected, atol=1e-10)
    assert [found.value, found.measures["use"]] == pytest.approx(
        np.sum(expected * [rewards, use], axis=(1, 2))
    )


def test_admission_is_an_mmck_queue():
    truth, inside = models.admission().at(arrival=[2, 3], service=1.5), np.arange(9)
    busy = np.minimum(inside, 3)
    shares = (5 / 1.5) ** inside / factorial(busy) / 3.0 ** (inside - busy)
    shares /= shares.sum()
    found = tp.evaluate(truth, [2] * 8 + [0])
    assert found.occupancy.sum(axis=1) == pytest.approx(shares)
    assert found.value == pytest.approx((2 * 10 + 3 * 4) * (1 - shares[8]) - shares @ inside)
    expected = {"turned_away": 5 * shares[8], "busy": shares @ busy, "waiting": shares @ (inside - busy)}
    assert found.measures == pytest.approx(expected)


def lamp(J=None, T=None):
    fading = numpyro.sample("fading", dist.Gamma(2, 2))

    def events(life, power):
        numpyro.deterministic("energy", power)
        return [(fading * power**2 * (life > 0), {"life": life - 1}, 0, {"flickers": 1})], power * (life > 0)

    tp.jumps(events, states={"life": 3}, actions={"power": [1, 2]}, obs=J, times=T)


@pytest.mark.slow
def test_in_continuous_time_an_action_is_drawn_at_each_jump_and_episodes_add_up_time():
    found = tp.evaluate(tp.ParametricMDP(lamp, start_state=2).at(fading=0.5), np.full((3, 2), 0.5))
    assert found.occupancy == pytest.approx(np.array([[0, 0], [1, 0.25], [1, 0.25]]))
    assert found.value == pytest.approx(3) and found.measures == pytest.approx({"energy": 3, "flickers": 2})


def test_the_measures_of_the_fleet_and_of_the_inventory(fleet):
    found = fleet.at(usual=0, spread=1, log_odds=logit(fleet_logs.WEAR), mend=fleet_logs.MEND).measures
    failed, into_failure = np.arange(15) % 5 == 4, fleet_logs.kernel()[0][..., 4::5].sum(axis=-1)
    assert found["jobs"] == pytest.approx(np.tile([0, 1, 1], (15, 1)))
    assert found["downtime"] == pytest.approx(np.tile(1.0 * failed, (3, 1)).T)
    assert found["failures"] == pytest.approx(into_failure * ~failed[:, None])

    shop, demand = pickle.loads(cloudpickle.dumps(models.inventory())), stats.poisson(3)
    sales = demand.expect(lambda wanted: np.minimum(wanted, 5))
    expected = {"sales": sales, "mean_lost": 3 - sales, "sold_out": demand.sf(4), "deliveries": demand.sf(0)}
    assert tp.evaluate(shop.at(demand=3), [5, 4, 3, 2, 1, 0, 0]).measures == pytest.approx(expected)
    assert shop.measures == sorted(expected)


def test_a_labelled_measure_is_matched_and_a_bad_one_is_refused():
    def mdp(**measures):
        names = {"state_names": ["up", "down"], "action_names": ["wait", "mend"]}
        return tp.MDP(np.full((2, 2, 2), 0.5), np.zeros((2, 2)), measures=measures, **names)

    table = pd.DataFrame({"mend": [4, 2], "wait": [3, 1]}, ["down", "up"])
    assert mdp(hours=table).measures["hours"].tolist() == [[1, 2], [3, 4]]
    assert mdp(hours=lambda state, action: (state > 0) + (action > 0)).measures["hours"].tolist() == [
        [0, 1],
        [1, 2],
    ]
    for measures, message in [
        ({"hours": [1, 2]}, r"'hours' must have shape \[S, A\]"),
        ({"hours": [[1, np.nan], [1, 1]]}, "not finite in state 0 .'up'., action 1"),
        ({"hours": lambda action: action == "mend"}, "compare it with 1"),
        ({"hours": lambda state: 12 // state}, "Python would raise an error"),
        ({"hours": lambda grade: grade}, "unknown variable"),
        ({"reward": np.zeros((2, 2))}, "not a measure"),
    ]:
        with pytest.raises(tp.TSMDPError, match=message):
            mdp(**measures)
    with pytest.raises(tp.TSMDPError, match="evaluate needs an MDP"):
        tp.evaluate(models, [0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("measure", "options", "message"),
    [
        (lambda stock: jnp.array([1, 2])[stock], {}, "Python would raise an error"),
        (lambda stock: 5 if isinstance(stock, int) else 1, {}, "the measure 'use' is 5 on plain numbers"),
        (lambda stock: stock, {"measures": {"use": np.ones((3, 1))}}, "both in measures= and in the step"),
        (lambda stock: stock, {"measures": {"other": "use"}}, "unknown deterministic site, outside any step"),
        (
            lambda stock: stock,
            {"dims": {"up": ["stock"]}},
            r"has shape \(\), and its dims have the sizes \(3,\)",
        ),
    ],
)
def test_a_measure_in_a_step_is_held_to_the_steps_rules(measure, options, message):
    def model(J=None):
        up = numpyro.sample("up", dist.Beta(2, 2))

        def step(stock):
            numpyro.deterministic("use", measure(stock))
            return {"stock": numpyro.sample("next", dist.Binomial(2, up))}, stock

        tp.dynamics(step, states={"stock": 3}, actions={}, obs=J)

    with pytest.raises(tp.TSMDPError, match=message):
        tp.ParametricMDP(model, **options)
