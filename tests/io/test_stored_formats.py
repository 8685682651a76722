"""A file of each released format must keep opening. Never regenerate the files in stored/."""

import dataclasses
import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import numpyro.distributions as dist
import pytest
import stored_cases
import xarray as xr
from statistics_checks import assert_mean

import tsmdp_ppl as tp
from tsmdp_ppl import models, plots
from tsmdp_ppl._cli.main import main

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)
    import arviz as az

STORED = Path(__file__).parents[1] / "stored"


def test_runs_version_1():
    runs = xr.load_dataset(STORED / "runs_v1.nc")
    assert runs.attrs["tsmdp_runs_format"] == 1
    assert runs.counts.sum(["state", "action", "slot"]).values.tolist() == [10, 10]
    line = plots.curves(runs, "regret").lines[0]
    assert line.get_ydata().tolist() == runs.regret.mean("seed").values.tolist()


@pytest.mark.slow
@pytest.mark.parametrize(("version", "truths"), [(1, "prior"), (1, "tables"), (2, "prior")])
def test_stored_runs_pair_with_new_ones(version, truths, tmp_path, capsys):
    path, (mdp, truth) = STORED / f"runs_v{version}_{truths}.nc", stored_cases.family("grid")
    truth = None if truths == "prior" else tp.MDP(truth.probs, truth.rewards)
    new = tp.simulate(tp.TSMDP(mdp, epochs="guarded"), truth, horizon=20, seeds=3)
    table = tp.compare({"old": xr.load_dataset(path), "new": new})
    assert (table["pairs"] == 3).all()
    assert table["difference"].iloc[-1] == pytest.approx(0, abs=1e-12)
    assert main(["plot", str(path), "--json", "--out", str(tmp_path)]) == 0
    assert json.loads(capsys.readouterr().out)["gap_regret"][0]["mean"] == pytest.approx(table["mean"][0])


@pytest.mark.parametrize("sampler", ["exact", "nuts"])
def test_agent_version_1(sampler):
    mdp = stored_cases.family("continuous" if sampler == "nuts" else "grid")[0]
    agent = tp.Agent.load(STORED / f"agent_v1_{sampler}.npz", tp.TSMDP(mdp))
    assert (agent.epoch, agent.counts.tolist()) == (2, [[[0, 2], [0, 0]], [[0, 0], [1, 0]]])
    np.testing.assert_array_equal(agent.policy, tp.solve(mdp.at(**agent.draw)).policy)
    agent.observe(1, 0, 0)
    assert (agent.epoch, agent.counts.sum()) == (3, 4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "folder"),
    [(name, folder) for name in stored_cases.AGENTS for folder in ("agents_v1", "agents_v2")]
    + [(name, "agents_v2_later") for name in stored_cases.LATER_AGENTS]
    + [(name, "agents_v3") for name in ("tsmdp_nuts_rewards", "tsmdp_half_life", "ucrl2", "users")],
)
def test_every_learners_agent_carries_on(name, folder):
    """expected.json holds what the agent that wrote each file reported, and did next."""
    expected = json.loads((STORED / folder / "expected.json").read_text())[name]
    learner, truth = stored_cases.learner_and_truth(name)
    agent = tp.Agent.load(STORED / folder / f"{name}.npz", learner)
    assert (agent.epoch, agent.policy.tolist()) == (expected["epoch"], expected["policy"])
    assert agent.counts[agent.counts > 0].tolist() == expected["counts"]
    assert agent.health.items() >= expected["health"].items()
    assert agent.draw.keys() == expected["draw"].keys()
    for site, value in agent.draw.items():
        np.testing.assert_allclose(value, expected["draw"][site], rtol=1e-12)
    assert (agent.stage, agent.episodes) == (expected.get("stage"), expected.get("episodes"))
    for table in expected.keys() & {"rewards", "times"}:
        np.testing.assert_array_equal(getattr(agent, table), expected[table])
    actions, _ = stored_cases.play(agent, truth, 60, 1, expected["state"])
    assert agent.counts.sum() == 100
    # A chain's path depends on how the processor rounds.
    if "nuts" not in name:
        assert "".join(map(str, actions)) == expected["next_actions"]
        assert agent.epoch == expected.get("last_epoch", agent.epoch)


