"""A table means what its labels say, whatever its order, and a number that could mean two things is refused."""

import json
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr

import tsmdp_ppl as tp
from tsmdp_ppl import models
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


@pytest.mark.slow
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
    grid = table.pivot(index="stage", columns="stock", values="sell")[::-1]
    assert posterior.expected_loss(grid) == posterior.expected_loss(xr.DataArray(grid).T) == 0
    assert posterior.expected_loss(table.assign(stage=2 - table["stage"])) == pytest.approx(0.2)


def test_a_cross_table_is_a_stochastic_policy(mdp, posterior):
    rows = pd.concat([mdp.states.assign(staff=3), mdp.states.assign(staff=2)], ignore_index=True)
    shares = pd.crosstab([rows["town"], rows["size"]], rows["staff"], normalize="index")
    # At (2, east) two staff are best, and a third costs 1.
    assert posterior.expected_loss(shares, weights=[0, 0, 0, 1]) == pytest.approx(0.5)


def test_a_column_with_a_variables_title_holds_its_values_unless_they_could_be_indices(mdp):
    rows = pd.DataFrame({"size": 2, "town": "west", "staff": [2, 3]})
    for actions in (rows["staff"], rows[["staff"]], {"staff": rows["staff"]}):
        assert mdp.counts(rows, actions, rows)[2, :, 0].tolist() == [0, 1, 1]
    for less in (1, 2):
        with pytest.raises(tp.TSMDPError, match=r"bare number 1, which could mean .* Write \{'staff': "):
            mdp.counts(rows, rows["staff"] - less, rows)
    with pytest.raises(tp.TSMDPError, match="same labels in different orders"):
        mdp.counts(rows, rows["staff"][::-1], rows)


def grades(J=None):
    """Both variables count from 1. A machine wears by a grade, and much care makes it new."""
    wear = numpyro.sample("wear", dist.Beta(2, 2))

    def step(grade, care):
        worn = numpyro.sample("worn", dist.Bernoulli(wear))
        return {"grade": jnp.where(care == 3, 1, jnp.minimum(grade + worn, 5))}, -grade - 0.5 * care

    tp.dynamics(step, states={"grade": [1, 2, 3, 4, 5]}, actions={"care": [1, 2, 3]}, obs=J)


@pytest.fixture(scope="module")
def graded():
    return tp.ParametricMDP(grades, start_state={"grade": 2}).on_grid(wear=[0.25, 0.5])


@pytest.fixture(scope="module")
def learner(graded):
    return tp.TSMDP(graded, epochs=5)


@pytest.fixture(scope="module")
def run(graded, learner):
    return tp.replay(learner, graded.at(wear=0.5), horizon=60)


@pytest.fixture(scope="module")
def fitted(graded, run):
    return tp.fit(graded, run.counts())


GRADE, CARE = {"grade": 4}, {"care": 1}
BARE_NUMBERS = {
    "start_state": lambda mdp, **_: tp.ParametricMDP(grades, start_state=4),
    "policies": lambda mdp, **_: tp.ParametricMDP(grades, policies=[[1, 1, 2, 2, 2]]),
    "terminal": lambda mdp, **_: mdp.with_criterion(tp.Episodes(terminal=[4])),
    "states": lambda mdp, **_: mdp.counts([4], [CARE], [GRADE]),
    "actions": lambda mdp, **_: mdp.counts([GRADE], np.array([1.0]), [GRADE]),
    "next_states": lambda mdp, **_: mdp.counts([GRADE], [CARE], pd.Series([4], name="state")),
    "policy": lambda fitted, **_: fitted.expected_loss([1, 1, 2, 2, 2]),
    "policy with a 0": lambda fitted, **_: fitted.expected_loss([0, 1, 2, 2, 2]),
    "computed policy": lambda fitted, **_: fitted.expected_loss(
        np.full_like(fitted.likeliest_policy()[0], 2)
    ),
    "marginal_kl": lambda mdp, **_: tp.marginal_kl(mdp.at(wear=0.5), mdp.at(wear=0.25), [1] * 5),
    "act": lambda agent, **_: agent.act(4),
    "observed state": lambda agent, **_: agent.observe(np.int64(4), CARE, GRADE),
    "observed action": lambda agent, **_: agent.observe(GRADE, 1, GRADE),
    "observed next state": lambda agent, **_: agent.observe(GRADE, CARE, 4),
}


