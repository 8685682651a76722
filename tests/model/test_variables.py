"""A step model's names, wherever a state or an action is taken or shown."""

import pickle

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from matplotlib import pyplot

import tsmdp_ppl as tp
from tsmdp_ppl import plots


@pytest.mark.slow
def test_states_are_in_c_order(workshop, queue):
    assert workshop.states.to_dict("list") == {"stock": [0, 0, 1, 1, 2, 2], "mood": ["calm", "$tired$"] * 3}
    assert workshop.actions.to_dict("list") == {"effort": [1, 2]}
    assert (workshop.start_state, workshop.state_names[3]) == (2, "stock=1, mood=$tired$")
    assert (queue.actions["action"].tolist(), queue.states["state"].tolist()) == (
        ["slow", "fast"],
        [*range(51)],
    )


def test_every_way_to_name_a_state_gives_its_index(workshop):
    expected = workshop.counts([3, 4], ["effort=2", 0], [5, 4])
    for states in (
        [{"mood": "$tired$", "stock": 1}, {"stock": 2.0, "mood": 0}],
        {"stock": [1, 2], "mood": ["$tired$", "calm"]},
        workshop.states.iloc[3:5],
        ["stock=1, mood=$tired$", 4],
    ):
        np.testing.assert_array_equal(workshop.counts(states, {"effort": [2, 1]}, [5, 4]), expected)
    one = workshop.counts(workshop.states.iloc[3], workshop.actions.iloc[1], 5)
    np.testing.assert_array_equal(one, workshop.counts(3, "effort=2", 5))


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"stock": 1}, "'mood' has none"),
        ({"stok": 1, "mood": "calm"}, "did you mean 'stock'"),
        ({"stock": 3, "mood": "calm"}, "stock=3, and its values are 0 to 2"),
        ({"stock": 1, "mood": "cross"}, "mood='cross', and its values are calm"),
    ],
)
def test_a_bad_dict_is_refused_in_its_own_words(workshop, state, message):
    with pytest.raises(tp.TSMDPError, match=message):
        workshop.counts(state, 0, 0)


def test_a_solution_is_shown_in_the_users_words(workshop):
    solution = tp.solve(workshop.at(luck=0.7))
    frame = solution.to_frame()
    assert frame.columns.tolist() == ["stock", "mood", "effort", "gain", "bias"]
    assert frame["effort"].tolist() == (solution.policy + 1).tolist() and frame["effort"].nunique() == 2
    np.testing.assert_array_equal(frame["bias"], solution.bias)
    assert "stock=0, mood=calm to $tired$: effort=2" in str(solution)
    posterior = tp.fit(workshop.on_grid(luck=[0.7]), workshop.counts([], [], []))
    assert posterior.expected_loss(frame) == 0

    ax = plots.policy(solution)
    ax.figure.canvas.draw()
    np.testing.assert_array_equal(ax.images[0].get_array().T.ravel(), solution.policy)
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.figure.axes[1].get_ylabel()) == ("stock", "mood", "effort")
    assert [(text.get_text(), text.get_parse_math()) for text in ax.get_yticklabels()][1] == (
        "$tired$",
        False,
    )
    pyplot.close("all")


def test_a_posteriors_policy_rings_the_doubtful_states(grid_queue):
    posterior = tp.fit(grid_queue, grid_queue.counts([0] * 40, [0] * 40, [0] * 24 + [1] * 16))
    ax, policy = plots.policy(posterior), posterior.likeliest_policy()[0]
    doubtful = np.flatnonzero(posterior.action_probabilities()[np.arange(51), policy] < 0.9)
    assert 0 < len(doubtful) < 51
    np.testing.assert_array_equal(ax.patches[0].get_data().values, policy)
    np.testing.assert_array_equal(ax.collections[0].get_offsets()[:, 0], doubtful)
    pyplot.close("all")


@pytest.mark.slow
def test_an_agent_takes_dicts_and_its_runs_keep_the_names(workshop, tmp_path):
    learner = tp.TSMDP(workshop.on_grid(luck=[0.3, 0.7]))
    agent, here = tp.Agent(learner), {"stock": 0, "mood": "calm"}
    agent.observe(here, {"effort": 2}, {"stock": 1, "mood": "$tired$"})
    np.testing.assert_array_equal(agent.counts, workshop.counts(0, "effort=2", 3))
    assert agent.act(here) == agent.policy[0]
    agent.save(tmp_path / "agent")
    assert tp.Agent.load(tmp_path / "agent", pickle.loads(pickle.dumps(learner))).counts.sum() == 1
    tp.simulate(learner, workshop.at(luck=0.7), horizon=50, seeds=1).to_netcdf(tmp_path / "runs.nc")
    assert (
        xr.load_dataset(tmp_path / "runs.nc").counts.sel(state="stock=1, mood=calm", action="effort=2").any()
    )


@pytest.mark.parametrize(
    "text",
    [
        "stock,mood,effort\n0,calm,2\n1,$tired$,1\n1,calm,\n",
        "Title\n\nEffort; Mood ;STOCK\n2,0;Calm;0\n1;$TIRED$;1.0\n\n;calm;1\n",
        "stock,mood,effort,next_stock,Mood next\n0,calm,2,1,$tired$\n1,$tired$,1,1,calm\n",
        'state,action\n"stock=0, mood=calm",effort=2\n3,effort=1\n2,\n',
    ],
)
def test_a_log_may_have_a_column_for_each_variable(workshop, tmp_path, text):
    (tmp_path / "log.csv").write_text(text)
    np.testing.assert_array_equal(
        tp.read_log(tmp_path / "log.csv", workshop), workshop.counts([0, 3], {"effort": [2, 1]}, [3, 2])
    )


def test_a_log_that_could_be_misread_is_refused(workshop):
    whole = pd.DataFrame({"stock": [0, 1], "mood": ["calm", "calm"], "effort": [1, 1]})
    for log, message in [
        (whole.drop(columns="mood"), "no column 'mood'"),
        (whole.assign(next_stock=1), "no column 'next_mood'"),
        (whole.assign(effort=0), "the effort is '0': its values are 1, 2"),
        (whole.rename(columns={"effort": "action"}), "both the index of one action and the name of another"),
    ]:
        with pytest.raises(tp.TSMDPError, match=message):
            tp.read_log(log, workshop)
    renamed = tp.read_log(whole.rename(columns={"effort": "action"}), workshop, columns={"effort": "action"})
    np.testing.assert_array_equal(renamed, workshop.counts(0, 0, 2))


@pytest.mark.slow
def test_a_policy_is_printed_along_the_variable_that_needs_the_fewest_lines():
    def battery(J=None):
        low = numpyro.sample("low", dist.Uniform(0, 1))

        def step(charge, price, sell):
            return {"price": 1 - numpyro.sample("cheap", dist.Bernoulli(low))}, sell * (
                charge - 50.5 + 20 * price
            )

        tp.dynamics(step, states={"charge": 100, "price": ["low", "high"]}, actions={"sell": 2}, obs=J)

    assert str(tp.solve(tp.ParametricMDP(battery).at(low=0.5))).splitlines()[1:] == [
        "charge=0 to 50, price=low: sell=0",
        "charge=51 to 99, price=low: sell=1",
        "charge=0 to 30, price=high: sell=0",
        "charge=31 to 99, price=high: sell=1",
    ]
