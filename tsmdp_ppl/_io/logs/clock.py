"""A column of times: numbers, dates or times of day. Also the length of a step."""

import contextlib
import datetime
import numbers
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tsmdp_ppl._io.logs.amounts import amounts
from tsmdp_ppl._io.logs.table import BadCells
from tsmdp_ppl._util.errors import TSMDPError

TIME_OF_DAY = re.compile(
    r"(?<![\d:+-])(\d+):(\d\d)(?::(\d\d(?:[.,]\d+)?))?\s*(?:([ap])\.?m\.?)?\s*(?:z|utc|gmt)?(?:([+-]\d\d):?(\d\d)?)?$",
    re.IGNORECASE,
)
_NOT_OF_THE_DATE = re.compile(
    r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th|t)\b|[-/.,]|\b(of|at)\b"
)
# Spellings of a date, once its separators are spaces.
_PLAIN = ["%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %Y", "%m %Y", "%Y %m", "%G w%V %u"]
_DAY_FIRST, _MONTH_FIRST = ["%d %m %Y", "%d %m %y"], ["%m %d %Y", "%m %d %y"]
_DAYS = {"W|w|weeks?": 7, "M|MS|ME|mo|months?": 365.25 / 12, "Q|quarters?": 365.25 / 4, "Y|y|years?": 365.25}
_NUMBER = re.compile(r"[+-]?[\d '\u2019]*(\d[.,]?|[.,]\d)[\d.,]*(e[+-]?\d+)?", re.IGNORECASE)
_ZONED = re.compile(r":\d\d(?:[.,]\d+)?\s*(?:[ap]\.?m\.?)?\s*(?:z|utc|gmt|[+-]\d)", re.IGNORECASE)
_SHIFT = re.compile(r"(?<![\dT:])\d\d?:\d\d ?- ?\d\d:\d\d")
_COMPACT = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}  # by the number of digits
_NO_TIME = "that is no time; write a number, a date such as 2024-03-31, or a time of day"


class Clock(NamedTuple):
    ticks: np.ndarray
    second: float | None  # how many ticks one is, or None if the times are plain numbers


class Period(NamedTuple):
    """The length of a step, as a plain number or in seconds."""

    length: float
    in_seconds: bool
    text: str

    def ticks(self, clock: Clock) -> float:
        if self.in_seconds == (clock.second is None):
            kind, wanted = (
                ("plain numbers", "a number") if self.in_seconds else ("dates", 'a length such as "7D"')
            )
            raise TSMDPError(f"the times are {kind}, so period must be {wanted}, not {self.text}")
        return self.length * (clock.second or 1)


def as_period(given: Any) -> Period:
    length, in_seconds = np.nan, True
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        if isinstance(given, datetime.timedelta | np.timedelta64):
            length = pd.Timedelta(given).total_seconds()
        elif isinstance(given, numbers.Real) or re.fullmatch(r"[\d.]+(e-?\d+)?", given):
            length, in_seconds = float(given), False
        elif parts := re.fullmatch(r"\s*([\d.]*)\s*([A-Za-z]+)\s*", given):
            days = next((days for names, days in _DAYS.items() if re.fullmatch(names, parts[2])), None)
            unit = {"d": "D", "H": "h", "S": "s"}.get(parts[2], parts[2])
            length = float(parts[1] or 1) * (86400 * days if days else pd.Timedelta(f"1{unit}").value / 1e9)
    if not 0 < length < np.inf or isinstance(given, bool):
        raise TSMDPError(
            f'period must be a positive number, or a length such as "7D" or "1 month", not {given!r}'
        )
    return Period(length, in_seconds, str(given))


def readings(
    texts: np.ndarray, *, decimal_point: bool, dayfirst: bool | None, plain: bool = False
) -> list[Clock]:
    """The ways to read these times. There are two if the day and the month could be swapped.

    With `plain`, 20240331 is a number, and not a date.
    """
    with contextlib.suppress(ValueError, OverflowError):
        # Not as floats, which cannot tell nanoseconds since 1970 apart.
        whole = texts.astype(np.int64)
        if not plain and 19 <= whole.min() // 10 ** (len(texts[0]) - 2) <= 20:
            with contextlib.suppress(ValueError, KeyError):
                return [_clock(pd.to_datetime(texts, format=_COMPACT[len(texts[0])]))]
        return [Clock(whole, None)]
    if _NUMBER.fullmatch(texts[0]) and texts[0].count(".") < 2:
        # If every time has a point, their order does not depend on what it means.
        decimal_point = decimal_point or all("." in text for text in texts)
        return [Clock(amounts(texts, decimal_point=decimal_point), None)]
    if shifts := list(filter(_SHIFT.search, texts[zoned(texts)])):
        raise BadCells(shifts, "it could be a span of hours; give one time, with seconds before an offset")
    with contextlib.suppress(ValueError):
        if re.match(r"-?\d+ days?\b", texts[0]):
            return [_clock(pd.to_timedelta(texts))]
        # pandas also takes "now" for a date.
        if max(texts)[0].isdigit():
            return [_clock(pd.to_datetime(texts, format="ISO8601", utc=True))]
    return _spelt(texts, dayfirst)


