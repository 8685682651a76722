"""`InformationDirected`, against a plain NumPy version of its rule."""

import ast
import inspect
import itertools
import json

import examples
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracles
import posteriors
import pytest
import stored_cases
from scipy import special, stats
from statistics_checks import assert_mean, assert_uniform

import tsmdp_ppl as tp
from tsmdp_ppl import models
from tsmdp_ppl._cli.main import main


def occupancy(mdp, policy):
    """[S, A]: long-run shares of the time, or the time in an episode."""
    kernel, start, chances = oracles.dense(mdp), mdp.start_probs, np.eye(mdp.num_actions)[policy]
    if length := getattr(mdp.criterion, "length", None):
        found = 0
        for stage in range(length):
            rows = start[:, None] * chances[stage]
            found, start = found + rows, np.einsum("sa,sat->t", rows, kernel)
        return found
    waits = 1 if mdp.rates is None else 1 / np.where(mdp.rates > 0, mdp.rates, 1)
    if isinstance(mdp.criterion, tp.Episodes):
        terminal = np.isin(np.arange(mdp.num_states), mdp.criterion.terminal)
        return oracles.occupancy(kernel, chances, start, 1.0, terminal) * waits * ~terminal[:, None]
    time = oracles.occupancy(kernel, chances, start) * waits
    return time / time.sum()


def loss(mdp, policy):
    """Under a discount it is the mean gap, and otherwise the optimal value less the policy's."""
    if isinstance(mdp.criterion, tp.Discounted):
        kernel, discount = oracles.dense(mdp), mdp.criterion.discount
        values = np.zeros(mdp.num_states)
        for _ in range(400):
            values = (worth := mdp.rewards + discount * kernel @ values).max(axis=1)
        return (occupancy(mdp, policy) * (values[:, None] - worth)).sum()
    return ((occupancy(mdp, tp.solve(mdp).policy) - occupancy(mdp, policy)) * mdp.rewards).sum()


def divergence(group, drawn, reward_law):
    """[S, A]: of the mean of a `group` of MDPs from that of all. In continuous time, jumps and waits count apart."""

    def means(table):
        return [np.mean([table(one) for one in part], axis=0) for part in (group, drawn)]

    if drawn[0].rates is None:
        found = special.rel_entr(*means(lambda one: one.probs)).sum(axis=-1)
    else:
        ours, theirs = means(lambda one: one.probs * one.rates[..., None])
        own, other = (flows.sum(axis=-1) + 1e-300 for flows in (ours, theirs))
        of_jumps = special.rel_entr(ours / own[..., None], theirs / other[..., None]).sum(axis=-1)
        found = own * (of_jumps + np.log(own / other) + other / own - 1)
    pays = means(lambda one: one.rewards)
    if reward_law == "bernoulli":
        found += stats.entropy(*([mean, 1 - mean] for mean in pays))
    if reward_law == "normal":
        squares = means(lambda one: one.rewards**2 + one.reward_noise**2)
        own, other = (
            stats.norm(mean, (square - mean**2) ** 0.5) for mean, square in zip(pays, squares, strict=True)
        )
        nodes, weights = np.polynomial.hermite_e.hermegauss(5)
        seen = own.mean() + own.std() * nodes[:, None, None]
        found += np.tensordot(weights / weights.sum(), own.logpdf(seen) - other.logpdf(seen), 1)
    return found


def scores(drawn, policies, reward_law, steps):
    """Each policy's loss and information, after so many steps."""
    losses, information = np.zeros((2, len(drawn)))
    for mdp, optimal in zip(drawn, policies, strict=True):
        group = [one for one, own in zip(drawn, policies, strict=True) if (own == optimal).all()]
        rows = divergence(group, drawn, reward_law) + 0.05 / (1 + steps) * (
            1 if mdp.rates is None else mdp.rates
        )
        losses += [loss(mdp, policy) for policy in policies]
        information += [(occupancy(mdp, policy) * rows).sum() for policy in policies]
    return losses / len(drawn), information / len(drawn)


def arms(J=None, R=None, *, law):
    """The first arm is known, and the others pay what is not."""
    means = jnp.append(0.55, numpyro.sample("means", dist.Beta(2, 2).expand([2]).to_event(1)))[None]
    numpyro.deterministic("reward", means)
    numpyro.sample("J", tp.Transitions(jnp.ones((1, 3, 1))), obs=J)
    numpyro.sample("R", tp.Rewards(law(means)), obs=R)


def bandit(law):
    return tp.ParametricMDP(lambda J=None, R=None: arms(J, R, law=law)).on_grid(means=np.arange(1, 10) / 10)


def two_state_grid(criterion=None):
    return models.two_state().with_criterion(criterion).on_grid(up=[0.2, 0.5, 0.8], down=[0.1, 0.4, 0.9])


