import examples
import fleet_logs
import numpy as np
import pytest

import tsmdp_ppl as tp
from tsmdp_ppl import models

STEPS = [
    ("south", 0, "run", 1),
    ("south", 1, "service", 0),
    ("north", 4, "replace", 0),
    ("south", 0, "run", 1),
]


def counts_in(mdp):
    site, grade, action, after = zip(*STEPS, strict=True)
    return mdp.counts({"site": site, "grade": grade}, action, {"site": site, "grade": after})


@pytest.fixture(scope="module")
def saved(fleet, tmp_path_factory):
    path = tmp_path_factory.mktemp("agent") / "agent.npz"
    tp.Agent(tp.PSRL(fleet), counts=counts_in(fleet)).save(path)
    return path


@pytest.mark.slow
def test_observations_follow_their_names_into_an_edited_model(saved, fleet):
    edited = models.fleet(sites=["south", "east", "north"], running=[0, 1, 2, 3, 4, 500])
    with pytest.raises(tp.TSMDPError, match=r"Agent\.migrate"):
        tp.Agent.load(saved, tp.PSRL(edited))
    counts = fleet_logs.dense(edited, tp.Agent.migrate(saved, tp.PSRL(edited)).counts)
    assert {tuple(at): counts[*at] for at in np.argwhere(counts).tolist()} == {
        (0, 0, 1): 2,
        (1, 1, 0): 1,
        (16, 2, 12): 1,
    }


@pytest.mark.slow
def test_an_observation_that_the_new_model_cannot_hold_is_an_error(saved):
    with pytest.raises(tp.TSMDPError, match="state site=north, grade=0, which the new model does not have"):
        tp.Agent.migrate(saved, tp.PSRL(models.fleet(sites=["south"])))


@pytest.mark.slow
def test_swapped_names_that_make_an_observation_impossible_are_an_error(tmp_path):
    before, after = (
        tp.ParametricMDP(examples.machine, state_names=names) for names in (["new", "worn"], ["worn", "new"])
    )
    tp.Agent(tp.PSRL(before), counts=before.counts("new", 0, "worn")).save(tmp_path / "agent")
    with pytest.raises(tp.TSMDPError, match="'new'.* -> .*'worn'.* is impossible.*yet it was observed"):
        tp.Agent.migrate(tmp_path / "agent", tp.PSRL(after))


def test_times_are_carried_over(centre, tmp_path):
    old, new = (tp.TSMDP(centre.on_grid(calls=[1.0, top], talk=[1.0])) for top in (2.0, 3.0))
    agent = tp.Agent(old)
    agent.observe(0, {"staff": 2}, 1, duration=0.25)
    agent.save(tmp_path / "agent")
    moved = tp.Agent.migrate(tmp_path / "agent", new)
    assert moved.times[0, 1] == moved.times.sum() == 0.25 and (moved.counts == agent.counts).all()
