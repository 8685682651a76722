"""Models that many tests share, so that each is compiled once."""

import os

import matplotlib
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from tsmdp_ppl import models

matplotlib.use("Agg")
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_compile_cache(tmp_path_factory):
    """The command line keeps compiled code under this folder, which would otherwise be the user's."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def queue():
    return models.queue()


@pytest.fixture(scope="session")
def grid_queue(queue):
    return queue.on_grid(theta=np.linspace(0.05, 0.95, 91))


@pytest.fixture(scope="session")
def two_state():
    return models.two_state()