def doors(J=None, T=None, *, until_closed):
    """In continuous time, the first door's rate is known. What it leads to ends the episode, or leads back."""
    rate = jnp.append(1.2, numpyro.sample("rate", dist.Gamma(2, 2.0).expand([2]).to_event(1)))

    def events(inside, door):
        enter, leave = (
            (rate[door] * (inside == 0), {"inside": 1}),
            (1.0 * (inside == 1) * (not until_closed), {"inside": 0}),
        )
        return [enter, leave], -1.0 * (inside == 0)

    tp.jumps(events, states={"inside": 2}, actions={"door": 3}, obs=J, times=T)


def timed(until_closed):
    model = lambda J=None, T=None: doors(J, T, until_closed=until_closed)  # noqa: E731
    return tp.ParametricMDP(model).on_grid(rate=[0.4, 0.8, 1.5, 2.5])


def stall(J=None):
    """Only the sales tell how well each of two new wares sells."""
    appeal = jnp.append(0.55, numpyro.sample("appeal", dist.Beta(2, 2).expand([2]).to_event(1)))

    def step(ware):
        return {}, numpyro.sample("sold", dist.Bernoulli(appeal[ware]))

    tp.dynamics(step, states={}, actions={"ware": 3}, observed=["sold"], obs=J)


FAMILIES = {
    "grid": two_state_grid,
    "nuts": models.two_state,
    "discount": lambda: two_state_grid(tp.Discounted(0.8)),
    "stages": lambda: two_state_grid(tp.Episodes(4)),
    "bernoulli": lambda: bandit(dist.Bernoulli),
    "normal": lambda: bandit(lambda means: dist.Normal(means, 0.3 + means * jnp.array([0, 2, 0]))),
    "continuous time": lambda: timed(False),
    "until an end": lambda: timed(True),
    "observed": lambda: tp.ParametricMDP(stall).on_grid(appeal=np.arange(1, 10) / 10),
}


@pytest.mark.parametrize(
    "name", [name if name == "grid" else pytest.param(name, marks=pytest.mark.slow) for name in FAMILIES]
)
@jax.enable_x64(True)
def test_it_plays_what_a_plain_version_of_the_rule_does(name):
    """The same sampler and keys give the plain version the same draws. The histories are those of random play."""
    learner, rng, unlike = (
        tp.InformationDirected(mdp := FAMILIES[name](), 8),
        np.random.default_rng(0),
        np.zeros(3),
    )
    sampler, begin = tp.Sampler(mdp, sweeps=learner.sweeps), jax.jit(learner.begin_epoch)
    history = tp.Agent(examples.Stubborn(mdp)).history
    truth = mdp.at(**sampler.draw(sampler.start(), history, jax.random.key(0))[1])
    for number in range(40):
        key, chain, stacks = jax.random.key(number), sampler.start(), []
        for at in range(2):
            chain, stack = sampler.draw(chain, history, jax.random.fold_in(key, at), draws=4)
            stacks += [mdp.at(**{site: column[n] for site, column in stack.items()}) for n in range(4)]
        policies = np.array([tp.solve(one).policy for one in stacks])
        state, plan = begin(learner.start(), history, key)
        played = next(n for n, policy in enumerate(policies) if (policy == plan.policy).all())
        np.testing.assert_array_equal(tp.solve(mdp.at(**learner.played_draw(state))).policy, plan.policy)
        if (policies[:4] == policies[0]).all():
            assert played == 0
            continue
        losses, information = scores(stacks, policies, mdp.reward_law, history.visits.sum())
        ratios = losses**2 / information
        assert ratios[played] == pytest.approx(ratios.min(), rel=1e-7)
        unlike += ratios[[0, losses.argmin(), information.argmax()]] > 1.001 * ratios.min()
        history = with_a_random_step(history, truth, rng) if number % 2 else history
    # The cases must tell the rule from Thompson sampling, from greed and from mere curiosity.
    assert unlike.all(), unlike


def with_a_random_step(history, truth, rng):
    row = 0 if truth.rates is not None else rng.integers(truth.num_states), rng.integers(truth.num_actions)
    history = jax.tree.map(np.array, history)
    history.counts[*row, rng.choice(len(truth.probs[row]), p=truth.probs[row])] += 1
    history.visits[row] += 1
    if history.rewards is not None:
        history.rewards[row] += (1.0 * (rng.random() < truth.rewards[row])) ** np.arange(3)
    if history.times is not None:
        history.times[row] += rng.exponential(1 / truth.rates[row])
    return history


