"""Learning under a discount and in episodes: runs, agents, posteriors, stores and Gymnasium."""

import functools
import json

import examples
import gymnasium
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracles
import pytest
from statistics_checks import assert_mean

import tsmdp_ppl as tp
from tsmdp_ppl import gym, models
from tsmdp_ppl._cli.main import main

ENDS = [5, 7, 11, 12, 15]  # of the lake
STARTS = [0.7, 0.3, 0]
REWARDS = np.array([[0.15, 0], [0.1, 0], [1, 1.0]])


def ladder_kernel(climb, xp=np):
    """Action 0 goes down to the ground, and action 1 climbs a rung or falls one."""
    up = xp.array([[1 - climb, climb, 0], [1 - climb, 0, climb], [0, 1 - climb, climb]])
    return xp.stack([xp.array([[1.0, 0, 0]] * 3), up], axis=1)


def ladder(J=None, rewards=REWARDS):
    climb = numpyro.sample("climb", dist.Beta(1, 1))
    numpyro.deterministic("reward", rewards)
    numpyro.sample("J", tp.Transitions(ladder_kernel(climb, jnp)), obs=J)


@pytest.fixture(scope="module")
def staged():
    return tp.ParametricMDP(ladder, criterion=tp.Episodes(length=5), start_probs=STARTS)


def reference_regret(rng, climb, episodes):
    """Posterior sampling by the conjugate Beta, and each episode's optimal value less its rewards."""
    never, kernel, outcomes, regret = np.zeros(3, dtype=bool), ladder_kernel(climb), [1, 1], 0.0
    best = oracles.staged_values(kernel, REWARDS, 5, never).max(axis=-1)[0]
    for _ in range(episodes):
        policy = oracles.staged_values(ladder_kernel(rng.beta(*outcomes)), REWARDS, 5, never).argmax(axis=-1)
        worth = oracles.staged_values(kernel, REWARDS, 5, never, policy=policy)[0]
        state = rng.choice(3, p=STARTS)
        regret += best[state] - worth[state, policy[0, state]]
        for stage in range(5):
            action, climbed = policy[stage, state], rng.random() < climb
            outcomes[1 - climbed] += action
            state = action * (min(state + 1, 2) if climbed else max(state - 1, 0))
        yield regret


@pytest.mark.slow
def test_learning_curves_match_an_independent_sampler(staged):
    runs = tp.simulate(tp.TSMDP(staged), staged.at(climb=0.3), horizon=100, seeds=400)
    rng = np.random.default_rng(0)
    reference = np.array([list(reference_regret(rng, 0.3, 20)) for _ in range(1500)])
    for episode in (1, 5, 20):
        at, theirs = runs.sel(time=5 * episode), reference[:, episode - 1]
        assert (at.episodes == episode).all() and (at.epochs == episode).all()
        for curve in (at.gap_regret, at.regret):
            assert_mean(curve, theirs.mean(), theirs.std() / np.sqrt(len(theirs)))
    assert (runs.counts.sum(["state", "action", "next_state"]) == 100).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "criterion", [tp.Episodes(10, ENDS), tp.Episodes(terminal=ENDS), tp.Discounted(0.9)], ids=repr
)
@pytest.mark.parametrize("kind", [tp.TSMDP, tp.CertaintyEquivalence, tp.PSRL])
def test_every_learner_learns_and_gap_regret_has_the_regrets_mean(lake, grid_queue, criterion, kind):
    episodic = isinstance(criterion, tp.Episodes)
    mdp = (lake if episodic else grid_queue).with_criterion(criterion)
    truth = mdp.at(slip=0.1) if episodic else mdp.at(theta=0.4)
    learner = kind(mdp, **({"rewards": truth.rewards} if kind is tp.PSRL else {}))
    runs = tp.simulate(learner, truth, horizon=4000, seeds=60)
    assert_mean((runs.regret - runs.gap_regret).sel(time=4000), 0)
    early, middle, late = runs.gap_regret.mean("seed").sel(time=[400, 3600, 4000]).values
    # With no limit on its steps, nearly any careful walk reaches the goal, and there is next to nothing to learn.
    unlimited = episodic and criterion.length is None
    assert late < 1 if unlimited else late - middle <= early / 2
    assert runs.optimal_value[0] == pytest.approx(tp.solve(truth).value)
    assert (learner.epochs == "episode") == episodic == ("episodes" in runs)
    if unlimited:
        entered = (runs.counts * np.isin(mdp.next_states, criterion.terminal)).sum(
            ["state", "action", "slot"]
        )
        np.testing.assert_array_equal(entered, runs.episodes[:, -1])
        assert not runs.counts[:, list(criterion.terminal)].any()


