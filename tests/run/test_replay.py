"""A replay is the very run that `simulate` made."""

import dataclasses

import arviz
import examples
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from scipy import stats
from statistics_checks import assert_mean, assert_uniform

import tsmdp_ppl as tp
from tsmdp_ppl import plots


@dataclasses.dataclass(frozen=True)
class Mixed(tp.Learner):
    """The same chances in every state."""

    chances: tuple = (0.25, 0.75)

    def start(self):
        return ()

    def begin_epoch(self, state, history, key):
        return state, jnp.tile(jnp.array(self.chances), (self.mdp.num_states, 1))


def same_run(learner, truth, horizon, seed, **options):
    run = tp.replay(learner, truth, horizon=horizon, seed=seed, **options)
    runs = tp.simulate(learner, truth, horizon=horizon, seeds=[seed + 1, seed], **options).sel(seed=[seed])
    xr.testing.assert_identical(run.runs, runs)
    np.testing.assert_array_equal(run.counts(), runs.counts[0])
    assert run.epochs.sizes["epoch"] == runs.epochs[0, -1] == run.steps["epoch"].iloc[-1]
    return run


@pytest.fixture(scope="module")
def by_nuts(queue):
    return same_run(tp.TSMDP(queue), queue.at(theta=0.4), 3000, 3)


def test_the_steps_give_the_curves_and_follow_the_policies(by_nuts, queue):
    steps, truth = by_nuts.steps, queue.at(theta=0.4)
    best, actions = tp.solve(truth), steps["action"].map(queue.action_names.index).to_numpy()
    at = by_nuts.runs.time.values - 1
    np.testing.assert_allclose((best.gain - steps["reward"]).cumsum()[at], by_nuts.runs.regret[0], atol=1e-8)
    np.testing.assert_allclose(best.gaps[steps["state"], actions].cumsum()[at], by_nuts.runs.gap_regret[0])
    np.testing.assert_array_equal(by_nuts.epochs.policy.values[steps["epoch"] - 1, steps["state"]], actions)
    np.testing.assert_array_equal(steps["state"][1:], steps["next_state"][:-1])
    np.testing.assert_array_equal(steps.groupby("epoch")["time"].min(), by_nuts.epochs.start)


def test_each_policy_is_optimal_for_its_epochs_draw(by_nuts, queue):
    for number in (1, 2, 40, by_nuts.epochs.sizes["epoch"]):
        epoch = by_nuts.epochs.sel(epoch=number)
        solution = tp.solve(queue.at(theta=float(epoch.theta)))
        np.testing.assert_array_equal(epoch.policy, solution.policy)
        assert float(epoch.planned_gain) == pytest.approx(solution.gain)


@pytest.mark.parametrize("time", [1, 5, 1024, 1500])
def test_the_counts_at_a_time_are_those_of_a_shorter_run_and_of_the_log(by_nuts, queue, time):
    shorter = tp.simulate(tp.TSMDP(queue), queue.at(theta=0.4), horizon=time, seeds=[3])
    np.testing.assert_array_equal(by_nuts.counts(time), shorter.counts[0])
    np.testing.assert_array_equal(tp.read_log(by_nuts.steps[:time], queue), shorter.counts[0])
    np.testing.assert_array_equal(by_nuts.counts(time) + by_nuts.counts(since=time), by_nuts.counts())


def test_arviz_reads_the_learners_own_statistics(by_nuts):
    data = by_nuts.to_arviz()
    sampled = data["sample_stats"]
    assert sampled["diverging"].sum() == by_nuts.runs.divergences[0] == 0
    assert_mean(sampled["acceptance_rate"][0], float(by_nuts.runs.mean_acceptance[0]))
    np.testing.assert_array_equal(data["posterior"]["theta"][0], by_nuts.epochs.theta)
    assert arviz.summary(data, kind="stats").loc["theta", "mean"] == pytest.approx(0.4, abs=0.05)


@pytest.mark.slow
def test_each_draw_is_from_the_posterior_of_the_counts_at_its_start():
    mdp = tp.ParametricMDP(examples.gapped_row).on_grid(theta=(np.arange(2000) + 0.5) / 2000)
    run = tp.replay(tp.TSMDP(mdp, epochs=2), mdp.at(theta=0.3), horizon=1000, delay=7)
    counts = np.array([run.counts(start).sum(axis=(0, 1)) for start in run.epochs.start.values])
    assert counts.sum(axis=1)[:6].tolist() == [0, 0, 0, 0, 1, 3]
    assert_uniform(stats.beta.cdf(run.epochs.theta, 1 + counts[:, 0], 1 + counts[:, 2]))