def test_agent_version_4_has_observed_values_and_spans():
    learner, log = stored_cases.with_spans()
    agent = tp.Agent.load(STORED / "agent_v4_spans.npz", learner)
    assert "4 transitions" in repr(agent) and agent.epoch == 1
    for own in (agent, tp.Agent.migrate(STORED / "agent_v4_spans.npz", learner)):
        assert tp.fit(learner.mdp, own.history).summary().equals(tp.fit(learner.mdp, log).summary())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "kind", "spread"),
    [(4, "centred", 1.5024214716865796), (4, "many", 0.8603411712256954), (5, "centred", 1.0733681973824234)],
)
def test_an_agent_with_a_hierarchy_keeps_its_draw_and_carries_on(version, kind, spread):
    agent = tp.Agent.load(STORED / f"agent_v{version}_{kind}.npz", stored_cases.coin_learner(kind))
    assert agent.draw["spread"] == pytest.approx(spread, rel=1e-12)
    assert agent.counts[0, 0].tolist() == [300, 700]
    logits = []
    for _ in range(400):
        agent.add_counts(0 * agent.counts)
        logits.append(agent.draw["effects"][0] * (1 if kind == "centred" else agent.draw["spread"]))
    # The prior, whose variance is about 1, pulls the logit in by under 0.005.
    assert_mean(logits[::4], np.log(7 / 3), reference_error=0.002)


def test_a_stored_agent_keeps_its_rule_unless_the_program_names_another(tmp_path):
    path, (mdp, _) = STORED / "agents_v2" / "tsmdp_exact.npz", stored_cases.family("grid")
    tp.Agent.load(path, tp.TSMDP(mdp)).save(tmp_path / "again")
    assert tp.Agent.load(tmp_path / "again", tp.TSMDP(mdp)).learner == tp.TSMDP(mdp, epochs="guarded")
    with pytest.raises(tp.TSMDPError, match="its epochs is 'guarded', not 'balanced'"):
        tp.Agent.load(path, tp.TSMDP(mdp, epochs="balanced"))
    tp.Agent.migrate(path, tp.TSMDP(mdp)).save(tmp_path / "moved")
    assert tp.Agent.load(tmp_path / "moved", tp.TSMDP(mdp, epochs="balanced")).counts.sum() == 40


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["agents_v1", "agents_v2"])
def test_a_stored_agent_migrates_to_a_model_with_the_same_slots(folder):
    path, (learner, _) = (
        STORED / folder / "tsmdp_exact_rewards.npz",
        stored_cases.learner_and_truth("tsmdp_exact_rewards"),
    )
    other = tp.TSMDP(stored_cases.family("shop")[0].on_grid(up=[0.2, 0.5, 0.8]))
    old, new = tp.Agent.load(path, learner), tp.Agent.migrate(path, other)
    assert old.counts.sum() == 40 and (new.counts == old.counts).all() and (new.rewards == old.rewards).all()
    with pytest.raises(tp.TSMDPError, match="load it with its own model"):
        tp.Agent.migrate(path, stored_cases.learner_and_truth("psrl_told")[0])


@pytest.mark.slow
def test_posterior_version_1():
    counts = az.from_netcdf(STORED / "posterior_v1.nc").observed_data["J"]
    assert tp.fit(models.queue(1).on_grid(theta=[0.2, 0.4]), counts).counts[0, 0].sum() == 1
    old = az.from_netcdf(STORED / "posterior_v1_grid.nc")
    new = tp.fit(stored_cases.family("grid")[0], old.observed_data["J"], draws=50, chains=1).to_arviz()
    for group, name in [("posterior", "up"), ("observed_data", "J"), ("log_likelihood", "J")]:
        xr.testing.assert_allclose(new[group][name], old[group][name])


def test_sweep_version_1(tmp_path):
    folder = shutil.copytree(STORED / "sweep_v1", tmp_path / "sweep")
    old = tp.load_sweep(folder)
    assert (len(old), old["task"][0], old["capacity"][0]) == (10, "queue, capacity=2, theta=0.4", 2)
    task = {
        "model": "queue",
        "vary": {"capacity": [2]},
        "grid": {"theta": [0.2, 0.4]},
        "truths": [{"theta": 0.4}],
    }
    extended = tp.sweep({"horizon": 5, "seeds": 3, "tasks": [task], "learners": [{"name": "tsmdp"}]}, folder)
    assert len(extended) == 15
    assert extended[:10].equals(old)


@pytest.mark.slow
@pytest.mark.parametrize("version", [1, 2])
def test_a_sweep_with_a_users_learner_extends_to_a_fresh_ones_result(version, tmp_path):
    folder = shutil.copytree(STORED / f"sweep_v{version}_users", tmp_path / "old")
    experiment = stored_cases.experiment(4)
    extended = tp.sweep(experiment, folder)
    experiment["learners"][0]["options"] = {"epochs": "guarded"}
    fresh = tp.sweep(experiment, tmp_path / "new")
    np.testing.assert_allclose(extended["gap_regret"], fresh["gap_regret"], atol=1e-12)
    assert tp.compare(extended)["pairs"].tolist() == [4, 4]


