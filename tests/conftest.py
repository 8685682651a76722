"""Models that many tests share, so that each is compiled once."""

import contextlib
import gc
import os
import subprocess
import sys
import tempfile

import examples
import jax
import matplotlib
import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from matplotlib.figure import Figure

import tsmdp_ppl as tp
from tsmdp_ppl import models

matplotlib.use("Agg")
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_configure(config):
    """Most of the time goes on compiling, so the workers and their subprocesses share a cache for this run."""
    # Tracing makes millions of objects, and the workers leave no core idle for compiling in parallel.
    gc.set_threshold(100_000)
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_parallel_codegen_split_count=1")
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="compiled")
        config.add_cleanup(folder.cleanup)
        for name, value in {
            "compilation_cache_dir": folder.name,
            "persistent_cache_min_compile_time_secs": 0,
        }.items():
            os.environ[f"JAX_{name.upper()}"] = str(value)
            jax.config.update(f"jax_{name}", value)


@pytest.fixture
def users_cache(monkeypatch):
    """Subprocesses get the settings that a user's would."""
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.delenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", raising=False)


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


@pytest.fixture(scope="session")
def bus():
    return models.bus_engine()


@pytest.fixture
def compilations(monkeypatch):
    """A context manager that gives the names of the programs that are compiled inside it."""
    # The models that earlier tests dropped must not have JAX's caches cleared in the middle of this one.
    monkeypatch.setattr("tsmdp_ppl._jax.compiler._DROPPED_BEFORE_CLEARING", np.inf)

    @contextlib.contextmanager
    def watch():
        seen = []

        def listen(event, *_, fun_name="", **__):
            seen.extend(
                [fun_name.removeprefix("jit(").rstrip(")")] * event.endswith("backend_compile_duration")
            )

        jax.monitoring.register_event_duration_secs_listener(listen)
        try:
            jax.jit(lambda x: x + 1)(1.0)
            assert seen, "the listener sees nothing"
            seen.clear()
            yield seen
        finally:
            jax.monitoring.unregister_event_duration_listener(listen)

    return watch


@pytest.fixture
def command(tmp_path):
    """Runs `tsmdp` in a new process, after some code that interrupts it at a chosen point."""

    def run(code, *arguments):
        # A process started in the background ignores SIGINT.
        start = "import os, signal, sys\nsignal.signal(signal.SIGINT, signal.default_int_handler)"
        script = f"{start}\n{code}\nfrom tsmdp_ppl.__main__ import console\nconsole()"
        line = [sys.executable, "-c", script, *map(str, arguments)]
        return subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)

    return run


@pytest.fixture
def figures(monkeypatch):
    """The figures that are saved, in order."""
    saved, save = [], Figure.savefig

    def keep(figure, *arguments, **options):
        saved.append(figure)
        save(figure, *arguments, **options)

    monkeypatch.setattr(Figure, "savefig", keep)
    return saved


@pytest.fixture(scope="session")
def workshop():
    return tp.ParametricMDP(examples.workshop, start_state={"stock": 1, "mood": "calm"})


@pytest.fixture(scope="session")
def centre():
    return tp.ParametricMDP(examples.centre)


@pytest.fixture(scope="session")
def lake():
    """Gymnasium's lake, on a grid of slips."""
    return models.frozen_lake().on_grid(slip=np.arange(1, 30) / 30)


@pytest.fixture(scope="session")
def fleet():
    return models.fleet()