def test_discounted_episodes_are_scored_by_their_discounted_rewards():
    """One state, in which the learner takes the action that pays 0 and not 1."""

    class Idle(tp.Learner):
        def start(self):
            return ()

        def begin_epoch(self, state, history, key):
            return state, jnp.zeros(1, dtype=int)

    mdp = examples.listed_family([[[[1], [1]]]], [[0, 1]], criterion=tp.Episodes(3, discount=0.5))
    final = tp.simulate(Idle(mdp), mdp.at(which=0), horizon=12, seeds=1).isel(seed=0, time=-1)
    assert (final.regret, final.gap_regret, final.episodes) == (4 * 1.75, 12, 4)


@pytest.mark.slow
def test_a_draw_that_never_ends_the_real_episode_is_given_up():
    """Only one of two doors opens, and the prior all but rules out a door that never does."""

    def doors(J=None):
        opens = jnp.array([[0.5, 0.0], [0.001, 0.3]])[numpyro.sample("which", dist.Bernoulli(0.001))]
        numpyro.deterministic("reward", -np.ones((2, 2)))
        numpyro.sample("J", tp.Transitions(jnp.tile(jnp.stack([1 - opens, opens], -1), (2, 1, 1))), obs=J)

    mdp = tp.ParametricMDP(doors, criterion=tp.Episodes(terminal=[1]))
    truth = tp.MDP([[[1, 0], [0.7, 0.3]]] * 2, -np.ones((2, 2)), criterion=mdp.criterion)
    runs = tp.simulate(tp.TSMDP(mdp), truth, horizon=1000, seeds=5)
    assert (runs.suboptimal_steps[:, -1] == 200).all() and (runs.epochs_cut == 1).all()
    assert (runs.episodes[:, -1] > 150).all()


@pytest.mark.slow
def test_under_the_average_each_seed_is_scored_from_its_own_start():
    stay = np.eye(2)[None, :, None, :]
    mdp = examples.listed_family(stay, [[1], [5]], start_probs=[0.25, 0.75])
    assert tp.solve(mdp.at(which=0)).gain == 4
    runs = tp.simulate(tp.TSMDP(mdp), mdp.at(which=0), horizon=10, seeds=400)
    assert not runs.regret.any() and not runs.gap_regret.any()
    assert_mean(runs.optimal_gain, 4)


def test_a_truth_under_another_criterion_is_refused(staged):
    for options, message in [
        ({"start_probs": STARTS}, "the truth has the long-run average, but the model has Episodes"),
        ({"criterion": staged.criterion}, "start_probs"),
    ]:
        with pytest.raises(tp.TSMDPError, match=message):
            tp.simulate(tp.TSMDP(staged), tp.MDP(ladder_kernel(0.3), REWARDS, **options), horizon=5, seeds=1)


@pytest.mark.slow
def test_a_discounted_run_that_ends_for_good_is_refused_but_an_agent_may_start_again(lake):
    mdp = lake.with_criterion(tp.Discounted(0.9))
    with pytest.raises(tp.TSMDPError, match=r"seed 0, .*nothing more is learnt there.*tp.Episodes"):
        tp.simulate(tp.TSMDP(mdp), None, horizon=10, seeds=1)
    tp.Agent(tp.TSMDP(mdp))