@pytest.mark.slow
def test_a_sweep_that_was_stored_under_the_old_default_carries_on_under_it(tmp_path):
    folder = shutil.copytree(STORED / "sweep_v2_defaults", tmp_path / "old")
    pieces, old = {path: path.read_bytes() for path in folder.glob("*/*.nc")}, tp.load_sweep(folder)
    experiment = stored_cases.experiment_with_defaults(3)
    extended = tp.sweep(experiment, folder)
    assert extended[extended["seed"] < 2].reset_index(drop=True).equals(old)
    assert all(path.read_bytes() == content for path, content in pieces.items())
    # What the release that wrote the folder gave for the third seed.
    last = extended.query("seed == 2 and time == 60")
    assert last["learner"].tolist() == ["TSMDP (guarded)", "TSMDP (balanced)", "greedy"]
    assert last["epochs"].tolist() == [19, 15, 21]
    np.testing.assert_allclose(last["gap_regret"], [5.353489, 1.606047, 10.171628], atol=1e-6)

    experiment["tasks"] = [experiment["tasks"][0] | {"label": "added later"}]
    rules = tp.sweep(experiment, folder).groupby("learner", sort=False)["epoch_rule"].unique()
    assert list(map(list, rules)) == [["guarded"], ["balanced"], ["guarded"]]
    experiment["learners"][2]["options"] = {"epochs": "balanced"}
    with pytest.raises(tp.TSMDPError, match=r"greedy .* its epochs has changed"):
        tp.sweep(experiment, folder)


@pytest.mark.slow
def test_a_new_sweep_does_not_take_a_named_guard_for_its_default(tmp_path):
    experiment = stored_cases.experiment_with_defaults(1)
    tp.sweep(experiment | {"learners": [{"name": "tsmdp", "options": {"epochs": "guarded"}}]}, tmp_path)
    results = tp.sweep(experiment | {"learners": [{"name": "tsmdp"}]}, tmp_path)
    assert set(results["learner"]) == {"TSMDP (balanced)"}


@pytest.mark.slow
def test_a_replays_epochs_version_1():
    """Today's replay has all that the stored one has, by the same names."""
    stored = xr.load_dataset(STORED / "epochs_v1.nc")
    mdp = models.queue(5).on_grid(theta=np.linspace(0.05, 0.95, 19))
    truth = {0: mdp.at(theta=0.1), 300: mdp.at(theta=0.6)}
    fresh = tp.replay(tp.TSMDP(mdp, half_life=100), truth, horizon=600).epochs
    assert stored.attrs["tsmdp_replay_format"] == 1 and stored["length"].sum() == 600
    assert {name: fresh[name].dims for name in stored} == {name: stored[name].dims for name in stored}


@pytest.mark.slow
def test_a_stored_agent_with_inexact_noise_still_notices_another_model(tmp_path):
    learner, _ = stored_cases.learner_and_truth("tsmdp_episodic_step")

    def with_dispersion(dispersion):
        def model(J=None):
            stored_cases.shelf(lambda mean: dist.NegativeBinomial2(mean, dispersion), J)

        return dataclasses.replace(learner, mdp=stored_cases.on_demands(model, tp.Episodes(6)))

    stored = STORED / "agents_v2_later" / "tsmdp_episodic_step.npz"
    tp.Agent.load(stored, learner).save(tmp_path / "again")
    for path, dispersion in ((stored, 10.0), (tmp_path / "again", 9.0001)):
        with pytest.raises(tp.TSMDPError, match="another model"):
            tp.Agent.load(path, with_dispersion(dispersion))


@pytest.mark.slow
def test_a_plan_in_an_agent_of_version_5_has_no_gaps_and_carries_on():
    mdp, truth = stored_cases.family("inventory")
    agent = tp.Agent.load(STORED / "agent_v5_plan.npz", stored_cases.KeepsItsPlan(mdp, epochs=5))
    assert (agent.epoch, agent.policy.tolist(), agent.counts.sum()) == (3, [4, 0, 0, 0, 0, 0, 0], 12)
    assert "".join(map(str, stored_cases.play(agent, truth, 20, 1, 3)[0])) == "00450006060060050006"


@pytest.mark.slow
def test_an_information_directed_agent_of_version_6_carries_on():
    mdp, truth = stored_cases.family("grid")
    agent = tp.Agent.load(STORED / "agent_v6_directed.npz", tp.InformationDirected(mdp))
    assert (agent.epoch, agent.policy.tolist(), agent.counts.sum()) == (8, [0, 1], 12)
    assert agent.draw["up"].tolist() == [0.7, 0.7]
    stored_cases.play(agent, truth, 20, 1, 1)
    assert agent.counts.sum() == 32 and agent.epoch > 8
