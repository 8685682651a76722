"""`replay`: one seed of a simulation, opened up."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from tsmdp_ppl._analysis.arviz_bridge import container
from tsmdp_ppl._analysis.tables import by_learner
from tsmdp_ppl._io.runs_file import count_coords
from tsmdp_ppl._learners.base import Learner, require_learner
from tsmdp_ppl._learners.policies import is_stochastic
from tsmdp_ppl._model.criteria import measure
from tsmdp_ppl._model.layout import Layout
from tsmdp_ppl._model.mdp import MDP, layout_of
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._run.concerns import checked_learner
from tsmdp_ppl._run.environment import environments_of
from tsmdp_ppl._run.epoch_notes import EpochNotes
from tsmdp_ppl._run.scenario import Truth, make_scenario
from tsmdp_ppl._run.seeds import Job, Player
from tsmdp_ppl._run.simulation import MAX_HORIZON, checkpoints, reported
from tsmdp_ppl._run.trajectory import Trajectory, played_again
from tsmdp_ppl._util.checks import require_memory, whole_number
from tsmdp_ppl._util.errors import TSMDPError, warn
from tsmdp_ppl._util.precision import float64
from tsmdp_ppl._util.text import variable_names

REPLAY_FORMAT = 1
_STATISTICS = ("lp", "energy", "diverging", "n_steps", "acceptance_rate", "step_size")
_UNWEIGHTED = (
    "under half_life the learner had faded weights, so no counts give the posterior that it drew from; say "
    "since=0 for all the observations at full weight, or a later time for the recent ones"
)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Replay:
    """One run, step by step and epoch by epoch. Time counts the steps that have been taken, from 0.

    Attributes:
        steps: a row for each step, with its `time`, `epoch`, state, action, next state and `reward`, and in
            continuous time its `duration`. `read_log` takes it.
        epochs: by `epoch`, from 1: its `start`, `length` and `policy`, each site's draw, the `planned_gain` or
            `planned_value` under that draw, and NUTS's statistics.
        runs: what `simulate` returns for this seed.
        truths: the true MDPs, by the time from which each held.
    """

    learner: Learner
    steps: pd.DataFrame
    epochs: xr.Dataset
    runs: xr.Dataset
    truths: dict[int, MDP]
    _trajectory: Trajectory
    _sites: dict[str, str]  # each drawn site's name in `epochs`

    def counts(self, time: int | None = None, *, since: int | None = None) -> np.ndarray:
        """The counts J that the learner had at this time, by default the last. `fit` takes them.

        Under a delay, they lack the latest steps. `since` leaves out the steps before that time too. Under
        a half-life it must be given, because the learner had faded weights and not counts.
        """
        state, action, slot, *_ = self._known(time, since)
        table = np.zeros(layout_of(self.learner.mdp).shape, dtype=np.int64)
        np.add.at(table, (state, action, slot), 1)
        return table

    def rewards(self, time: int | None = None, *, since: int | None = None) -> np.ndarray | None:
        """The reward statistics R that go with those counts, if the model learns from rewards."""
        if "reward_statistics" not in self.runs:
            return None
        known = self._known(time, since)
        return np.stack([self._by_row(known, known.reward**power) for power in range(3)], axis=-1)

    def times(self, time: int | None = None, *, since: int | None = None) -> np.ndarray | None:
        """The times T that go with those counts, in continuous time."""
        known = self._known(time, since)
        return None if known.duration is None else self._by_row(known, known.duration)

    def to_arviz(self) -> Any:
        """ArviZ's container, with one chain that has a draw for each epoch, and NUTS's statistics for each.

        Each draw is from that epoch's own posterior. So traces, divergences and step sizes mean what they usually
        do, while a summary over all the draws describes no one posterior.
        """
        statistics = [name for name in _STATISTICS if name in self.epochs]
        groups = {"posterior": list(self._sites.values()), "sample_stats": statistics}
        if not any(groups.values()):
            raise TSMDPError(f"{type(self.learner).__name__} shows no draws and no sampler's statistics")
        chain = self.epochs.rename(epoch="draw")
        return container(
            {group: chain[names].expand_dims(chain=[0]) for group, names in groups.items() if names}
        )

    def __repr__(self) -> str:
        final, (label,) = self.runs.isel(seed=0, time=-1), by_learner(self.runs)
        return (
            f"Replay of {label} on {self.learner.mdp.name}, seed {int(final['seed'])}\n"
            f"{len(self.steps):,} steps in {self.epochs.sizes['epoch']:,} epochs; regret {final['regret']:.6g}, "
            f"gap regret {final['gap_regret']:.6g}, {int(final['suboptimal_steps']):,} suboptimal steps"
        )

    def _known(self, time: int | None, since: int | None) -> Trajectory:
        horizon = len(self._trajectory.state)
        time = horizon if time is None else whole_number("time", time, high=horizon)
        if since is None and time and getattr(self.learner, "half_life", None):
            raise TSMDPError(_UNWEIGHTED)
        part = slice(
            whole_number("since", since or 0, high=time), max(0, time - self.runs.attrs.get("delay", 0))
        )
        return Trajectory._make(None if column is None else column[part] for column in self._trajectory)

    def _by_row(self, known: Trajectory, amounts: np.ndarray) -> np.ndarray:
        table = np.zeros(self.learner.mdp.allowed.shape)
        np.add.at(table, (known.state, known.action), amounts)
        return table


def draws_of(run: Replay) -> dict[str, np.ndarray]:
    return {site: run.epochs[name].to_numpy() for site, name in run._sites.items()}


@float64
def replay(
    learner: Learner,
    truth: Truth,
    *,
    horizon: int,
    seed: int = 0,
    delay: int = 0,
    progress: bool | None = None,
) -> Replay:
    """That very seed of `simulate`, with each step, draw and policy kept. The arguments are `simulate`'s.

    It runs the same compiled loop, and stops it after each epoch to look inside.
    """
    require_learner("replay", learner)
    family, horizon = family_of(learner.mdp), whole_number("horizon", horizon, low=1, high=MAX_HORIZON)
    seed, scenario = whole_number("seed", seed), make_scenario(learner, truth, horizon, delay)
    columns = 2 * family.layout.states.frame().shape[1] + family.layout.actions.frame().shape[1]
    require_memory(horizon * (24 + 2 * columns), f"replaying {horizon:,} steps", "use a shorter horizon")
    truths, times, notes = scenario.truths(seed), checkpoints(horizon), EpochNotes()
    learner = checked_learner(learner, scenario, {seed: truths})
    job = Job(seed, environments_of(family, truths)(seed))
    outcome = Player(learner, scenario, times, 1, 1, progress).watch(job, notes.see)
    runs, concerns = reported(learner, scenario, [truths], times, [outcome])
    for concern in concerns:
        warn(concern)

    (policies, chosen), lengths = notes.policies(), np.diff([*notes.starts, horizon])
    trajectory = played_again(learner, job, scenario.starts, policies, chosen.repeat(lengths))
    axes = ["stage"] * bool(family.layout.length) + ["state"] + ["action"] * is_stochastic(policies)
    variables: dict[str, Any] = {
        "start": ("epoch", notes.starts),
        "length": ("epoch", lengths),
        "policy": (("epoch", *axes), policies[chosen]),
    }
    for name, column in notes.numbers().items():
        if not np.isnan(column).all():
            variables[f"planned_{measure(family.layout.criterion)}" if name == "planned" else name] = (
                "epoch",
                column,
            )
    draws = notes.draws(family)
    sites = variable_names(draws, [*variables, *_STATISTICS, "epoch", "chain", "draw", *axes])
    for site, name in sites.items():
        variables[name] = (
            ("epoch", *(f"{name}_dim_{axis}" for axis in range(draws[site].ndim - 1))),
            draws[site],
        )
    numbered = np.arange(1, len(lengths) + 1)
    coords = {axis: labels for axis, labels in count_coords(family.layout).items() if axis in axes}
    attributes = {name: value for name, value in runs.attrs.items() if name != "tsmdp_runs_format"}
    attributes |= {"seed": seed, "tsmdp_replay_format": REPLAY_FORMAT}
    return Replay(
        learner,
        _steps_frame(family.layout, trajectory, numbered.repeat(lengths)),
        xr.Dataset(variables, {"epoch": numbered, **coords}, attributes),
        runs,
        dict(zip(scenario.starts, truths, strict=True)),
        trajectory,
        sites,
    )


def _steps_frame(layout: Layout, trajectory: Trajectory, epochs: np.ndarray) -> pd.DataFrame:
    states = layout.states.frame()
    parts = [
        states.iloc[trajectory.state],
        layout.actions.frame().iloc[trajectory.action],
        states.iloc[trajectory.next_state].add_prefix("next_"),
    ]
    frame = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
    names = variable_names(["time", "epoch", "reward", "duration"], frame.columns)
    frame.insert(0, names["epoch"], epochs)
    frame.insert(0, names["time"], np.arange(len(frame)))
    frame[names["reward"]] = trajectory.reward
    return frame if trajectory.duration is None else frame.assign(**{names["duration"]: trajectory.duration})
