"""report.html: one page that holds all that it shows, in the words of the user's model and log."""

import base64
import html
import io
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tsmdp_ppl import plots
from tsmdp_ppl._cli.outlook import DRAWS, Outlook, is_cost, step_word
from tsmdp_ppl._decisions.recommendation import HARDLY, Recommendation, certainty, interval_text
from tsmdp_ppl._inference.check import ModelCheck, failed_test, remarks
from tsmdp_ppl._inference.fit import Posterior, decisions_of, named_summary
from tsmdp_ppl._io.logs.reader import Log, details
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._model.mdp import layout_of
from tsmdp_ppl._util.text import resolved
from tsmdp_ppl._util.version import VERSION

_MOST_ROWS = 400
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2630; max-width: 54rem; margin: 2rem auto; padding: 0 1rem;
       overflow-wrap: anywhere }
h1 { font-size: 1.7rem; line-height: 1.2 } h2 { font-size: 1.25rem; margin-top: 2.2rem }
.table { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums; margin: .6rem 0 }
th, td { text-align: left; padding: .25rem 1.1rem .25rem 0; border-bottom: 1px solid #d8dee4; overflow-wrap: normal }
td { white-space: pre; vertical-align: top } th { vertical-align: bottom }
img { max-width: 100% } .small { color: #57606a; font-size: .9rem }
.lead, .caution { padding: .7rem 1rem; border-left: 4px solid #2a6fb0; background: #eef5fb }
.caution { border-color: #b3541e; background: #fdf2e9 }
"""


class Findings(NamedTuple):
    source: str
    period: str | None
    log: Log
    posterior: Posterior
    check: ModelCheck
    advice: Recommendation
    ahead: Outlook | str  # or why there is no forecast
    concerns: list[str]


def page(found: Findings) -> str:
    layout, ahead = layout_of(found.posterior.mdp), found.ahead
    limited = ahead if isinstance(ahead, Outlook) and ahead.limits else None
    title = f"{'Advice' if limited else 'Recommended policy'} from {found.source}"
    step = step_word(found.period, layout.timed)
    step += f" of {found.period}" * bool(found.period and step == "step")
    unit = f"under {layout.criterion}" if layout.criterion else f"per {step} in the long run"
    parts = [
        _tag("h1", title),
        _tag(
            "p", " ".join(_worth(found.advice, unit) if isinstance(ahead, str) else ahead.sentences()), "lead"
        ),
        *_cautions(found, limited),
        *([_tag("p", ahead, "small")] if isinstance(ahead, str) else _forecast(ahead)),
        *(_jobs(limited) if limited else [*_policy(found, layout), *_groups(found, unit)]),
        *_fit(found),
        *_reading(found.log),
        _tag("p", f"Made by tsmdp_ppl {VERSION}, with the model {found.posterior.mdp.name}.", "small"),
    ]
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f"{_tag('title', title)}<style>{_STYLE}</style>"
    )
    return "\n".join(
        ['<!DOCTYPE html>\n<html lang="en">', f"<head>{head}</head>", "<body>", *parts, "</body></html>\n"]
    )


def _worth(advice: Recommendation, unit: str) -> list[str]:
    sentences = []
    if advice.saving is not None:
        chance, verb = (
            np.mean(advice.saving > 1e-9 * abs(advice.saving).max()),
            "save" if is_cost(advice) else "add",
        )
        sentences.append(
            f"Against the practice in the log, this policy is expected to {verb} {interval_text(advice.saving)} for "
            f"each unit {unit}. The chance that it {verb}s anything is {_percent(chance)}."
        )
    sentences.append(f"Knowing the parameters exactly would be worth {abs(advice.expected_loss):.2g} more.")
    if advice.measures:
        listed = ", ".join(f"{draws.mean():.3g} {name}" for name, draws in advice.measures.items())
        sentences.append(f"For each unit {unit}, it has {listed}.")
    return sentences


def _cautions(found: Findings, limited: Outlook | None) -> list[str]:
    cautions = [*remarks(found.check), *(f"Warning: {concern}." for concern in found.concerns)]
    if found.check.findings:
        cautions.insert(
            0, "The model does not fit the log, so these figures are in doubt. The details are below."
        )
    hardly = certainty(found.advice)[2] if limited is None else _worthwhile(limited).iloc[:, -1] < HARDLY
    if hardly.any():
        cautions.append(
            f"In {hardly.sum():,} of the {hardly.size:,} entries under “What to do”, the log has the action fewer than "
            f"{HARDLY} times. There the advice rests on the model and its prior, so try it with care."
        )
    return [_tag("p", text, "caution") for text in cautions]


def _forecast(ahead: Outlook) -> list[str]:
    def draw(figure: Any) -> None:
        shown = ["cost" if ahead.is_cost else "reward", *(list(ahead.limits) or ahead.measures)[:3]]
        rows = 2 if len(shown) == 4 else 1
        figure.set_figheight(0.8 + 2.4 * rows)
        for ax, quantity in zip(
            figure.subplots(rows, len(shown) // rows, squeeze=False).flat, shown, strict=True
        ):
            legend: Any = plots.forecast(ahead.forecasts, quantity, ax=ax).get_legend()
            ax.set_xlabel(ahead.step)
            ax.set_ylabel(f"{quantity} per {ahead.step}", parse_math=False)
            legend.remove()
        figure.legend(
            legend.legend_handles, ahead.forecasts, loc="outside upper center", ncols=3, frameon=False
        )

    about = (
        f"Each figure is for all the units together: the mean of {DRAWS:,} simulations, with the range that holds "
        "95% of them. Each unit starts from its last known state. The ranges allow both for luck and for what is "
        "not known about the model's parameters"
        + ", except that luck evens out in the long run" * bool(ahead.long_run)
        + "."
    )
    table = ahead.table().replace(r" \(", "\n(", regex=True)
    return [
        _tag("h2", "What to expect"),
        _table(table.reset_index(names="")),
        _picture(draw, "The forecasts, step by step"),
        _tag("p", about, "small"),
    ]


def _worthwhile(ahead: Outlook) -> pd.DataFrame:
    """Return the jobs that gain something. Their last columns are `otherwise`, `priority` and `tried`."""
    assert ahead.jobs is not None
    return ahead.jobs[ahead.jobs.iloc[:, -2] > 0]


def _jobs(ahead: Outlook) -> list[str]:
    table = _worthwhile(ahead).head(_MOST_ROWS)
    otherwise, priority, tried = (table.iloc[:, at] for at in (-3, -2, -1))
    facts = {
        "If there is no room": otherwise,
        "Priority": ["must be done" if value == np.inf else f"{value:,.4g}" for value in priority],
        "Times tried": [f"{n:,}" + " (hardly tried)" * (n < HARDLY) for n in tried],
    }
    about = (
        f"In each {ahead.step}, go down this list, and give each unit in that state its action for as long as there is "
        f"room, with {ahead.limits_text}. A priority is what the action gains for each unit of the limit that it uses. "
        "In a state that is not listed, no such action pays."
    )
    return [
        _tag("h2", "What to do"),
        _tag("p", about),
        _table(pd.concat([table.iloc[:, :-3], pd.DataFrame(facts)], axis=1)),
        _tag(
            "p",
            "The list for every state is in policy.csv, and tsmdp advise makes it for the units.",
            "small",
        ),
    ]


def _policy(found: Findings, layout: Layout) -> list[str]:
    states, stage = layout.shape[0], (0,) * bool(layout.length)
    policy, (_, sureness, hardly) = found.advice.policy[stage], certainty(found.advice)
    visits, actions = decisions_of(found.posterior).visits, layout.actions.frame()
    names = actions.astype(str).agg(", ".join, axis=1).to_numpy()
    usual = [
        f"{names[row.argmax()]} ({row.max() / row.sum():.0%})" if row.any() else "never seen"
        for row in visits
    ]
    tried = np.round(visits[np.arange(states), policy]).astype(int)
    facts = {
        f"Recommended {', '.join(actions)}": names[policy],
        "Chance that it is best": list(map(_percent, sureness[stage])),
        "Times tried": [
            f"{n:,}" + " (hardly tried)" * int(flag) for n, flag in zip(tried, hardly[stage], strict=True)
        ],
        "Most usual in the log": usual,
    }
    table = pd.concat([layout.states.frame(), pd.DataFrame(facts)], axis=1)[~layout.terminal]
    notes = [f"This is the first of an episode's {layout.length} stages."] if layout.length else []
    if not visits[~layout.terminal].sum(axis=1).all():
        notes.append("No saving is claimed in the states that were never seen.")
    if len(table) > _MOST_ROWS:
        table = table.loc[np.sort(table.index[np.argsort(-visits.sum(axis=1)[table.index])[:_MOST_ROWS]])]
        notes.append(f"The table has the {_MOST_ROWS} states that the log visits most.")
    return [
        _tag("h2", "What to do"),
        _picture(lambda figure: plots.policy(found.advice, ax=figure.subplots()), "The action in each state"),
        _table(table),
        _tag("p", " ".join([*notes, "The whole policy is in policy.csv."]), "small"),
    ]


def _groups(found: Findings, unit: str) -> list[str]:
    advice, parts = found.advice, []
    if isinstance(found.ahead, Outlook):
        parts = [_tag("h2", "What each unit gains"), _tag("p", " ".join(_worth(advice, unit)))]
    if len(advice.groups) < 2:
        return parts
    sign, word, gained = (-1, "Cost", "Saving") if is_cost(advice) else (1, "Reward", "Extra reward")
    groups = advice.groups.head(_MOST_ROWS)
    table = {
        "Group": groups.index,
        "Share": groups["weight"].map(_percent),
        f"{word} under this policy": (sign * groups.iloc[:, 1] + 0).map("{:.4g}".format),
    }
    if advice.saving is not None:
        table[gained] = groups["saving"].map("{:.3g}".format)
        table["95% interval"] = [
            f"{row.saving_low:.3g} to {row.saving_high:.3g}" for row in groups.itertuples()
        ]
    about = f"No unit moves between these groups. Figures are for each unit {unit}."
    return [*parts, _tag("h2", "By group"), _tag("p", about), _table(pd.DataFrame(table))]


def _fit(found: Findings) -> list[str]:
    check, summary = found.check, named_summary(found.posterior).head(_MOST_ROWS)
    verdict = (
        f"The log was compared with what the model predicts, and no misfit was found (p = {check.p_value:.2g}). "
        "This test cannot see a change over time, or differences between units that the model treats alike."
        if check.passed
        else f"The log differs from what the model predicts by more than chance explains: {failed_test(check)}."
        if check.findings
        else "The log holds nothing against which the model could be tested."
    )
    rows = [
        (name, resolved(mean, sd, 3), f"{resolved(low, sd, 3)} to {resolved(high, sd, 3)}")
        for name, mean, sd, low, high, *_ in summary.itertuples()
    ]
    return [
        _tag("h2", "Does the model fit?"),
        _tag("p", verdict),
        *(_tag("p", finding, "caution") for finding in check.findings),
        _table(pd.DataFrame(rows, columns=["Parameter", "Estimate", "95% interval"])),
    ]


def _reading(log: Log) -> list[str]:
    account = details(log).account
    rows = [
        (f"{count:,}", reason, account.examples.get(reason, "")) for reason, count in account.rows.items()
    ]
    return [
        _tag("h2", "What was read"),
        _tag("p", f"The log holds {account.summary}. A transition is one step from a state to the next."),
        _table(pd.DataFrame(rows, columns=["Rows", "What they are", "First at"])),
        *(_tag("p", f"{line}.") for line in account.lines()[1 + len(rows) :]),
    ]


def _picture(draw: Callable[[Any], object], about: str) -> str:
    from matplotlib.figure import Figure

    figure, image = Figure(figsize=(7.2, 3.4), dpi=120, layout="constrained"), io.BytesIO()
    draw(figure)
    figure.savefig(image, format="png", metadata={"Software": None})
    source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
    return f'<img alt="{about}" src="{source}">'


def _percent(share: Any) -> str:
    """A share of the draws is never quite certain."""
    return "over 99%" if share > 0.995 else "under 1%" if share < 0.005 else f"{share:.0%}"


def _table(frame: pd.DataFrame) -> str:
    rows = [[_tag("th", title) for title in frame.columns]]
    rows += [[_tag("td", cell) for cell in row] for row in frame.itertuples(index=False)]
    return (
        '<div class="table"><table>\n'
        + "".join(f"<tr>{''.join(row)}</tr>\n" for row in rows)
        + "</table></div>"
    )


def _tag(name: str, text: object, style: str = "") -> str:
    """All text reaches the page through here."""
    return f"<{name}" + f' class="{style}"' * bool(style) + f">{html.escape(str(text))}</{name}>"