@pytest.mark.slow
@pytest.mark.parametrize("entry", BARE_NUMBERS)
def test_a_bare_number_that_could_be_a_value_or_an_index_is_refused(graded, learner, fitted, entry):
    with pytest.raises(tp.TSMDPError, match=r"bare number \d, which could mean .* Write \{'(grade|care)': "):
        BARE_NUMBERS[entry](mdp=graded, fitted=fitted, agent=tp.Agent(learner))


def test_the_remedies_for_a_bare_number_lead_to_each_meaning(graded, fitted):
    with pytest.raises(
        tp.TSMDPError, match=r"Write \{'grade': 4\} for the first, or 'grade=5' for the second"
    ):
        graded.counts(4, CARE, GRADE)
    with pytest.raises(tp.TSMDPError, match=r"no index. For state \(grade=5\), write \{'grade': 5\}"):
        graded.counts(5, CARE, GRADE)
    for state, index in [(GRADE, 3), ("grade=5", 4), (0, 0)]:
        assert np.argwhere(graded.counts(state, 0, state).any(axis=-1)).tolist() == [[index, 0]]
    # With the most care, the machine stays new, at a cost of 2.5.
    for policy in ({"care": [3] * 5}, np.take(graded.action_names, [2] * 5)):
        np.testing.assert_allclose(fitted.optimal_gains() - fitted.losses(policy), -2.5)


def test_a_tuple_of_values_is_not_taken_for_several_terminal_states(mdp):
    with pytest.raises(tp.TSMDPError, match="could be the values of size, town, or indices"):
        mdp.with_criterion(tp.Episodes(3, terminal=[(2, 1)]))
    for terminal in ([{"size": 2, "town": "east"}], mdp.states[3:], np.argwhere(np.arange(4) == 3)):
        assert mdp.with_criterion(tp.Episodes(3, terminal)).criterion.terminal == (3,)


def test_names_that_are_numbers_are_not_taken_for_indices():
    with pytest.raises(
        tp.TSMDPError, match="Write the name as text, '2' for the first, or '3' for the second"
    ):
        from_tables(state_names=[1, 2, 3], start_state=2)
    assert from_tables(state_names=[1, 2, 3], start_state="2").start_state == 1
    assert from_tables(state_names=[-1, 0, 1]).start_state == 0
    assert from_tables(state_names=[0, 1, 2], start_state=2).start_state == 2

    def model(J=None):
        tp.dynamics(lambda: ({}, 0), states={"line": ["1", "2"]}, actions={"wait": 1}, obs=J)

    with pytest.raises(tp.TSMDPError, match="whose values are text; write '1'"):
        tp.ParametricMDP(model, start_state={"line": 1})


@pytest.mark.slow
def test_the_policies_that_the_library_returns_are_taken_back(graded, learner, fitted, run):
    truth, agent = graded.at(wear=0.5), tp.Agent(learner)
    best, last = tp.solve(truth).policy, run.epochs["policy"].isel(epoch=-1)
    assert repr(best) == repr(np.array(best)) and (np.array(best) == 2).any()
    for policy in (
        *(best, list(best), best.tolist(), best.copy(), pickle.loads(pickle.dumps(best))),
        *(graded.plan({"wear": 0.5}).policy, fitted.likeliest_policy()[0], fitted.recommend().policy),
        *(agent.policy, last, tp.analyze(graded, truth).policies[0]),
    ):
        assert fitted.expected_loss(policy) == fitted.expected_loss({"care": np.array(policy) + 1})
    assert fitted.expected_loss(last[::-1]) == fitted.expected_loss(last)
    assert tp.marginal_kl(truth, truth, best) == 0
    restricted = tp.ParametricMDP(grades, policies=[best, {"care": [2] * 5}], start_state=graded.start_state)
    for again in (restricted, pickle.loads(pickle.dumps(restricted))):
        assert (again.policies.tolist(), again.start_state) == ([best.tolist(), [1] * 5], 1)
    assert tp.solve(restricted.at(wear=0.5)).gain == pytest.approx(tp.solve(truth).gain)


