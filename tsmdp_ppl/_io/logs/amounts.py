"""A column of numbers, as people write them. The whole column decides which mark is the decimal one."""

import contextlib
import re
import unicodedata

import numpy as np
import pandas as pd

from tsmdp_ppl._io.logs.table import BadCell

_CURRENCY = re.compile(
    r"[$€£¥₹₽₩]|\b(?:USD|EUR|GBP|JPY|CHF|CAD|AUD|CNY|INR|SEK|NOK|DKK|PLN|kr)\b", re.IGNORECASE
)
_GROUPS = r"[1-9][0-9]{{0,2}}(?:(?:{0}[0-9]{{3}})+|(?:[ '\u2019][0-9]{{3}})+)"
_SPELLING = r"[+-]?(?:" + _GROUPS + r"|[0-9]+|(?={1}[0-9]))(?:{1}[0-9]*)?"
_WITH_POINT, _WITH_COMMA = (
    re.compile(_SPELLING.format(*marks) + r"(?:[eE][+-]?[0-9]+)?") for marks in ((",", r"\."), (r"\.", ","))
)
_FOR_POINT, _FOR_COMMA = str.maketrans("", "", ", '\u2019"), str.maketrans(",", ".", ". '\u2019")


def amounts(texts: np.ndarray, *, decimal_point: bool) -> np.ndarray:
    """Floats. With `decimal_point`, 1.234 is taken as a decimal unless another cell shows that it is not."""
    if decimal_point or not all(_WITH_COMMA.fullmatch(text) for text in texts):
        with contextlib.suppress(ValueError):
            if np.isfinite(found := texts.astype(float)).all():
                return found
    bare = _without_currency(texts)
    point, comma = (
        np.array([bool(form.fullmatch(text)) for text in bare]) for form in (_WITH_POINT, _WITH_COMMA)
    )
    if not (point | comma).all():
        raise BadCell(texts[(point | comma).argmin()], "it must be a plain number")
    if not (point.all() or comma.all()):
        raise BadCell(
            texts[max(point.argmin(), comma.argmin())],
            f"its decimal mark is not that of {texts[min(point.argmin(), comma.argmin())]!r} above it",
        )
    if point.all() and comma.all():
        for text in texts:
            if "," in text or ("." in text and not decimal_point):
                mark = "comma" if "," in text else "point"
                raise BadCell(
                    text, f"the {mark} could mark thousands or decimals; write it as 1234 or 1.2340"
                )
    found = np.array(
        [text.translate(_FOR_POINT if point.all() else _FOR_COMMA) for text in bare], dtype=float
    )
    if not np.isfinite(found).all():
        raise BadCell(texts[np.isfinite(found).argmin()], "it is too large")
    return found


def _without_currency(texts: np.ndarray) -> list[str]:
    signs = pd.unique(np.array(_CURRENCY.findall("\n".join(texts).upper()), dtype=object))
    if len(signs) > 1:
        odd = next(text for text in texts if signs[1] in text.upper())
        raise BadCell(odd, f"other rows are in {signs[0]}; use one currency")
    bare = (_CURRENCY.sub("", text) if len(signs) else text for text in texts)
    return [_signed(unicodedata.normalize("NFKC", text).replace("\u2212", "-").strip()) for text in bare]


def _signed(text: str) -> str:
    """Accountants put a negative amount in brackets, or its minus after it."""
    if text.endswith("-") or text[:1] + text[-1:] == "()":
        return "-" + text[:-1].removeprefix("(").strip()
    return text.replace("- ", "-")