@pytest.mark.slow
def test_an_agent_restarts_in_mid_episode(staged, tmp_path):
    learner, path = tp.TSMDP(staged), tmp_path / "agent"
    agent = tp.Agent(learner, counts=staged.counts([0] * 60, [1] * 60, [1] * 50 + [0] * 10))
    assert agent.policy[:, 0].tolist() == [1, 1, 1, 0, 0]
    for _ in range(3):
        assert agent.act(0) == 1
        agent.observe(0, 1, 0)
    agent.save(path)
    loaded = tp.Agent.load(path, learner)
    for one in (agent, loaded):
        assert (one.stage, one.episodes, one.epoch, one.act(0)) == (3, 0, 1, 0)
        one.observe(0, 0, 0)
        one.observe(0, 0, 0)
        assert (one.stage, one.episodes, one.epoch) == (0, 1, 2)
    assert agent.draw == loaded.draw

    agent.observe(1, 1, 2)
    agent.save(path)
    for one in (agent, tp.Agent.load(path, learner)):
        with pytest.raises(tp.TSMDPError, match=r"last one led to state 2.*end_episode"):
            one.observe(0, 1, 1)
        assert (one.stage, one.counts.sum()) == (1, 66)
        one.observe(0, 1, 1, same_episode=True)
        assert one.stage == 2
    for _ in range(2):
        agent.end_episode()
        assert (agent.stage, agent.episodes, agent.epoch, agent.counts.sum()) == (0, 2, 3, 67)

    for other in (None, tp.Discounted(0.9), tp.Episodes(6), tp.Episodes(5, discount=0.9)):
        with pytest.raises(tp.TSMDPError, match="differs in its criterion"):
            tp.Agent.load(path, tp.TSMDP(staged.with_criterion(other)))


def test_no_step_is_taken_from_a_terminal_state(lake):
    with pytest.raises(tp.TSMDPError, match=r"\(row=1, column=1\) is terminal"):
        tp.Agent(tp.TSMDP(lake)).observe(5, 0, 5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "criterion", [tp.Episodes(5), tp.Discounted(0.8), tp.Episodes(terminal=[2], discount=0.7)], ids=repr
)
def test_a_posteriors_decisions_follow_the_criterion(staged, criterion):
    grid = np.arange(1, 10) / 10
    mdp, rewards = staged.with_criterion(criterion).on_grid(climb=grid), REWARDS
    if prize := isinstance(criterion, tp.Episodes) and criterion.terminal:
        with pytest.raises(tp.TSMDPError, match="never paid"):
            tp.fit(mdp, mdp.counts([0], [1], [1])).expected_loss([1, 1, 1])
        rewards = REWARDS * [[1], [1], [0]]
        model = functools.partial(ladder, rewards=rewards)
        mdp = tp.ParametricMDP(model, criterion=criterion, start_probs=STARTS).on_grid(climb=grid)
    posterior = tp.fit(mdp, mdp.counts([0] * 4, [1] * 4, [0, 0, 1, 1]))
    weights = (grid * (1 - grid)) ** 2 / ((grid * (1 - grid)) ** 2).sum()
    length, ends = getattr(criterion, "length", None), np.isin(range(3), prize or [])
    best, climbing = (
        np.array(
            [
                oracles.staged_values(
                    ladder_kernel(p), rewards, length or 200, ends, criterion.discount, policy
                )
                for p in grid
            ]
        )
        for policy in (None, np.ones((200, 3), dtype=int))
    )
    optimal = np.tensordot(weights, best >= best.max(axis=-1, keepdims=True) - 1e-12, 1)
    np.testing.assert_allclose(posterior.action_probabilities(), optimal if length else optimal[0])
    loss = posterior.expected_loss([1, 1, 1])
    assert loss == pytest.approx(weights @ (best[:, 0].max(axis=-1) - climbing[:, 0, :, 1]) @ STARTS)


@pytest.mark.slow
def test_a_policy_that_never_ends_loses_what_it_forgoes_or_everything():
    probs = [[[[1, 0], [1, 0], [0, 1]], [[0, 1]] * 3]]
    mdp = examples.listed_family(probs, [[0, -1, 3], [0, 0, 0]], criterion=tp.Episodes(terminal=[1]))
    posterior = tp.fit(mdp, np.zeros((2, 3, 2)))
    assert [posterior.expected_loss([action, 0]) for action in range(3)] == [3, np.inf, 0]
    endless = examples.listed_family(probs, [[0, 1, 3], [0, 0, 0]], criterion=tp.Episodes(terminal=[1]))
    with pytest.raises(tp.TSMDPError, match=r"for ever, .* state 0"):
        tp.fit(endless, np.zeros((2, 3, 2))).likeliest_policy()
    with pytest.raises(tp.TSMDPError, match=r"for ever at a profit.*drawn: which=0"):
        tp.Agent(tp.TSMDP(endless))


