"""`replay`: one seed of a simulation, opened up."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from tsmdp_ppl._evidence import terms
from tsmdp_ppl._evidence.history import Step, as_step
from tsmdp_ppl._io.runs_file import Outcome, count_coords
from tsmdp_ppl._jax.precision import float64
from tsmdp_ppl._jax.trees import picked
from tsmdp_ppl._layout.criteria import measure
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._layout.outcomes import values_of
from tsmdp_ppl._layout.policy_forms import is_stochastic
from tsmdp_ppl._learners.base import Learner, require_learner
from tsmdp_ppl._model.data import empty_history
from tsmdp_ppl._model.mdp import MDP
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._results.arviz_bridge import container
from tsmdp_ppl._results.tables import by_learner
from tsmdp_ppl._run.concerns import checked_learner
from tsmdp_ppl._run.scenario import Truth, make_scenario
from tsmdp_ppl._run.seeds import Job, Player
from tsmdp_ppl._run.simulation import MAX_HORIZON, checkpoints, reported
from tsmdp_ppl._run.watcher import Watcher
from tsmdp_ppl._util.checks import require_memory, whole_number
from tsmdp_ppl._util.errors import TSMDPError, warn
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
        steps: a row for each step, with its `time`, `epoch`, state, action, next state, observed values and
            `reward`, and in continuous time its `duration`. `read_log` takes it.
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
    _steps: Step  # with an entry for each step in every field
    _sites: dict[str, str]  # each drawn site's name in `epochs`

    def counts(self, time: int | None = None, *, since: int | None = None) -> np.ndarray:
        """Return the counts J that the learner had at this time, by default the last. `fit` takes them.

        Under a delay, they lack the latest steps. `since` leaves out the steps before that time too. Under
        a half-life it must be given, because the learner had faded weights and not counts.
        """
        return self._known(time, since).counts

    def rewards(self, time: int | None = None, *, since: int | None = None) -> np.ndarray | None:
        """Return the reward statistics R that go with those counts, if the model learns from rewards."""
        return self._known(time, since).rewards if "reward_statistics" in self.runs else None

    def times(self, time: int | None = None, *, since: int | None = None) -> np.ndarray | None:
        """Return the times T that go with those counts, in continuous time."""
        return self._known(time, since).times

    def to_arviz(self) -> Any:
        """Return ArviZ's container, with one chain that has a draw for each epoch, and NUTS's statistics for each.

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

    def _known(self, time: int | None, since: int | None) -> Any:
        horizon = len(self._steps.state)
        time = horizon if time is None else whole_number("time", time, high=horizon)
        if since is None and time and getattr(self.learner, "half_life", None):
            raise TSMDPError(_UNWEIGHTED)
        part = slice(
            whole_number("since", since or 0, high=time), max(0, time - self.runs.attrs.get("delay", 0))
        )
        return terms.add(empty_history(family_of(self.learner.mdp)), picked(self._steps, part))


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
    """Run that very seed of `simulate`, and keep each step, draw and policy. The arguments are `simulate`'s.

    It runs the same programs, and looks at the run after each epoch.
    """
    require_learner("replay", learner)
    family, horizon = family_of(learner.mdp), whole_number("horizon", horizon, low=1, high=MAX_HORIZON)
    seed, scenario = whole_number("seed", seed), make_scenario(learner, truth, horizon, delay)
    columns = 2 * family.layout.states.frame().shape[1] + family.layout.actions.frame().shape[1]
    require_memory(horizon * (24 + 2 * columns), f"replaying {horizon:,} steps", "use a shorter horizon")
    truths, times, watcher = scenario.truths(seed), checkpoints(horizon), Watcher()
    learner = checked_learner(learner, scenario, {seed: truths})
    player, outcomes = Player(learner, scenario, times, 1, 1, progress, watcher), list[Outcome]()
    player.play_all([job := Job(seed, player.compile(truths)(seed))], 1, outcomes)
    runs, concerns = reported(learner, scenario, [truths], times, outcomes)
    for concern in concerns:
        warn(concern)

    (plans, draws, statistics), lengths = watcher.epochs(), np.diff([*watcher.starts, horizon])
    steps = as_step(np.concatenate(watcher.steps), outcomes[0].history)
    axes = ["stage"] * bool(family.layout.length) + ["state"] + ["action"] * is_stochastic(plans.policy)
    variables: dict[str, Any] = {
        "start": ("epoch", watcher.starts),
        "length": ("epoch", lengths),
        "policy": (("epoch", *axes), plans.policy),
    }
    for name, column in {
        f"planned_{measure(family.layout.criterion)}": plans.gain,
        "verified": plans.verified,
    }.items():
        if column is not None and not np.isnan(column).all():
            variables[name] = "epoch", column
    variables |= {name: ("epoch", column) for name, column in statistics.items()}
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
        _steps_frame(family.layout, steps, _rewards(steps, job, scenario.starts), numbered.repeat(lengths)),
        xr.Dataset(variables, {"epoch": numbered, **coords}, attributes),
        runs,
        dict(zip(scenario.starts, truths, strict=True)),
        steps,
        sites,
    )


def _rewards(steps: Step, job: Job, starts: Sequence[int]) -> Any:
    """Return each step's reward: as drawn if the model learns from rewards, and otherwise the truth's mean."""
    if steps.reward is not None:
        return steps.reward
    phases = np.searchsorted(starts, np.arange(len(steps.state)), side="right") - 1
    means = np.array([environment.rewards[..., 0] for environment in job.environments])
    return means[phases, steps.state, steps.action] * (1 if steps.duration is None else steps.duration)


def _steps_frame(layout: Layout, steps: Step, rewards: np.ndarray, epochs: np.ndarray) -> pd.DataFrame:
    states = layout.states.frame()
    parts = [
        states.iloc[steps.state],
        layout.actions.frame().iloc[steps.action],
        states.iloc[steps.next_state].add_prefix("next_"),
        pd.DataFrame(values := values_of(layout, layout.outcome(*steps[:3])[1])).drop(
            columns="reward", errors="ignore"
        ),
    ]
    frame = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
    names = variable_names(["time", "epoch", "reward", "duration"], frame.columns)
    frame.insert(0, names["epoch"], epochs)
    frame.insert(0, names["time"], np.arange(len(frame)))
    frame[names["reward"]] = values.get("reward", rewards)
    return frame if steps.duration is None else frame.assign(**{names["duration"]: steps.duration})
