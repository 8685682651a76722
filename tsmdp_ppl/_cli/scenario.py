"""The flags that `run` and `replay` share: the truth and its changes, the delay, and the learner's options."""

import argparse
import collections
from typing import Any, NamedTuple

from tsmdp_ppl._cli import arguments as shared
from tsmdp_ppl._experiments import truths
from tsmdp_ppl._experiments.names import named_learner, truth_family
from tsmdp_ppl._learners.base import Learner
from tsmdp_ppl._learners.epochs import NAMED_RULES
from tsmdp_ppl._model.mdp import describe
from tsmdp_ppl._parametric import ParametricMDP
from tsmdp_ppl._run.scenario import Truth, make_scenario
from tsmdp_ppl._run.simulation import MAX_HORIZON
from tsmdp_ppl._util.checks import whole_number
from tsmdp_ppl._util.errors import TSMDPError


class Setting(NamedTuple):
    mdp: ParametricMDP
    truth: Truth
    stated: truths.Stated
    text: str  # the truth and any delay, in words


def add_scenario(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    shared.add_truth(parser, otherwise=" (default: a draw from the prior for each seed)")
    about = "from that step on, a site has this true value; TIME:prior draws a new truth"
    shared.add_settings(parser, "--change", "TIME:SITE=VALUE", about)
    parser.add_argument(
        "--truth-model", metavar="MODEL", help="take the truth from this model, or from its prior"
    )
    shared.add_settings(parser, "--truth-set", "OPTION=VALUE", "as --set, for the truth's model alone")
    parser.add_argument(
        "--delay", type=shared.number, default=0, metavar="N", help="learn from each step N steps late"
    )
    parser.add_argument("--horizon", type=shared.number, default=10_000, help="steps (default: 10000)")
    about = f"{', '.join(NAMED_RULES)} or a number of steps (default: each learner's own)"
    parser.add_argument("--epochs", help=about)
    about = "for tsmdp: an observation's weight halves every N steps"
    parser.add_argument("--half-life", type=float, metavar="N", help=about)
    about = "for information-directed: posterior draws in each epoch (default: 16)"
    parser.add_argument("--draws", type=shared.number, metavar="N", help=about)
    shared.add_sampler(parser)


def setting(arguments: argparse.Namespace) -> Setting:
    mdp = source = shared.family(arguments)
    if arguments.truth_model or arguments.truth_set:
        options = {} if arguments.truth_model else shared.settings("--set", arguments.set)
        options |= shared.settings("--truth-set", arguments.truth_set)
        source = truth_family(mdp, arguments.truth_model or arguments.model, options)
    first = shared.truth(source, arguments).parameters if arguments.truth else None
    horizon = whole_number("horizon", arguments.horizon, low=1, high=MAX_HORIZON)
    stated = truths.checked(source, {0: first} | _changes(source, arguments.change), horizon)
    text = _text(stated) + f" of {source.name}" * (source is not mdp)
    text += f"; delay {arguments.delay:,}" * bool(arguments.delay)
    return Setting(mdp, truths.built(source, stated), stated, text)


def _changes(mdp: ParametricMDP, flags: list[str]) -> dict[int, Any]:
    pairs = collections.defaultdict(list)
    for flag in flags:
        time, _, pair = flag.partition(":")
        try:
            number = shared.number(time)
        except ValueError:
            raise TSMDPError(f"--change takes TIME:SITE=VALUE or TIME:prior, not {flag!r}") from None
        pairs[whole_number("the time of a --change", number, low=1)].append(pair.strip())
    return {
        time: None if own == ["prior"] else shared.site_values(mdp, "--change", own)
        for time, own in pairs.items()
    }


def _text(stated: truths.Stated) -> str:
    if stated and truths.is_changing(stated):
        return ", then ".join(
            f"at step {int(time):,} " * (time != "0") + _text(one) for time, one in stated.items()
        )
    return describe(stated) if stated else "drawn from the prior"


def learners(names: list[str], setting: Setting, arguments: argparse.Namespace) -> list[Learner]:
    own = {}
    for name, option in {"tsmdp": "half_life", "information-directed": "draws"}.items():
        value = getattr(arguments, option)
        if value is not None and name not in names:
            raise TSMDPError(f"--{option.replace('_', '-')} is an option of the learner {name} alone")
        own[name] = shared.sampler(arguments) | ({} if value is None else {option: value})
    options = {} if arguments.epochs is None else {"epochs": arguments.epochs}
    made = [named_learner(name, setting.mdp, setting.truth, options | own.get(name, {})) for name in names]
    for learner in made:
        make_scenario(
            learner, setting.truth, arguments.horizon, arguments.delay
        )  # so that none is refused late
    return made