@pytest.mark.slow
def test_sweeps_and_comparisons_tell_criteria_apart(tmp_path):
    task = {"model": "queue", "grid": {"theta": "0.05:0.95:91"}, "truths": [{"theta": 0.4}], "discount": 0.9}
    experiment = {"horizon": 50, "seeds": 2, "tasks": [task], "learners": [{"name": "tsmdp"}]}
    first = tp.sweep(experiment, tmp_path)
    for change in ({"discount": 0.8}, {"discount": None}, {"episode_length": 5}):
        changed = {"tasks": [task | change], "learners": [{"name": "tsmdp", "label": "TSMDP (balanced)"}]}
        with pytest.raises(tp.TSMDPError, match=r"criterion|epochs"):
            tp.sweep(experiment | changed, tmp_path)
    other = tp.sweep(experiment | {"tasks": [task | {"discount": None}]}, tmp_path / "other")
    assert set(first["truth_id"]).isdisjoint(other["truth_id"])


@pytest.mark.slow
def test_the_command_line_takes_a_criterion(capsys, tmp_path):
    main(["solve", "frozen_lake", "--truth", f"slip={2 / 3}", "--episode-length", "20", "--json"])
    assert json.loads(capsys.readouterr().out)["value"] == pytest.approx(0.1991327008)
    model = ["queue", "--grid", "theta=0.05:0.95:91", "--discount", "0.9"]
    main(
        [
            "run",
            *model,
            "--truth",
            "theta=0.4",
            "--horizon",
            "50",
            "--seeds",
            "2",
            "--out",
            str(tmp_path / "run"),
        ]
    )
    assert "; Discounted(0.9)\ntruth: theta=0.4; optimal value" in capsys.readouterr().out
    (tmp_path / "log.csv").write_text("state,action\n0,slow\n1,slow\n0,slow\n")
    main(
        [
            "fit",
            model[0],
            str(tmp_path / "log.csv"),
            *model[1:],
            "--episode-length",
            "4",
            "--out",
            str(tmp_path / "fit"),
        ]
    )
    printed = capsys.readouterr().out
    assert "Optimal value" in printed and "Episodes(length=4, discount=0.9)" in printed


def test_gymnasiums_tables_give_the_known_values():
    frozen = gymnasium.make("FrozenLake-v1")
    ours, theirs = models.frozen_lake().at(slip=2 / 3), gym.from_env(frozen)
    np.testing.assert_allclose(oracles.dense(ours), oracles.dense(theirs), atol=1e-15)
    assert theirs.criterion == ours.criterion == tp.Episodes(100, (5, 7, 11, 12, 15))
    assert tp.solve(gym.from_env(frozen, tp.Discounted(0.99))).value == pytest.approx(0.5420259320)
    assert gym.from_env(gymnasium.wrappers.TimeLimit(frozen.unwrapped, 7)).criterion.length == 7
    newest = {
        name: max(key for key in gymnasium.registry if key.startswith(name))
        for name in ("CliffWalking-", "Taxi-")
    }
    assert tp.solve(gym.from_env(gymnasium.make(newest["CliffWalking-"]))).value == -13
    assert tp.solve(gym.from_env(gymnasium.make(newest["Taxi-"]))).value == pytest.approx(7.93)
    for env, message in [
        (gymnasium.make("Blackjack-v1"), "tables P"),
        (gymnasium.wrappers.ClipReward(frozen, 0, 0.5), "wrapper"),
    ]:
        with pytest.raises(tp.TSMDPError, match=message):
            gym.from_env(env)


@pytest.mark.slow
@pytest.mark.parametrize("own", [False, True])
def test_an_agent_reaches_the_optimal_success_rate_on_the_lake(lake, own):
    agent = tp.Agent(tp.TSMDP(lake))
    env = gym.MDPEnv(lake.at(slip=2 / 3)) if own else gymnasium.make("FrozenLake-v1")
    wins = int(gym.run_agent(agent, env, steps=80_000, seed=0).sum())
    assert_mean(np.arange(agent.episodes) < wins, 0.7441902878)
    assert agent.counts.sum() == 80_000 and agent.epoch == agent.episodes + 1


def test_a_shorter_time_limit_than_the_models_is_refused(lake):
    agent = tp.Agent(tp.TSMDP(lake))
    with pytest.raises(tp.TSMDPError, match="short of the model's length"):
        gym.run_agent(agent, gymnasium.make("FrozenLake-v1", max_episode_steps=1), steps=9, seed=0)