def zoned(texts: np.ndarray) -> np.ndarray:
    """Tell which of these times name their offset from UTC."""
    if not re.search("[-+zZcCtT]", "".join([text[-6:] for text in texts])):  # a quick look at their ends
        return np.zeros(len(texts), dtype=bool)
    return np.fromiter(map(_ZONED.search, texts), bool, len(texts))


def lengths_of_time(texts: np.ndarray) -> Clock:
    """Read durations such as 1:30:00, or 1 day, 2:00:00."""
    if short := [text for text in texts if text.count(":") == 1]:
        raise BadCells(short, "it could be hours and minutes, or minutes and seconds; write it as 1:30:00")
    if (found := pd.to_timedelta(texts, errors="coerce")).isna().any():
        raise BadCells(texts[found.isna()], "that is no duration; write a number, or hours as in 1:30:00")
    return _clock(found)


def _clock(moments: Any) -> Clock:
    return Clock(moments.asi8, pd.Timedelta(1, "s") / pd.Timedelta(1, moments.unit))


def _spelt(texts: np.ndarray, dayfirst: bool | None) -> list[Clock]:
    """A long log has few distinct dates and times of day, so the two are parsed apart."""
    cuts = [found.start() if (found := re.search(r"\d+:\d\d", text)) else len(text) for text in texts]
    halves = np.array([(text[:cut], text[cut:]) for text, cut in zip(texts, cuts, strict=True)], dtype=object)
    (day, days), (hour, hours) = map(pd.factorize, halves.T)
    seconds = np.array([_seconds(text) for text in hours])[hour]
    if np.isnan(seconds).any():
        raise BadCells(texts[np.isnan(seconds)], _NO_TIME)
    if list(days) == [""]:
        return [Clock(seconds, 1)]
    ways = _dates(days, texts[np.unique(day, return_index=True)[1]], dayfirst, seconds.any())
    return [Clock(dates[day] + seconds, 1) for dates in ways]


def _seconds(text: str) -> float:
    if not (found := TIME_OF_DAY.fullmatch(text or "0:00")):
        return np.nan
    hour, minute, second, half, zone, zone_minute = found.groups("")
    hours = int(hour) % 12 + 12 * (half.lower() == "p") if half else int(hour)
    ahead = (abs(int(zone or 0)) * 60 + int(zone_minute or 0)) * (-1 if zone[:1] == "-" else 1)
    return (hours * 60 + int(minute) - ahead) * 60 + float(second.replace(",", ".") or 0)


def _dates(days: np.ndarray, texts: np.ndarray, dayfirst: bool | None, has_hours: Any) -> list[np.ndarray]:
    """In seconds, for each way to read them. `texts` has a whole cell for each of the `days`."""
    spaced = pd.Series(list(map(_spaced, days)), dtype=object)

    def under(formats: list[str]) -> np.ndarray:
        tried = (pd.to_datetime(spaced, format=form, errors="coerce") for form in formats)
        return np.fmax.reduce([(dates - pd.Timestamp(0).as_unit("s")).dt.total_seconds() for dates in tried])

    plain = under(_PLAIN)
    if len(months := (short := under(["%b %y"]))[~np.isnan(short)] / (86400 * 365.25 / 12)):
        # Months come close together, within some years. Days that are taken for years do not.
        if has_hours or np.ptp(months) > min(3.1 * len(months), 12 * 20):
            raise BadCells(texts[~np.isnan(short)], "its number could be a day or a year; write a whole year")
        plain = np.fmax(plain, short)
    orders = {None: [_DAY_FIRST, _MONTH_FIRST], True: [_DAY_FIRST], False: [_MONTH_FIRST]}[dayfirst]
    ways = [np.fmax(plain, under(order)) for order in orders]
    if not (whole := [way for way in ways if not np.isnan(way).any()]):
        bad = max(map(np.isnan, ways), key=np.argmax)
        swapped = not np.isnan(under(_DAY_FIRST + _MONTH_FIRST)[bad.argmax()])
        cause = "that of the rows above it" if dayfirst is None else f"what {dayfirst=} says"
        raise BadCells(texts[bad], f"the order of its day and month is not {cause}" if swapped else _NO_TIME)
    if dayfirst is None and np.ptp(under(["%y %m %d"])) < min(map(np.ptp, whole)):
        raise BadCells(texts[:1], "its first number could be the year; write years with four digits")
    if (typed := np.isnan(plain)).any() and pd.to_datetime(plain[~typed], unit="s").day.max() <= 12:
        raise BadCells(
            texts[~typed], "a spreadsheet may have swapped its day and month; spell all dates alike"
        )
    return whole[:1] if np.array_equal(whole[0], whole[-1]) else whole


def _spaced(day: str) -> str:
    """In lower case, with spaces for separators, three letters for a month, and a Monday for an ISO week."""
    # Without a digit it is no date, though pandas would take "now" for one.
    words = _NOT_OF_THE_DATE.sub(" ", day.lower()).split() if re.search(r"\d", day) else []
    return " ".join(word[:3] if word.isalpha() else word for word in words) + " 1" * bool(
        re.fullmatch(r"\d{4}-w\d+", day.lower())
    )