def test_the_states_and_actions_that_the_library_returns_are_taken_back(graded, learner, fitted, run):
    truth, agent, start = graded.at(wear=0.5), tp.Agent(learner), graded.start_state
    agent.observe(start, tp.solve(truth).policy[4], graded.next_states[start, 2, 0])
    agent.observe({"grade": 5}, agent.act({"grade": 5}), {"grade": 1})
    assert np.argwhere(agent.counts.any(axis=-1)).tolist() == [[1, 2], [4, 2]]
    env = MDPEnv(truth)
    agent.observe(env.reset(seed=0)[0], CARE, env.step(0)[0])
    run_agent(agent, env, steps=3, seed=0)

    ending = graded.with_criterion(tp.Episodes(terminal=[GRADE]))
    for again in (graded.with_criterion(ending.criterion), pickle.loads(pickle.dumps(ending))):
        assert again.criterion.terminal == (3,)

    steps = run.steps
    for columns in ([steps] * 3, [steps[["grade"]], steps[["care"]], steps[["next_grade"]]]):
        np.testing.assert_array_equal(graded.counts(*columns), run.counts())

    rows = pd.DataFrame({"id": ["a", "b", "c"], "grade": [2, 2, 3], "care": 1, "next_grade": [2, 3, 3]})
    current = tp.Log(rows, graded).current
    assert current.tolist() == [1, 2, 2] and agent.act(current["b"]) == agent.policy[2]
    assert graded.counts(current, [CARE] * 3, current).sum(axis=(1, 2)).tolist() == [0, 1, 2, 0, 0]
    np.testing.assert_allclose(fitted.recommend(current.value_counts()).weights, [0, 1 / 3, 2 / 3, 0, 0])
    with pytest.raises(tp.TSMDPError, match="could be the states' names or their indices"):
        fitted.recommend(rows["grade"].rename("state").value_counts())


def test_returned_indices_serve_as_ordinary_numbers(graded):
    best, start = tp.solve(graded.at(wear=0.5)).policy, graded.start_state
    assert jax.jit(lambda policy, state: policy[state])(best, start) == best[start] == np.array(best)[1]
    assert json.loads(json.dumps([start, best.tolist()])) == [1, np.array(best).tolist()]
    assert graded.actions["care"][best].tolist() == (best + 1).tolist()
    assert graded.actions.iloc[best[4]]["care"] == 3


@pytest.mark.slow
def test_a_run_with_a_start_and_a_policy_class_is_stored_and_taken_back(tmp_path):
    policies = [{"care": [1, 1, 3, 3, 3]}, {"care": [2, 3, 3, 3, 3]}]
    mdp = tp.ParametricMDP(grades, start_state={"grade": 2}, policies=policies)
    truth = mdp.at(wear=0.5)
    options = {"start_state": mdp.start_state, "next_states": truth.next_states}
    tables = tp.MDP(truth.probs, truth.rewards, policies=truth.policies, **options)
    tp.simulate(tp.PolicyUCB(mdp), tables, horizon=5, seeds=1).to_netcdf(tmp_path / "runs.nc")
    stored = xr.load_dataset(tmp_path / "runs.nc")
    assert json.loads(stored.attrs["model_options"])["start_state"] == 1
    again = tp.ParametricMDP(grades, policies=stored["truth_policies"])
    assert again.policies.tolist() == [[0, 0, 2, 2, 2], [1, 2, 2, 2, 2]]


def shuffled(table):
    """With its dimensions in the opposite order, and each labelled one reversed."""
    return table.isel({dim: slice(None, None, -1) for dim in table.indexes}).transpose()


def labelled(table):
    coords = {"state": STATES, "action": ACTIONS, "next_state": STATES}
    return shuffled(xr.DataArray(table, dict(list(coords.items())[: np.ndim(table)])))


def test_an_mdps_xarrays_follow_their_dimensions_and_coordinates():
    probs = np.random.default_rng(0).dirichlet(np.ones(3), (3, 2))
    allowed, starts, ends = np.array([[1, 0], [1, 1], [1, 1]], bool), [0.75, 0.25, 0], [False, False, True]
    mdp = tp.MDP(
        labelled(probs),
        labelled(REWARDS),
        reward_noise=labelled(REWARDS),
        allowed=labelled(allowed),
        start_probs=labelled(starts),
        criterion=tp.Episodes(terminal=labelled(ends)),
        state_names=STATES,
        action_names=ACTIONS,
    )
    np.testing.assert_allclose(mdp.probs, probs * allowed[..., None])
    assert mdp.rewards.tolist() == mdp.reward_noise.tolist() == (REWARDS * allowed).tolist()
    assert (mdp.start_probs.tolist(), mdp.criterion.terminal) == (starts, (2,))
    policies = xr.DataArray([["run", "mend", "mend"]], {"state": STATES}, ("policy", "state"))
    assert from_tables(policies=shuffled(policies)).policies.tolist() == [[0, 1, 1]]


