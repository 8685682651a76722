"""Give each unit's next action, from the log alone: the whole daily job for a fleet."""

import argparse
import os
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from tsmdp_ppl._cli import arguments as shared
from tsmdp_ppl._cli import logs
from tsmdp_ppl._decisions.exploration import drawn_policies
from tsmdp_ppl._inference.fit import decisions_of, fit
from tsmdp_ppl._io.logs.reader import details, placed_units
from tsmdp_ppl._parametric import ParametricMDP
from tsmdp_ppl._results.tables import write_csv
from tsmdp_ppl._util.checks import whole_number
from tsmdp_ppl._util.errors import TSMDPError
from tsmdp_ppl._util.files import as_path, replacing
from tsmdp_ppl._util.text import variable_names


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    logs.add_log(parser)
    about = "give each unit a posterior draw of its own (the default), or give all the recommended policy"
    parser.add_argument("--explore", action=argparse.BooleanOptionalAction, default=True, help=about)
    about = "the CSV file to replace, once the advice is complete (default: print it)"
    parser.add_argument("--out", type=as_path, metavar="FILE", help=about)


def execute(arguments: argparse.Namespace) -> None:
    if arguments.out:
        _check_out(arguments.out, as_path(arguments.log))
    mdp = shared.family(arguments)
    log = logs.read(mdp, arguments)
    account, units = details(log).account, placed_units(log)
    if "count" in account.used:
        raise TSMDPError(
            "a table of counts does not say what state each unit is in; give a row for each step"
        )
    # By id, so that the advice does not depend on the order of the rows.
    units = units.sort_index(key=lambda ids: ids.str.replace(r"\d+", _padded, regex=True) + ids)
    ready, options = units[units["obstacle"] == ""], logs.fit_options(arguments)
    actions = np.zeros(0, dtype=int)
    if len(ready):
        chains, draws = (whole_number(name, options[name], low=1) for name in ("chains", "draws"))
        if arguments.explore:
            options["draws"] = max(draws, -(-len(ready) // chains))
        posterior = fit(mdp, log, **options)
        at = tuple(ready[name].to_numpy() for name in ("stage", "state") if name in ready)
        if arguments.explore:
            actions = drawn_policies(decisions_of(posterior), len(ready), int(options["seed"]))[
                np.arange(len(ready)), *at
            ]
        else:
            actions = posterior.recommend().policy[at]
    table = _table(mdp, account.used, ready, actions)
    if arguments.out:
        with replacing(arguments.out) as path:
            write_csv(table, path)
    else:
        write_csv(table, sys.stdout)
    lines = [
        str(log),
        f"Advised {len(ready):,} of {len(units):,} units" + f" in {arguments.out}" * bool(arguments.out),
    ]
    for obstacle, waiting in units[units["obstacle"] != ""].groupby("obstacle"):
        listed = ", ".join(waiting.index[:20]) + ", ..." * (len(waiting) > 20)
        lines.append(f"Not advised, because {obstacle}: {listed or 'the one unit'}")
    print(*lines, sep="\n", file=sys.stdout if arguments.out else sys.stderr)


def _padded(digits: re.Match[str]) -> str:
    return digits[0].zfill(20)


def _check_out(out: Path, log: Path) -> None:
    if out.is_dir() or not out.absolute().parent.is_dir():
        raise TSMDPError(f"--out needs a file in a folder that exists, and {out} is not one")
    if not os.access(out.absolute().parent, os.W_OK):
        raise TSMDPError(f"--out cannot be written: no permission for {out.absolute().parent}")
    if out.exists() and log.exists() and out.samefile(log):
        raise TSMDPError("--out is the log itself; choose another file")


def _table(
    mdp: ParametricMDP, titles: dict[str, str], units: pd.DataFrame, actions: np.ndarray
) -> pd.DataFrame:
    """With the log's own titles, so that the rows can be added to it."""
    parts = mdp.states.iloc[units["state"]], mdp.actions.iloc[actions]
    table = pd.concat([part.reset_index(drop=True) for part in parts], axis=1).rename(columns=titles)
    table = table.drop(
        columns=["state"] * (mdp.state_names is None and mdp.num_states == 1 and "state" not in titles)
    )
    own = ({"id": units.index} if "id" in titles else {}) | {
        name: units[name].to_numpy() for name in ("time", "stage") if name in units
    }
    # The id or the time may be a variable too.
    first = {titles.get(name, name): column for name, column in own.items() if titles.get(name) not in table}
    names = variable_names(first, table.columns)
    return pd.concat([pd.DataFrame({names[name]: column for name, column in first.items()}), table], axis=1)