def lobby(J=None):
    """The first step leaves a lobby for good, by a way that shows much. Then one arm is known and one is not."""
    luck, way = (
        numpyro.sample("luck", dist.Beta(1, 1)),
        numpyro.sample("way", dist.Beta(1, 1).expand([2]).to_event(1)),
    )
    chances = jnp.stack([jnp.full(2, way[0]), jnp.array([0.6, luck]), jnp.array([0.6, luck])])
    numpyro.deterministic("reward", jnp.array([[0.0, 0], [0, 0], [1, 1]]))
    numpyro.sample("J", tp.Transitions(jnp.stack([0 * chances, 1 - chances, chances], axis=-1)), obs=J)


@pytest.mark.slow
def test_under_a_discount_it_does_not_count_on_what_only_the_start_would_teach():
    """Judged from the start, the known arm would seem to teach as much as the other, and be played for ever."""
    mdp = tp.ParametricMDP(lobby, criterion=tp.Discounted(0.1)).on_grid(
        luck=[0.05, 0.1, 0.15, 0.7], way=[0.01, 0.99]
    )
    runs = tp.simulate(tp.InformationDirected(mdp), mdp.at(luck=0.7, way=[0.99, 0.99]), horizon=300, seeds=40)
    assert runs.suboptimal_steps[:, -1].mean() < 100


@pytest.mark.slow
def test_it_explores_where_greed_is_stuck_and_loses_less_than_thompson_sampling_where_it_is_not():
    river = models.riverswim().on_grid(move=[[0.05, 0.55, 0.4], [0.8, 0.15, 0.05], [0.7, 0.25, 0.05]])
    kinds = tp.InformationDirected, tp.CertaintyEquivalence
    runs = [
        tp.simulate(kind(river), river.at(move=[0.05, 0.55, 0.4]), horizon=2000, seeds=40) for kind in kinds
    ]
    assert tp.compare(runs)["difference_low"][1] > 0
    shop = models.newsvendor().on_grid(demand=np.linspace(0.2, 20, 100))
    runs = [tp.simulate(kind(shop), None, horizon=2000, seeds=100) for kind in (kinds[0], tp.TSMDP)]
    assert tp.compare(runs)["difference_low"][1] > 0


@pytest.mark.slow
def test_a_stack_of_draws_on_a_ridge_follows_the_posterior_and_is_nearly_independent():
    """With `TSMDP`'s two sweeps, the correlation is about 0.33, and with four 0.17. Its error here is 0.015."""
    ranks = posteriors.stacked_ranks(posteriors.pricing(), chains=64, stacks=20)
    assert_uniform(ranks[:, ::4, -1])
    assert posteriors.successive_correlations(ranks).mean() < 0.24


def test_a_stack_of_exact_draws_is_independent():
    sampler = tp.Sampler(tp.ParametricMDP(examples.two_coins))
    history = posteriors.history_of(examples.row_counts(2, 1))
    high = sampler.draw(sampler.start(), history, jax.random.key(0), draws=4000)[1]["high"]
    assert_mean(high, 0.8)
    assert_mean(high[::2] * high[1::2], 0.8**2)
    for draws, message in [(0, "at least 1"), (1.5, "whole number"), (10**13, "GiB")]:
        with pytest.raises(tp.TSMDPError, match=message):
            sampler.draw(sampler.start(), history, jax.random.key(0), draws=draws)


@pytest.mark.slow
def test_it_takes_four_draws_once_they_agree_and_a_replay_shows_the_one_that_it_played():
    """Repairing is optimal below a wear of 2/3, which the first few dozen steps make sure of."""
    learner = tp.InformationDirected(mdp := tp.ParametricMDP(examples.machine), draws=14)
    truth = mdp.at(wear=0.1)
    run = tp.replay(learner, truth, horizon=3000)
    epochs, taken = run.epochs.sizes["epoch"], run.runs.nuts_transitions.item() / learner.sweeps
    assert 4 * epochs < taken < 6 * epochs
    assert run.runs.equals(tp.simulate(learner, truth, horizon=3000, seeds=1))
    for epoch in (run.epochs.isel(epoch=at) for at in range(10)):
        solution = tp.solve(mdp.at(wear=epoch["wear"].item()))
        assert (solution.policy == epoch["policy"]).all() and solution.gain == pytest.approx(
            epoch["planned_gain"]
        )
    assert "InformationDirected (balanced, 14 draws)" in repr(run)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["shop", "episodic", "timed"])
def test_a_saved_agent_carries_on_as_it_would_have(name, tmp_path):
    mdp, truth = stored_cases.family(name)
    agent = tp.Agent(tp.InformationDirected(mdp))
    _, state = stored_cases.play(agent, truth, 20, 0)
    agent.save(tmp_path / "agent")
    loaded = tp.Agent.load(tmp_path / "agent", tp.InformationDirected(mdp))
    assert stored_cases.play(loaded, truth, 30, 1, state) == stored_cases.play(agent, truth, 30, 1, state)
    np.testing.assert_array_equal(tp.solve(mdp.at(**loaded.draw)).policy, agent.policy)
    assert tp.Agent.migrate(tmp_path / "agent", tp.TSMDP(mdp)).counts.sum() == 20
    with pytest.raises(tp.TSMDPError, match="its draws is 16, not 8"):
        tp.Agent.load(tmp_path / "agent", tp.InformationDirected(mdp, 8))


