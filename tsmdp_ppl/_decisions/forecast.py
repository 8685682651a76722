"""What a fleet will earn and use in its next steps. Each draw has parameters of its own, and its own luck."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from tsmdp_ppl._decisions import paths
from tsmdp_ppl._decisions.allocation import Ranking
from tsmdp_ppl._decisions.crew import Crew
from tsmdp_ppl._decisions.decisions import Decisions
from tsmdp_ppl._decisions.units import Units
from tsmdp_ppl._jax.precision import float64
from tsmdp_ppl._jax.trees import picked
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._model.batch import map_members
from tsmdp_ppl._model.family import Family, row
from tsmdp_ppl._model.mdp import describe
from tsmdp_ppl._model.probe import is_valid
from tsmdp_ppl._model.program import Member
from tsmdp_ppl._planning.known import as_chances
from tsmdp_ppl._util.checks import first, require_memory
from tsmdp_ppl._util.errors import Fault, TSMDPError
from tsmdp_ppl._util.text import variable_names

_NUMBERS_IN_A_BLOCK, _LONGEST_BLOCK = 2**23, 250
_MOST_JUMPS = 2e9  # about five minutes' work
_MOST_UNLOGGED = 0.01  # the share of a forecast's steps in which `log.policy` may act at random

# A policy from `checked_policy`, or the order in which a crew takes its jobs.
Way = np.ndarray | tuple[Crew, Ranking]


@float64
def forecast(
    decisions: Decisions,
    way: Way,
    units: Units | None,
    *,
    steps: int,
    draws: int,
    seed: int,
    period: float = 1.0,
    by_state: bool = True,
    most_jumps: float = _MOST_JUMPS,
) -> xr.Dataset:
    """Without `units`, there is one, at the model's start. For one seed, all forecasts have the same parameters."""
    family, layout = decisions.family, decisions.family.layout
    states, names, size = layout.shape[0], ["reward", *family.measures], len(units.ids) if units else 1
    require_memory(
        draws
        * (
            steps * (len(names) + by_state * states / 2)
            + sum(v[0].size for v in decisions.draws.values.values())
        ),
        f"a forecast of {draws:,} draws and {steps:,} steps",
        "use fewer" + ", or leave out the units in each state with by_state=False" * by_state,
    )
    decisions.require_no_objection()
    totals, visits = {name: np.zeros((draws, steps)) for name in names}, np.zeros(states)
    found = np.zeros((draws, steps, states * by_state), dtype=np.int32)
    rng, values = np.random.default_rng([seed, 3]), decisions.draws.spread(draws)
    for own, block in _blocks(family, values, draws, size):
        for stage, counts in _cohorts(layout, units, len(block.amounts.chances), rng):
            lasting = min(steps, layout.length - stage) if layout.length else steps
            if isinstance(way, np.ndarray) and layout.timed:
                _require_few_jumps(layout, block, counts, steps * period * draws, most_jumps)
                course = paths.in_time(layout, block, counts, as_chances(layout, way), steps, period, rng)
            else:
                course = paths.in_steps(layout, block, counts, _rule(layout, way, stage, rng), lasting, rng)
            for step in range(steps):
                visits += counts.sum(axis=0) * (step < lasting)
                paid, counts = next(course, ({}, counts))
                for name, amount in paid.items():
                    totals[name][own, step] += amount
                found[own, step] += counts[:, : found.shape[2]].astype(np.int32)
    if isinstance(way, np.ndarray):
        _require_practice(decisions, way, visits)
    return _dataset(layout, totals, found if by_state else None, period)


