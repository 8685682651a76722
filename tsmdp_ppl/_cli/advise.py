"""Give each unit's next action, from the log alone: the whole daily job for a fleet."""

import argparse
import os
import sys
from pathlib import Path

import pandas as pd

from tsmdp_ppl._cli import arguments as shared
from tsmdp_ppl._cli import logs
from tsmdp_ppl._decisions.advice import no_advice
from tsmdp_ppl._decisions.units import by_id, logged_units
from tsmdp_ppl._inference.fit import fit
from tsmdp_ppl._io.logs.reader import details
from tsmdp_ppl._model.mdp import layout_of
from tsmdp_ppl._parametric import ParametricMDP
from tsmdp_ppl._results.tables import write_csv
from tsmdp_ppl._util.checks import whole_number
from tsmdp_ppl._util.errors import TSMDPError
from tsmdp_ppl._util.files import as_path, replacing
from tsmdp_ppl._util.text import first_few, variable_names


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
    limits, log = shared.limits(mdp, arguments), logs.read(mdp, arguments)
    layout, units, options = layout_of(mdp), logged_units(log), logs.fit_options(arguments)
    units = units.iloc[by_id(units.index)]
    ready, found = units[units["obstacle"] == ""], no_advice(layout)
    if len(ready):
        chains, draws = (whole_number(name, options[name], low=1) for name in ("chains", "draws"))
        if arguments.explore:
            options["draws"] = max(draws, -(-len(ready) // chains))
        posterior = fit(mdp, log, **options)
        found = posterior.advise(log, limits=limits, explore=arguments.explore, seed=options["seed"]).loc[
            ready.index
        ]
    facts = found.iloc[:, -2:].set_axis(["priority", "exploratory"], axis=1)
    facts = facts.loc[:, [bool(limits), arguments.explore]]
    if limits:
        facts = facts.sort_values("priority", ascending=False, kind="stable")
        facts["priority"] = facts["priority"].map(lambda priority: float(f"{priority:.6g}"))
    table = _table(mdp, details(log).account.used, ready.loc[facts.index], found.loc[facts.index])
    facts.columns = list(map(variable_names(facts, table.columns).get, facts))
    table = pd.concat([table, facts.reset_index(drop=True)], axis=1)
    if arguments.out:
        with replacing(arguments.out) as path:
            write_csv(table, path)
    else:
        write_csv(table, sys.stdout)
    lines = [
        str(log),
        f"Advised {len(ready):,} of {len(units):,} units" + f" in {arguments.out}" * bool(arguments.out),
    ]
    if arguments.explore and len(found):
        exploring = found.index[found.iloc[:, -1]]
        lines.append(f"Exploratory, and so other than --no-explore would give: {_listed(exploring)}")
    if limits and len(under_way := units.index[units["under_way"] >= 0]):
        lines.append(
            f"Counted against the limits, because the log has their action in this step: {_listed(under_way)}"
        )
    for obstacle, waiting in units[units["obstacle"] != ""].groupby("obstacle"):
        lines.append(f"Not advised, because {obstacle}: {_listed(waiting.index)}")
    print(*lines, sep="\n", file=sys.stdout if arguments.out else sys.stderr)


def _listed(ids: pd.Index) -> str:
    return (first_few(ids, 20) or "the one unit") if len(ids) else "none"


def _check_out(out: Path, log: Path) -> None:
    if out.is_dir() or not out.absolute().parent.is_dir():
        raise TSMDPError(f"--out needs a file in a folder that exists, and {out} is not one")
    if not os.access(out.absolute().parent, os.W_OK):
        raise TSMDPError(f"--out cannot be written: no permission for {out.absolute().parent}")
    if out.exists() and log.exists() and out.samefile(log):
        raise TSMDPError("--out is the log itself; choose another file")


def _table(
    mdp: ParametricMDP, titles: dict[str, str], units: pd.DataFrame, advice: pd.DataFrame
) -> pd.DataFrame:
    """Return the advice under the log's own titles, so that the rows can be added to it."""
    table = advice[[*mdp.states, *mdp.actions]].reset_index(drop=True).rename(columns=titles)
    table = table.drop(
        columns=["state"] * (mdp.state_names is None and mdp.num_states == 1 and "state" not in titles)
    )
    own = ({"id": units.index} if "id" in titles else {}) | {
        name: units[name].to_numpy() for name in ("time", "stage") if name in units
    }
    # The id or the time may be a variable too.
    first = {titles.get(name, name): column for name, column in own.items() if titles.get(name) not in table}
    names = variable_names(first, table.columns)
    return pd.concat([pd.DataFrame(first).rename(columns=names), table], axis=1)