@pytest.mark.slow
def test_an_agent_learns_from_longer_steps():
    learner, log = stored_cases.with_spans()
    draws = [
        tp.Agent(tp.InformationDirected(learner.mdp, 1), counts=log, seed=n).draw["demand"]
        for n in range(300)
    ]
    assert_mean(draws, tp.fit(learner.mdp, log).summary()["mean"].item())


@pytest.mark.slow
def test_one_draw_whose_episode_pays_for_ever_stops_the_run():
    stay_or_end = [[[1, 0], [0, 1]], [[0, 1], [0, 1]]]
    rewards = [[[pay, -1], [0, 0]] for pay in (-1, -2, 1)]
    mdp = examples.listed_family([stay_or_end] * 3, rewards, criterion=tp.Episodes(terminal=[1]))
    with pytest.raises(tp.TSMDPError, match=r"for ever at a profit.*drawn: which=2"):
        tp.simulate(tp.InformationDirected(mdp), mdp.at(which=0), horizon=50, seeds=1)


@pytest.mark.slow
def test_the_command_and_a_sweep_run_it(tmp_path, capsys):
    grid, name = {"up": [0.4, 0.7], "down": [0.2, 0.5]}, "information-directed"
    run = [
        "run",
        "two_state",
        "--grid",
        "up=0.4,0.7",
        "--grid",
        "down=0.2,0.5",
        "--horizon",
        "99",
        "--draws",
        "8",
    ]
    assert main(run) == 2 and f"--draws is an option of the learner {name}" in capsys.readouterr().err
    assert main([*run, "--learner", name, "--json"]) == 0
    (summary,) = json.loads(capsys.readouterr().out)["learners"]
    assert (summary["draws"], summary["sampler"], summary["epochs"]) == (8, "exact", "balanced")
    learners = [{"name": name, "options": {"draws": draws}} for draws in (8, 1)]
    experiment = {
        "horizon": 99,
        "seeds": 10,
        "tasks": [{"model": "two_state", "grid": grid}],
        "learners": learners,
    }
    table = tp.compare(tp.sweep(experiment, tmp_path)).set_index("learner.draws")
    assert table["mean"][8] == pytest.approx(summary["results"]["gap_regret"]["mean"]) != table["mean"][1]


@pytest.mark.slow
def test_it_keeps_to_a_policy_class_and_takes_a_model_with_no_parameters():
    mdp = tp.ParametricMDP(examples.machine, policies=[[0, 0], [1, 1]])
    run = tp.replay(tp.InformationDirected(mdp), mdp.at(wear=0.1), horizon=50)
    assert np.unique(run.epochs["policy"], axis=0).tolist() == [[0, 0]]
    known = tp.ParametricMDP(lambda J=None: examples.one_row([0.5, 0.5], J))
    assert not tp.simulate(tp.InformationDirected(known), None, horizon=9, seeds=1).gap_regret.any()


def test_bad_options_are_named(two_state, monkeypatch):
    for options, message in [
        ({"draws": 0}, "draws must be at least 1"),
        ({"draws": 2000}, "at most 1024"),
        ({"sampler": "exact"}, "finite family"),
        ({"sweeps": 0.5}, "sweeps"),
        ({"epochs": "episode"}, "needs a model with"),
    ]:
        with pytest.raises(tp.TSMDPError, match=message):
            tp.InformationDirected(two_state, **options)
    with pytest.raises(tp.TSMDPError, match="needs a ParametricMDP"):
        tp.InformationDirected(examples.machine)
    monkeypatch.setenv("TSMDP_MEMORY_LIMIT_GIB", "0.0001")
    with pytest.raises(tp.TSMDPError, match="use fewer draws"):
        tp.InformationDirected(two_state, 1000)


def test_it_is_written_with_public_names():
    tree = ast.parse(inspect.getsource(inspect.getmodule(tp.InformationDirected)))
    imports = [node for node in tree.body if isinstance(node, ast.ImportFrom) and "tsmdp" in node.module]
    names = {one.name for one in itertools.chain(*(node.names for node in imports))}
    assert names - set(tp.__all__) == {"require_memory", "whole_number"}
    uses = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and node.attr[0] == "_" != node.attr[1]
    ]
    assert {node.attr for node in uses} <= set(vars(tp.InformationDirected))
