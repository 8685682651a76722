"""Fit a model to a log: its parameters, whether it fits, and what to do."""

import argparse
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from tsmdp_ppl import plots
from tsmdp_ppl._cli import arguments as shared
from tsmdp_ppl._cli import logs, output, printing, report
from tsmdp_ppl._cli.outlook import Outlook, outlook
from tsmdp_ppl._decisions.recommendation import Recommendation, interval
from tsmdp_ppl._inference.fit import Posterior, decisions_of, fit
from tsmdp_ppl._io.logs.reader import Log, details
from tsmdp_ppl._layout.criteria import measure
from tsmdp_ppl._model.mdp import layout_of
from tsmdp_ppl._planning.evaluation import unit_of
from tsmdp_ppl._results.arviz_bridge import as_tree
from tsmdp_ppl._results.tables import write_csv, write_netcdf
from tsmdp_ppl._util.checks import whole_number
from tsmdp_ppl._util.errors import TSMDPError, TSMDPWarning
from tsmdp_ppl._util.text import resolved

_FILES = ("posterior.nc", "decisions.png", "policy.csv", "report.html")


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    logs.add_log(parser)
    about = "how many steps to forecast, or units of time (default: 13)"
    parser.add_argument("--steps", type=shared.number, default=13, metavar="N", help=about)
    output.add_out(parser, _FILES)
    shared.add_json(parser)


def execute(arguments: argparse.Namespace) -> None:
    output.check_out(arguments)
    with printing.noting_warnings() as concerns:
        mdp = shared.family(arguments)
        limits, steps = shared.limits(mdp, arguments), whole_number("--steps", arguments.steps, low=1)
        log = logs.read(mdp, arguments)
        posterior = fit(mdp, log, **logs.fit_options(arguments))
        check, visited = posterior.check(), decisions_of(posterior).visits.any()
        try:
            advice = posterior.recommend(draws=arguments.draws)  # all of them, as for the figures beside it
            # No one start state speaks for separate groups.
            weights = advice.weights if advice.groups.index[0] != "all" and visited else None
            gains, (policy, chance) = posterior.optimal_gains(weights), posterior.likeliest_policy()
            loss, (low, high) = posterior.expected_loss(policy, weights), np.quantile(gains, [0.025, 0.975])
            ahead = _outlook(posterior, log, advice, limits, steps, arguments)
        except TSMDPError:
            if not arguments.json:
                print(log, posterior, check, sep="\n\n")  # These need no plan, so they still hold.
            raise
    word, layout = measure(mdp.criterion), layout_of(mdp)
    if arguments.json:
        results = {
            **printing.described(mdp),
            "transitions": details(log).account.transitions,
            "sampler": posterior.sampler,
            "parameters": posterior.summary().to_dict("index"),
            f"optimal_{word}": {"mean": gains.mean(), "2.5%": low, "97.5%": high},
            "likeliest_policy": {"policy": policy, "probability": chance, "expected_loss": loss},
            "state_names": mdp.state_names,
            "action_names": mdp.action_names,
            "action_probabilities": posterior.action_probabilities(),
            "check": vars(check),
            "log": _log_record(log),
            "recommendation": _advice_record(advice),
            "forecast": ahead.record() if isinstance(ahead, Outlook) else None,
        }
        printing.print_json(results)
    else:
        shown = [resolved(gain, high - low, 5) for gain in (gains.mean(), low, high)]
        over = "" if weights is None else ", weighted over the groups"
        if weights is None and decisions_of(posterior).weights(None) is not layout.start_weights:
            over = ", averaged over the logged states" if visited else ", averaged over the states"
        print(log, posterior, *_outlook_text(ahead), sep="\n\n", end="\n\n")
        over = f" under {layout.criterion}" * bool(layout.criterion) + over
        print(f"Optimal {word}: {shown[0]} (95% interval {shown[1]} to {shown[2]}){over}")
        print(
            f"Likeliest optimal policy (probability {chance:.2f}, expected loss {loss:.2g} {unit_of(layout)}):"
        )
        same = np.array_equal(policy, advice.policy)
        print("the recommended one" if same else layout.policy_text(policy), advice, check, sep="\n\n")
    if arguments.out:
        findings = report.Findings(
            arguments.log.name, arguments.period, log, posterior, check, advice, ahead, concerns
        )
        jobs = ahead.jobs if isinstance(ahead, Outlook) else None
        writers = (
            lambda path: _save_posterior(posterior, path),
            lambda path: _save_figure(posterior, advice, weights, bool(limits), path),
            lambda path: write_csv(advice.table if jobs is None else jobs, path),
            lambda path: path.write_text(report.page(findings), encoding="utf-8", errors="replace"),
        )
        output.write_out(arguments, dict(zip(_FILES, writers, strict=True)))


def _outlook(
    posterior: Posterior,
    log: Log,
    advice: Recommendation,
    limits: dict[str, float],
    steps: int,
    arguments: argparse.Namespace,
) -> Outlook | str:
    """Return the forecast or, if there are no limits that need it, a sentence that says why there is none."""
    options = {"steps": steps, "seed": int(arguments.seed), "period": arguments.period}
    try:
        return outlook(decisions_of(posterior), log, advice, limits, **options)
    except TSMDPError as error:
        if limits:
            raise
        return f"There is no forecast, because {error}."


def _outlook_text(ahead: Outlook | str) -> list[str]:
    if isinstance(ahead, str):
        return [ahead]
    parts = ["\n".join(ahead.sentences()), f"Means, with 95% intervals:\n{ahead.table().to_string()}"]
    if ahead.jobs is not None:
        jobs = ahead.jobs.head(40).to_string(index=False, float_format="{:.4g}".format)
        parts += [f"In each {ahead.step}, take the units in this order while there is room:\n{jobs}"]
        parts += ["All that follows is with no limit."]
    return parts


def _log_record(log: Log) -> dict[str, Any]:
    account = details(log).account
    used = {title: role for role, title in account.used.items()}
    return {"rows": account.rows, "columns_used": used, "columns_ignored": account.ignored}


def _advice_record(advice: Recommendation) -> dict[str, Any]:
    saving = None
    if advice.saving is not None:
        saving = dict(
            zip(("mean", "2.5%", "97.5%"), (advice.saving.mean(), *interval(advice.saving)), strict=True)
        )
    return {
        "policy": advice.policy,
        "expected_loss": advice.expected_loss,
        "saving": saving,
        "measures": {name: draws.mean() for name, draws in advice.measures.items()},
        "groups": advice.groups.to_dict("index"),
        "table": advice.table.to_dict("records"),
    }


def _save_posterior(posterior: Posterior, path: Path) -> None:
    tree = as_tree(posterior.to_arviz())
    compressed = {
        group.path: {
            name: {"zlib": True} for name, part in group.data_vars.items() if part.dtype.kind in "bif"
        }
        for group in tree.children.values()
    }
    write_netcdf(tree, path, compressed)


def _save_figure(
    posterior: Posterior, advice: Recommendation, weights: np.ndarray | None, limited: bool, path: Path
) -> None:
    figure, (actions, gains, losses) = output.figure(3, posterior.mdp.name + ", with no limit" * limited)
    with warnings.catch_warnings(action="ignore", category=TSMDPWarning):  # they have been shown once
        plots.action_probabilities(posterior, ax=actions)
        plots.optimal_gains(posterior, weights=weights, ax=gains)
        plots.losses(posterior, advice.policy, weights=advice.weights, ax=losses)
    losses.set_xlabel(f"{losses.get_xlabel()} under the recommended policy")
    figure.savefig(path)