@pytest.mark.slow
def test_named_variables_a_change_and_a_delay(workshop):
    mdp = workshop.on_grid(luck=np.linspace(0.1, 0.9, 9))
    run = same_run(tp.TSMDP(mdp, epochs="balanced"), {0: mdp.at(luck=0.2), 1100: mdp}, 2500, 1, delay=30)
    assert list(run.steps) == [
        "time",
        "epoch",
        "stock",
        "mood",
        "effort",
        "next_stock",
        "next_mood",
        "reward",
    ]
    np.testing.assert_array_equal(tp.read_log(run.steps[:-30], mdp), run.counts())
    assert list(run.truths) == [0, 1100] and "delay 30" in repr(run)
    figure = Figure()
    labels = plots.policies(run, ax=figure.subplots()).get_yticklabels()
    assert "0, $tired$" in [label.get_text() for label in labels]
    assert not any(label.get_parse_math() for label in labels)


@pytest.mark.slow
def test_episodes(lake):
    run = same_run(tp.TSMDP(lake), lake.at(slip=0.5), 1500, 0)
    assert run.epochs.policy.dims == ("epoch", "stage", "state") and "planned_value" in run.epochs
    assert not run.steps.groupby("epoch")[list(lake.states)].first().to_numpy().any()
    np.testing.assert_array_equal(tp.read_log(run.steps, lake), run.counts())
    plots.policies(run, stage=3, ax=Figure().subplots())


@pytest.mark.slow
def test_continuous_time(centre):
    mdp = centre.on_grid(calls=[1.0, 2.0, 3.0], talk=[1.0, 1.5])
    run = same_run(tp.TSMDP(mdp), mdp.at(calls=2.0, talk=1.5), 1200, 0)
    final, log = run.runs.isel(seed=0, time=-1), tp.Log(run.steps, mdp)
    for times in (run.times(), log.times):
        np.testing.assert_allclose(times, final.times)
    assert float(final.optimal_gain * final.elapsed - final.regret) == pytest.approx(
        run.steps["reward"].sum()
    )
    assert tp.fit(mdp, log).summary().loc["calls", "mean"] == pytest.approx(2.0)


def test_the_figures_show_the_draws_the_truth_and_the_wrong_actions(by_nuts, queue):
    ax = plots.draws(by_nuts, log_time=True, ax=Figure().subplots())
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), by_nuts.epochs.theta)
    assert ax.patches[0].get_data().values.tolist() == [0.4] and ax.get_xscale() == "log"
    colours = plots.policies(by_nuts, ax=Figure().subplots()).collections[0].get_array()
    right = tp.solve(queue.at(theta=0.4)).optimal_actions[np.arange(51), by_nuts.epochs.policy[0]]
    np.testing.assert_array_equal(colours[:, 0, :3].min(axis=-1) >= 0.75, right)
    assert plots.curves(by_nuts.runs, "epochs", log_scale=True, ax=Figure().subplots()).get_yscale() == "log"


def test_a_stochastic_policy_is_played_with_its_chances_and_alike_by_an_agent(two_state, tmp_path):
    learner, truth = Mixed(two_state, epochs=50), two_state.at(up=[0.7, 0.4], down=[0.2, 0.5])
    run = same_run(learner, truth, 4000, 2)
    actions = run.steps["action"].map(lambda name: list(two_state.actions["action"]).index(name)).to_numpy()
    assert_mean(actions, 0.75)
    assert_mean(actions[1:] * actions[:-1], 0.75**2)
    assert run.runs.suboptimal_policy_steps[0, -1] == 4000
    assert run.epochs.policy.dims == ("epoch", "state", "action")
    agent = tp.Agent(learner, seed=2)
    for step, action in zip(run.steps[:80].itertuples(), actions, strict=False):
        assert agent.act(step.state) == agent.act(step.state) == action
        agent.observe(step.state, action, step.next_state)
        if step.time == 30:
            agent.save(tmp_path / "agent")
            agent = tp.Agent.load(tmp_path / "agent", learner)
    np.testing.assert_array_equal(agent.policy, [[0.25, 0.75]] * 2)


@pytest.mark.slow
@pytest.mark.parametrize("chances", [(0.5, 0.6), (1.5, -0.5), (np.nan, 1.0)])
def test_chances_that_are_no_distribution_stop_the_run(two_state, chances):
    with pytest.raises(tp.TSMDPError, match="do not add up to 1"):
        tp.simulate(Mixed(two_state, chances=chances), None, horizon=5, seeds=1)


def test_bad_input_is_named(by_nuts, queue):
    for call, message in [
        (lambda: by_nuts.counts(3001), "time"),
        (lambda: plots.draws(by_nuts, "thta"), "theta"),
        (lambda: plots.policies(by_nuts.runs), "needs the result of tp.replay"),
        (lambda: tp.replay(tp.TSMDP(queue), None, horizon=10**12), "replaying 1,000,000,000,000 steps"),
    ]:
        with pytest.raises(tp.TSMDPError, match=message):
            call()
