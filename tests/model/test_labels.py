"""A pandas table means what its labels say, whatever its order."""

import pickle

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import tsmdp_ppl as tp
from tsmdp_ppl.gym import MDPEnv, run_agent

STATES, ACTIONS = ["new", "worn", "broken"], ["run", "mend"]
REWARDS = np.arange(6.0).reshape(3, 2)


def from_tables(rewards=REWARDS, **options):
    names = {"state_names": STATES, "action_names": ACTIONS}
    return tp.MDP(np.full((3, 2, 3), 1 / 3), rewards, **names | options)


def alphabetical(table):
    return pd.DataFrame(table, STATES, ACTIONS).sort_index().sort_index(axis=1)


def shops(J=None):
    """Nothing ever changes, so a policy's gain in a state is its reward there."""
    keen = numpyro.sample("keen", dist.Beta(2, 2))

    def step(size, town, staff):
        return {}, keen * (size + 10 * town) * jnp.minimum(staff, size) - staff

    tp.dynamics(step, states={"size": [1, 2], "town": ["west", "east"]}, actions={"staff": [1, 2, 3]}, obs=J)


@pytest.fixture(scope="module")
def mdp():
    return tp.ParametricMDP(shops).on_grid(keen=[0.5])


@pytest.fixture(scope="module")
def posterior(mdp):
    return tp.fit(mdp, np.zeros(mdp.at(keen=0.5).probs.shape, int))


def test_tables_of_states_and_actions_follow_their_names():
    allowed = np.array([[1, 0], [1, 1], [0, 1]], bool)
    mdp = from_tables(
        alphabetical(REWARDS), allowed=alphabetical(allowed), reward_noise=alphabetical(REWARDS)
    )
    assert (mdp.allowed == allowed).all()
    assert mdp.rewards.tolist() == mdp.reward_noise.tolist() == (REWARDS * allowed).tolist()


def test_starts_and_ends_follow_their_names():
    seen = pd.Series(["worn", "worn", "worn", "new"]).value_counts(normalize=True)
    over = pd.Series({"broken": True, "new": False, "worn": False})
    mdp = from_tables(start_probs=seen, criterion=tp.Episodes(terminal=over))
    assert mdp.start_probs.tolist() == [0.25, 0.75, 0]
    assert mdp.criterion.terminal == (2,)


def test_weights_follow_their_variables_or_their_titled_indices(posterior):
    units = pd.DataFrame({"town": ["east"] * 3 + ["west"], "size": [2, 2, 2, 1]})
    expected = 0.75 * (0.5 * 12 * 2 - 2) + 0.25 * (0.5 - 1)
    for weights in (units.value_counts(), pd.Series([3, 3, 3, 0], name="state").value_counts()):
        assert posterior.optimal_gains(weights=weights).mean() == pytest.approx(expected)


def test_a_policys_table_may_be_sorted(mdp, posterior):
    table = tp.solve(mdp.at(keen=0.5)).to_frame().sort_values("staff", ascending=False)
    assert table["staff"].tolist() == [2, 1, 1, 1]
    for policy in (table, table.set_index(["town", "size"]), table.sort_index()[["staff"]]):
        assert posterior.expected_loss(policy, weights=np.ones(4)) == 0


def test_a_policys_table_may_have_stages():
    def model(J=None):
        def step(stock, sell):
            return {"stock": stock - sell}, sell * stock + 0.1 * stock

        tp.dynamics(
            step, states={"stock": 2}, actions={"sell": 2}, allowed=lambda stock, sell: sell <= stock, obs=J
        )

    mdp = tp.ParametricMDP(model, criterion=tp.Episodes(length=3), start_state=1)
    table, posterior = tp.solve(mdp.at()).to_frame()[::-1], tp.fit(mdp, mdp.counts([], [], []))
    assert posterior.expected_loss(table) == 0
    assert posterior.expected_loss(table.assign(stage=2 - table["stage"])) == pytest.approx(0.2)


