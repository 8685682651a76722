import types

import gymnasium
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from examples import machine
from gymnasium.envs.toy_text import FrozenLakeEnv
from gymnasium.utils.env_checker import check_env
from statistics_checks import assert_mean

import tsmdp_ppl as tp
from tsmdp_ppl.gym import MDPEnv, from_env, run_agent


@pytest.mark.parametrize("allowed", [None, [[1, 0], [1, 1]]])
def test_an_mdp_passes_gymnasiums_checker(allowed):
    check_env(MDPEnv(tp.ParametricMDP(machine, allowed=allowed).at(wear=0.3)), skip_render_check=True)


def test_the_environment_follows_the_mdp_and_ignores_masked_actions():
    env = MDPEnv(tp.ParametricMDP(machine, allowed=[[1, 0], [1, 1]]).at(wear=0.3))
    assert env.reset(seed=0)[1]["action_mask"].tolist() == [1, 0]
    state, reward, _, _, info = env.step(1)
    assert (state, reward, info["masked"]) == (0, -1, True)
    steps = np.array([(env.reset(), env.step(0))[1][:2] for _ in range(3000)])
    assert_mean(steps[:, 0], 0.3)
    assert (steps[:, 1] == 1).all()


def test_truncation_records_no_reset(grid_queue):
    agent = tp.Agent(tp.TSMDP(grid_queue))
    env = gymnasium.wrappers.TimeLimit(MDPEnv(grid_queue.at(theta=0.9)), 30)
    rewards = run_agent(agent, env, steps=600, seed=0)
    assert agent.counts.sum() == 600
    assert rewards.sum() == pytest.approx(
        np.sum(agent.counts.sum(axis=-1) * grid_queue.at(theta=0.9).rewards)
    )


class Corridor(gymnasium.Env):
    """Cells 10, 11 and 12. Action 6 moves on and action 5 waits. Reaching 12 pays 1 and terminates."""

    observation_space, action_space = (
        gymnasium.spaces.Discrete(3, start=10),
        gymnasium.spaces.Discrete(2, start=5),
    )

    def reset(self, *, seed=None, options=None):
        self.cell = 10
        return self.cell, {}

    def step(self, action):
        self.cell += action - 5
        return self.cell, float(self.cell == 12), self.cell == 12, False, {}


def corridor_agent(successors):
    def model(J=None):
        numpyro.sample("unused", dist.Bernoulli(0.5))
        numpyro.deterministic("reward", jnp.array([[0, 0], [0, 1], [0, 0]]))
        numpyro.sample("J", tp.Transitions(jnp.eye(3)[np.array(successors)]), obs=J)

    return tp.Agent(tp.TSMDP(tp.ParametricMDP(model), epochs="return"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("terminal", "successors", "transitions"),
    [("visit", [[0, 1], [1, 2], [0, 0]], 15), ("skip", [[0, 1], [1, 0], [0, 0]], 10)],
)
def test_termination_leads_back_to_the_start(terminal, successors, transitions):
    agent = corridor_agent(successors)
    assert run_agent(agent, Corridor(), steps=10, terminal=terminal).tolist() == [0, 1] * 5
    assert (agent.counts.sum(), agent.epoch) == (transitions, 6)


def test_a_model_that_does_not_suit_the_environment_is_refused(grid_queue):
    with pytest.raises(tp.TSMDPError, match="a terminal state must lead to"):
        run_agent(corridor_agent([[0, 1], [1, 2], [1, 1]]), Corridor(), steps=10)
    with pytest.raises(tp.TSMDPError, match=r"observation space must be Discrete\(51\)"):
        run_agent(tp.Agent(tp.TSMDP(grid_queue)), Corridor(), steps=10)


def test_a_numpy_seed_is_a_seed(grid_queue):
    first, second = (
        run_agent(tp.Agent(tp.TSMDP(grid_queue)), MDPEnv(grid_queue.at(theta=0.4)), steps=50, seed=seed)
        for seed in (np.int64(1), 1)
    )
    np.testing.assert_array_equal(first, second)


def test_an_environment_that_pays_otherwise_than_the_model_is_refused(grid_queue):
    truth = grid_queue.at(theta=0.4)
    noisy, dearer = (
        MDPEnv(tp.MDP(truth.probs, truth.rewards - cost, next_states=truth.next_states, reward_noise=1.0))
        for cost in (0, 2)
    )
    run_agent(tp.Agent(tp.TSMDP(grid_queue)), noisy, steps=300, seed=0)
    with pytest.raises(tp.TSMDPError, match="the environment paid"):
        run_agent(tp.Agent(tp.TSMDP(grid_queue)), dearer, steps=300, seed=0)
    assert (
        len(run_agent(tp.Agent(tp.TSMDP(grid_queue)), dearer, steps=300, seed=0, check_rewards=False)) == 300
    )


def test_a_rare_prize_that_has_not_come_yet_is_not_refused():
    def lottery(J=None):
        numpyro.deterministic("reward", jnp.full((1, 1), 1e-4))
        numpyro.sample("J", tp.Transitions(jnp.ones((1, 1, 1))), obs=J)

    env = MDPEnv(tp.MDP([[[1.0]]], [[1e-4]], reward_noise="bernoulli"))
    agent = tp.Agent(tp.TSMDP(tp.ParametricMDP(lottery), epochs=1000))
    assert not run_agent(agent, env, steps=100, seed=0).any()


class Toll(gymnasium.Wrapper):
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, reward - 0.1, *rest


class TollLake(FrozenLakeEnv):
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, reward - 0.1, *rest


class HeadStart(gymnasium.wrappers.OrderEnforcing):
    def reset(self, **options):
        super().reset(**options)
        return self.step(1)[0], {}


def patched_lake():
    lake = FrozenLakeEnv()
    lake.step = Toll(FrozenLakeEnv()).step
    return lake


@pytest.mark.parametrize(
    "make",
    [
        lambda: gymnasium.wrappers.TimeLimit(Toll(FrozenLakeEnv()), 100),
        lambda: gymnasium.wrappers.NormalizeReward(FrozenLakeEnv()),
        lambda: HeadStart(FrozenLakeEnv()),
        TollLake,
        patched_lake,
    ],
)
def test_an_environment_that_may_not_follow_its_table_is_refused(make):
    with pytest.raises(tp.TSMDPError, match=r"the table P .* not show what .* (step|reset)"):
        from_env(make())


@pytest.mark.slow
def test_a_change_to_the_table_is_read_through_harmless_wrappers():
    class Lake(FrozenLakeEnv):
        def __init__(self):
            super().__init__(is_slippery=False)
            for row in self.P.values():
                row.update({move: [(p, to, paid - 0.1, end)] for move, [(p, to, paid, end)] in row.items()})

    lake = Lake()
    wrapped = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.Wrapper(lake))
    for env in (wrapped, types.SimpleNamespace(P=lake.P, initial_state_distrib=lake.initial_state_distrib)):
        # The goal is six steps away.
        assert tp.solve(from_env(env)).value == pytest.approx(0.4)