def _blocks(family: Family, values: Any, draws: int, units: int) -> Iterator[tuple[slice, paths.Block]]:
    """Yield the model at each run of the draws. All runs go through one compiled program."""
    layout, step = family.layout, family.program.step
    successors = np.asarray(layout.next_states)
    if step:
        successors = np.take_along_axis(
            successors, step.slots.of_outcome.clip(max=layout.shape[2] - 1), axis=-1
        )
    length = int(
        np.clip(_NUMBERS_IN_A_BLOCK // (successors.size * (2 + len(family.measures))), 1, _LONGEST_BLOCK)
    )
    # In continuous time, each unit has numbers of its own.
    most = max(1, _NUMBERS_IN_A_BLOCK // (units * sum(successors.shape[1:]))) if layout.timed else length
    for start in range(0, draws, length):
        at, size = row(values, np.minimum(start + np.arange(length), draws - 1)), min(length, draws - start)
        amounts, rewards, law, valid = map_members(family, _tables, at, length)
        if not valid.all():
            raise TSMDPError(f"{Fault.BAD_DRAW.message} ({describe(row(at, valid.argmin()))})")
        for inner in range(0, size, most):
            own = slice(inner, min(inner + most, size))
            block = paths.Block(
                picked(amounts, own).including(family.measure_tables), successors, picked(law, own)
            )
            _require_same_rewards(layout, block.amounts.mean("reward"), rewards[own])
            yield slice(start + own.start, start + own.stop), block


def _tables(layout: Layout, member: Member) -> Any:
    def by_row(table: Any) -> Any:
        return jnp.broadcast_to(table, layout.allowed.shape)

    chances = jnp.where(layout.allowed[..., None], jnp.maximum(member.amounts.chances, 0.0), 0.0)
    law = jax.tree.map(by_row, member.reward_law)
    return member.amounts._replace(chances=chances), member.rewards, law, is_valid(layout, member)


def _require_same_rewards(layout: Layout, means: np.ndarray, rewards: np.ndarray) -> None:
    rewards = np.where(layout.allowed, rewards, 0.0)
    if (bad := layout.allowed & ~np.isclose(means, rewards, 1e-5, 1e-5 * abs(rewards).max())).any():
        raise TSMDPError(
            f"in {layout.row_label(*first(bad)[1:])}, the rewards by outcome have the mean {means[first(bad)]:.7g}, "
            f'but the site "reward" has {rewards[first(bad)]:.7g}; make the two agree'
        )


def _cohorts(layout: Layout, units: Units | None, size: int, rng: Any) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each stage, with the number `[size, S]` of its units in each state."""
    if units is None:
        yield 0, rng.multinomial(1, layout.start_weights, size)
        return
    for stage in np.unique(units.stage):
        yield (
            int(stage),
            np.tile(np.bincount(units.state[units.stage == stage], minlength=layout.shape[0]), (size, 1)),
        )


def _rule(layout: Layout, way: Way, stage: int, rng: Any) -> paths.Rule:
    def act(step: int, counts: np.ndarray) -> np.ndarray:
        if not isinstance(way, np.ndarray):
            return way[0].allocate(way[1], counts, f"in step {step + 1:,} of some of the forecast's draws")
        if way.dtype.kind != "f":
            return counts[..., None] * ((way[stage + step] if layout.length else way)[:, None] == actions)
        taken, occupied = np.zeros((*counts.shape, len(actions)), dtype=int), np.nonzero(counts)
        taken[occupied] = rng.multinomial(counts[occupied], way[occupied[1]])
        return taken

    actions = np.arange(layout.shape[1])
    return act


def _require_few_jumps(
    layout: Layout, block: paths.Block, counts: np.ndarray, time: float, most: float
) -> None:
    """Judge by the middle rate of the states, since a unit spends little time in the quickest."""
    rates = block.amounts.chances.sum(axis=-1)[:, layout.allowed & ~layout.terminal[:, None]]
    if (jumps := float(np.median(rates)) * counts[0].sum() * time) > most:
        raise TSMDPError(
            f"the forecast would follow about {jumps:.2g} jumps, and the limit is {most:.0g}; use fewer draws "
            "or steps, or a shorter period"
        )


def _require_practice(decisions: Decisions, policy: np.ndarray, visits: np.ndarray) -> None:
    """Refuse `log.policy` if the forecast rests on its random actions in the states that the log lacks."""
    layout, seen = decisions.family.layout, decisions.visits.any(axis=1)
    unlogged = visits * (~seen & ~layout.terminal & (layout.allowed.sum(axis=1) > 1))
    share = unlogged.sum() / max(visits[~layout.terminal].sum(), 1)
    if seen.any() and share > _MOST_UNLOGGED and decisions.acts_at_random(policy, seen):
        raise TSMDPError(
            f"the log shows no action in {layout.states_label(unlogged > 0)}, so log.policy acts at random there, in "
            f"{share:.0%} of the forecast's steps. Put the real practice in those rows of the policy, or use "
            "recommend().practice, which follows the recommendation there"
        )


def _dataset(
    layout: Layout, totals: dict[str, np.ndarray], counts: np.ndarray | None, period: float
) -> xr.Dataset:
    draws, steps = totals["reward"].shape
    coords: dict[str, Any] = {"draw": np.arange(draws), "step": np.arange(1, steps + 1)}
    if layout.timed:
        coords["time"] = "step", period * coords["step"]
    names = variable_names(totals, [*coords, "state"])
    data: dict[str, Any] = {names[name]: (("draw", "step"), table) for name, table in totals.items()}
    if counts is not None:
        data[variable_names(["units"], data)["units"]] = ("draw", "step", "state"), counts
        coords["state"] = list(layout.state_names or range(layout.shape[0]))
        if layout.state_variables:
            frame = layout.states.frame()
            for title, name in variable_names(frame, [*coords, *data]).items():
                coords[name] = "state", frame[title].to_numpy()
    return xr.Dataset(data, coords)
