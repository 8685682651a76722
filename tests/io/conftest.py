"""A small model, and a way to read cells as a log of it."""

import pandas as pd
import pytest
from examples import anywhere

import tsmdp_ppl as tp


@pytest.fixture(scope="session")
def chain():
    return tp.ParametricMDP(anywhere, state_names=["1", "2", "3"])


@pytest.fixture(params=["frame", "file"])
def log_of(request, chain, tmp_path):
    def log_of(cells, mdp=chain, **options):
        source = pd.DataFrame(cells)
        if request.param == "file":
            source.to_csv(tmp_path / "log.csv", sep=";", index=False)
            source = tmp_path / "log.csv"
        return tp.Log(source, mdp, labels="names", **options)

    return log_of