@pytest.mark.parametrize(
    "rewards",
    [
        xr.DataArray([[0, 2], [1, 3]], dims=("action", "state")),
        xr.DataArray([[0, 1], [2, 3]]).T,
        pd.DataFrame([[0, 2], [1, 3]]).rename_axis(index="action", columns="state"),
    ],
)
def test_a_square_table_is_not_read_transposed(rewards):
    assert tp.MDP(np.full((2, 2, 2), 0.5), rewards).rewards.tolist() == [[0, 1], [2, 3]]


def test_counts_follow_their_dimensions_and_coordinates(graded, run, fitted):
    counts, moves = run.runs["counts"].isel(seed=0), run.steps[["grade", "care", "next_grade"]]
    exported = fitted.to_arviz()["observed_data"]["J"]
    for table in (shuffled(counts), shuffled(exported), moves.value_counts().to_xarray().fillna(0)):
        np.testing.assert_array_equal(tp.fit(graded, table).counts, run.counts())
    for table, message in [
        (counts.isel(slot=[1, 0]), "do not lead where the model's do"),
        (run.runs["counts"], r"has the dimensions \('seed'"),
        (counts.assign_coords(action=list("abc")), "include 'a', which is no action of this model"),
        (moves.assign(grade=1, next_grade=5).value_counts().to_xarray(), "grade=5.*yet its count is"),
    ]:
        with pytest.raises(tp.TSMDPError, match=message):
            tp.fit(graded, table)


def test_reward_statistics_follow_their_dimensions_and_coordinates():
    def bandit(J=None, R=None):
        mean = 0.2 + 0.6 * numpyro.sample("good", dist.Bernoulli(0.5))
        means = numpyro.deterministic("reward", jnp.stack([mean, 0.5])[None])
        numpyro.sample("J", tp.Transitions(jnp.ones((1, 2, 1))), obs=J)
        numpyro.sample("R", tp.Rewards(dist.Bernoulli(means)), obs=R)

    mdp = tp.ParametricMDP(bandit, action_names=["new", "old"])
    rewards = xr.DataArray(
        [[[1, 0, 0], [1, 1, 1]]], {"action": ["old", "new"]}, ("state", "action", "statistic")
    )
    posterior = tp.fit(mdp, np.ones((1, 2, 1)), rewards=rewards)
    assert posterior.summary()["mean"]["good"] == pytest.approx(0.8)


def test_weights_and_policies_follow_a_dimension_for_each_variable(mdp, posterior):
    weights = xr.DataArray([[0, 3], [1, 0]], {"town": ["east", "west"], "size": [1, 2]})
    assert posterior.optimal_gains(weights=weights).mean() == pytest.approx(0.75 * 10 + 0.25 * -0.5)
    staff = xr.DataArray([[1, 3], [1, 1]], weights.coords, name="staff")
    chances = (staff == xr.DataArray([3, 2, 1], {"staff": [3, 2, 1]})).astype(float)
    for policy in (staff, chances):
        assert posterior.expected_loss(policy, weights) == pytest.approx(0.75)


@pytest.mark.slow
def test_a_truths_stored_tables_are_taken_back():
    def model(J=None):
        numpyro.deterministic("reward", REWARDS)
        numpyro.sample("J", tp.Transitions(jnp.full((3, 2, 3), 1 / 3)), obs=J)

    learner = tp.PSRL(tp.ParametricMDP(model, state_names=STATES, action_names=ACTIONS))
    runs = tp.simulate(learner, from_tables(), horizon=2, seeds=1)
    probs, rewards, successors = (runs[f"truth_{name}"] for name in ("probs", "rewards", "next_states"))
    again = tp.MDP(probs, shuffled(rewards), next_states=shuffled(successors))
    assert again.rewards.tolist() == REWARDS.tolist()
    with pytest.raises(tp.TSMDPError, match="the truth has action 0 .'mend'. where action 0 .'run'. is"):
        tp.simulate(learner, from_tables(action_names=ACTIONS[::-1]), horizon=2, seeds=1)