def test_a_cross_table_is_a_stochastic_policy(mdp, posterior):
    rows = pd.concat([mdp.states.assign(staff=3), mdp.states.assign(staff=2)], ignore_index=True)
    shares = pd.crosstab([rows["town"], rows["size"]], rows["staff"], normalize="index")
    # At (2, east) two staff are best, and a third costs 1.
    assert posterior.expected_loss(shares, weights=[0, 0, 0, 1]) == pytest.approx(0.5)


def test_a_column_with_a_variables_title_holds_its_values_or_indices(mdp):
    rows = pd.DataFrame({"size": 2, "town": "west", "staff": [1, 3]})
    for actions in (rows["staff"], rows["staff"] - 1):
        assert mdp.counts(rows, actions, rows)[2, :, 0].tolist() == [1, 0, 1]
    with pytest.raises(tp.TSMDPError, match="could hold the variable's values, or indices"):
        mdp.counts(rows[:1], rows["staff"][:1], rows[:1])


def shelf(J=None):
    tp.dynamics(lambda order: ({}, -order), states={"stock": [1, 2, 3]}, actions={"order": [1, 2]}, obs=J)


def test_a_bare_number_that_is_also_a_value_brings_a_warning():
    with pytest.warns(tp.TSMDPWarning, match=r"start_state is the bare number 2.*stock=3.*\{'stock': 2\}"):
        tp.ParametricMDP(shelf, start_state=2)
    mdp = pickle.loads(pickle.dumps(tp.ParametricMDP(shelf, start_state={"stock": 2})))
    agent, state = tp.Agent(tp.PSRL(mdp)), {"stock": 2}
    run_agent(agent, MDPEnv(mdp.at()), steps=3)
    agent.observe(state, agent.act(state), state)
    with pytest.warns(tp.TSMDPWarning, match=r"action is the bare number 1.*order=2"):
        agent.observe(state, mdp.actions["order"][agent.act(state)], state)
    with pytest.warns(tp.TSMDPWarning, match=r"state is the bare number 2.*stock=3"):
        agent.act(2)
    assert agent.act(2) == 0


def test_times_and_told_rewards_follow_their_labels(centre, grid_queue):
    shape = centre.allowed.shape
    (state_title,), (action_title,) = centre.states, centre.actions
    last = pd.DataFrame(
        [[2.5]],
        pd.Index(centre.states[state_title][-1:], name=state_title),
        pd.Index(centre.actions[action_title][-1:], name=action_title),
    )
    nothing, times = centre.counts([], [], []), np.zeros(shape)
    times[-1, -1] = 2.5
    found, expected = (tp.Agent(tp.PSRL(centre), counts=nothing, times=one).times for one in (last, times))
    assert (found == expected).all()
    rewards = grid_queue.at(theta=0.4).rewards
    table = pd.DataFrame(rewards, columns=grid_queue.action_names).iloc[:, ::-1]
    assert np.array_equal(tp.PSRL(grid_queue, rewards=table).rewards, rewards)


def test_labels_that_say_nothing_leave_the_order_alone():
    assert from_tables(pd.DataFrame(REWARDS, [1, 2, 3])).rewards.tolist() == REWARDS.tolist()
    assert from_tables(alphabetical(REWARDS), state_names=None, action_names=None).rewards[0, 0] == 5
    for labels in ([2, 0, 1], ["New", "Worn", "Broken"]):
        with pytest.warns(tp.TSMDPWarning, match="labels of rewards do not say which state is which"):
            assert from_tables(pd.DataFrame(REWARDS, labels)).rewards.tolist() == REWARDS.tolist()


def test_labels_that_are_missing_repeated_or_ambiguous_are_refused():
    with pytest.raises(tp.TSMDPError, match=r"rewards has no entry for state 2 \('broken'\)"):
        from_tables(alphabetical(REWARDS)[1:])
    with pytest.raises(tp.TSMDPError, match="start_probs has more than one entry for state 0"):
        from_tables(start_probs=pd.Series([0.5, 0.5], ["new", "new"]))
    with pytest.raises(tp.TSMDPError, match="could be the states' names or their indices"):
        from_tables(state_names=[1, 2, 3], start_probs=pd.Series([0.5, 0.5], pd.Index([1, 2], name="state")))
