"""Gymnasium's FrozenLake, with an unknown chance of slipping."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpy.typing import ArrayLike

import tsmdp_ppl as tp


def frozen_lake(
    lake: Sequence[str] = ("SFFF", "FHFH", "FFFH", "HFFG"), length: int = 100
) -> tp.ParametricMDP:
    """Cross a frozen lake from the start S to the goal G, which pays 1, without falling into a hole H.

    With the chance `slip`, a move goes to one side of its direction, and either side is as likely. A move off the
    edge stays in place. Gymnasium's FrozenLake-v1 has this map and length, and a slip of 2/3.
    """
    cells = np.array([list(row) for row in lake]) if len(set(map(len, lake))) == 1 else np.array([])
    if isinstance(lake, str) or not {"S", "G"} <= set(cells.flat) <= set("SFHG"):
        raise tp.TSMDPError(
            f"lake must list equally long rows of S, F, H and G, with an S and a G, not {lake!r}"
        )
    (height, width), goal, ends, starts = (
        cells.shape,
        cells == "G",
        np.isin(cells, ["G", "H"]),
        cells.ravel() == "S",
    )

    def model(J: ArrayLike | None = None) -> None:
        slip = numpyro.sample("slip", dist.Uniform(0, 1))

        def step(row: Any, column: Any, move: Any) -> Any:
            turn = numpyro.sample("turn", dist.Categorical(jnp.array([slip / 2, 1 - slip, slip / 2]))) - 1
            heading, walking = (move + turn) % 4, ~jnp.array(ends)[row, column]
            row = jnp.clip(row + walking * jnp.array([0, 1, 0, -1])[heading], 0, height - 1)
            column = jnp.clip(column + walking * jnp.array([-1, 0, 1, 0])[heading], 0, width - 1)
            return {"row": row, "column": column}, walking * jnp.array(goal)[row, column]

        moves = {"move": ["left", "down", "right", "up"]}
        tp.dynamics(step, states={"row": height, "column": width}, actions=moves, obs=J)

    criterion, name = tp.Episodes(length, ends.ravel()), f"frozen_lake({lake=}, {length=})"
    return tp.ParametricMDP(model, criterion=criterion, start_probs=starts / starts.sum(), name=name)