def test_a_sites_labels_must_agree_with_its_order():
    mdp, down = models.two_state(), [0.2, 0.5]
    for up in (
        pd.Series([0.7, 0.4]),
        pd.Series([0.7, 0.4], ["up[0]", "up[1]"]),
        xr.DataArray([0.7, 0.4], {"up_dim_0": [0, 1]}),
    ):
        assert mdp.at(up=up, down=down).parameters["up"].tolist() == [0.7, 0.4]
        with pytest.raises(tp.TSMDPError, match="the value of 'up' has the labels"):
            mdp.at(up=up[::-1], down=down)
    with jax.enable_x64(), pytest.raises(tp.TSMDPError, match="the value of 'up' has the labels"):
        jax.eval_shape(lambda traced: mdp.plan({"up": up[::-1], "down": traced}), np.array(down))
    points = pd.DataFrame([[0.7, 0.4], [0.3, 0.2]], ["one", "other"])
    assert mdp.on_grid(up=points, down=[down]).is_finite
    for grid in (points[[1, 0]], [points.iloc[0][::-1]], xr.DataArray(points.T, dims=("up_dim_0", "point"))):
        with pytest.raises(tp.TSMDPError, match="the value of 'up' has the"):
            mdp.on_grid(up=grid, down=[down])


def test_a_site_may_be_labelled_by_a_variable_in_the_models_order(fleet):
    others = {"usual": -1.5, "spread": 0.6, "mend": 0.7}
    log_odds = pd.Series({"north": -2.2, "south": -1.4, "west": -0.4})
    assert fleet.at(log_odds=log_odds, **others).parameters["log_odds"].tolist() == [-2.2, -1.4, -0.4]
    with pytest.raises(tp.TSMDPError, match="cannot be matched"):
        fleet.at(log_odds=log_odds.sort_values(ascending=False), **others)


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
    assert (tp.Agent(tp.PSRL(centre), counts=nothing, times=xr.DataArray(last).T).times == expected).all()
    rewards = grid_queue.at(theta=0.4).rewards
    table = pd.DataFrame(rewards, columns=grid_queue.action_names).iloc[:, ::-1]
    assert np.array_equal(tp.PSRL(grid_queue, rewards=table).rewards, rewards)


@pytest.mark.parametrize(
    ("rewards", "options", "message"),
    [
        (pd.DataFrame(REWARDS, [1, 2, 3]), {}, "include 3, which is no state"),
        (
            pd.DataFrame(REWARDS, ["New", "Worn", "Broken"]),
            {},
            "include 'New'.*which are 'new', 'worn', 'broken'",
        ),
        (pd.DataFrame(REWARDS, [2, 0, 1]), {}, r"could be row numbers.*rename_axis\('state'\)"),
        (alphabetical(REWARDS), {"state_names": None}, "give the model state_names="),
        (xr.DataArray(REWARDS, dims=("s", "a")), {}, r"needs \('state', 'action'\) in any order"),
        (list(map(pd.Series, [{"go": 0, "stay": 1}] * 3)), {}, "include 'go', which is no action"),
    ],
)
def test_labels_that_are_not_the_models_are_refused(rewards, options, message):
    with pytest.raises(tp.TSMDPError, match=message):
        from_tables(rewards, **options)


def test_labels_that_count_from_zero_are_indices():
    for table in (pd.DataFrame(REWARDS), pd.DataFrame(REWARDS, columns=["0", "1"]), xr.DataArray(REWARDS)):
        assert from_tables(table).rewards.tolist() == REWARDS.tolist()


def test_labels_that_are_missing_repeated_or_ambiguous_are_refused():
    with pytest.raises(tp.TSMDPError, match=r"rewards has no entry for state 2 \('broken'\)"):
        from_tables(alphabetical(REWARDS)[1:])
    with pytest.raises(tp.TSMDPError, match="start_probs has more than one entry for state 0"):
        from_tables(start_probs=pd.Series([0.5, 0.5], ["new", "new"]))
    with pytest.raises(tp.TSMDPError, match="could be the states' names or their indices"):
        from_tables(state_names=[1, 2, 3], start_probs=pd.Series([0.5, 0.5], pd.Index([1, 2], name="state")))
