"""The options of ``s(x, k=, by=, cyclic=)`` and ``te(x, z, k=, by=)``, and pointers from mgcv's."""

import math
from typing import Any

import numpy as np

from linbayes.models.types import Array

#: Knots by default: a curve with up to about four full waves needs no more.
DEFAULT_KNOTS = 20

#: For each margin of a surface: 45 penalised weights, which follow a wave and a half each way.
DEFAULT_MARGIN_KNOTS = 7

MAX_KNOTS = 200

#: The most that a surface's two k may multiply to. Each node of the integral factors that many
#: dense columns: 400 take about 20 s in all, and the time grows as their cube.
MAX_SURFACE_KNOTS = 900

#: The periods that ``cyclic=True`` recognises in whole numbers from 0 or from 1.
CALENDARS = (4, 7, 12, 24, 365, 366)

#: Periods that are usually counted in quarters, months, hours or weeks, with their days.
STEPS_OF: dict[float, float] = {4: 365.25, 12: 365.25, 24: 1, 48: 1, 52: 365.25, 96: 1, 168: 7}

USAGE = "Write s(x, k=20, by=g, cyclic=period), with any of these options."

SURFACE_USAGE = "Write te(x, z), with k=7 or k=[10, 5] for the knots, and by= a number, if need be."

_ONE_COLUMN = (
    "s() is along one column. Write te(x, z) for a surface, s(x) + s(z) for a sum, or s(x, by=z) "
    "for a coefficient of z that varies with x."
)
TWO_COLUMNS = (
    "te() is along two columns, as in te(x, z, k=7). Write s(x) for one. For three, add terms, as "
    "in te(x, z) + s(w), or write gp(x, z, w) if they have one unit."
)
_AS_GROUP = "For a group effect write (1|g), and for a curve in each level s(x, by=g)."

#: For mgcv's other functions.
OTHER_SMOOTHS = dict.fromkeys(
    ("ti", "t2"), "Write te(x, z), which holds the curves in x and z too."
)


def pointer(keyword: str | None, value: object) -> str:
    """What to write in place of an argument that s() does not take. None is one by position."""
    if keyword is None:
        return USAGE if isinstance(value, int) else _ONE_COLUMN
    if keyword == "bs":
        if value in ("cc", "cp"):
            return "For a cyclic smooth give its period, as in s(month, cyclic=12)."
        if value in ("re", "fs", "sz"):
            return _AS_GROUP
        return "A smooth is always a cubic regression spline, so leave bs= out."
    return {
        "fx": "For a spline with no penalty, write cr(x, df=5).",
        "df": "k= limits the degrees of freedom; for a fixed number, write cr(x, df=5).",
        "sp": "To fix the smoothness, give the smooth's sd: group_sd={'s(x)': 2.0}.",
        "period": "Give the period as cyclic=, as in s(month, cyclic=12).",
    }.get(keyword, USAGE)


def surface_pointer(keyword: str | None, value: object) -> str:
    """The same for te()."""
    if keyword in ("cyclic", "period") or (keyword == "bs" and value in ("cc", "cp")):
        return "A surface has no cyclic margin. Add a curve that repeats, as in s(x, cyclic=12)."
    if keyword == "sp":
        return "To fix the smoothness, give the surface's sd: group_sd={'te(x, z)': 2.0}."
    return SURFACE_USAGE


def check_options(k: object, cyclic: object) -> None:
    if type(k) is not int or not 3 <= k <= MAX_KNOTS:
        raise ValueError(f"k, the number of knots, must be a whole number from 3 to {MAX_KNOTS}.")
    if not (
        isinstance(cyclic, bool) or (isinstance(cyclic, int | float) and 0 < cyclic < math.inf)
    ):
        raise ValueError("cyclic takes the period, as in s(hour, cyclic=24).")


def margin_knots(k: object) -> list[int]:
    """From one number for both margins of a surface, or a list of two."""
    knots: list[Any] = k if isinstance(k, list) else [k, k]
    if len(knots) != 2:
        raise ValueError(SURFACE_USAGE)
    for own in knots:
        check_options(own, cyclic=False)
    if math.prod(knots) > MAX_SURFACE_KNOTS:
        raise ValueError(
            f"The knots of its two margins may multiply to {MAX_SURFACE_KNOTS}. Lower k=, and add "
            "detail along one column with s(x, k=40)."
        )
    return knots


def period_of(cyclic: bool | float, x: Array, dated: bool) -> float | None:
    """From the distinct values in order. The data show a period only if they fill a calendar."""
    if cyclic is not True:
        if dated and cyclic in STEPS_OF and len(x) > 1:
            _refuse_steps(cyclic, float(np.median(np.diff(x))))
        return float(cyclic) or None
    if dated:
        raise ValueError("needs its period in days, such as cyclic=365.25 or cyclic=7")
    if x[0] in (0, 1) and x[-1] - x[0] + 1 in CALENDARS and np.all(x % 1 == 0):
        return float(x[-1] - x[0] + 1)
    raise ValueError(
        f"needs its period, which values from {x[0]:g} to {x[-1]:g} do not show. Give the distance "
        "after which the curve repeats, such as cyclic=24 for hours or cyclic=360 for degrees"
    )


def _refuse_steps(period: float, gap: float) -> None:
    """Where so many of the usual gap between dates make the year, the week or the day."""
    days = STEPS_OF[period]
    if math.isclose(period * gap, days, rel_tol=0.05):  # a month is within 2% of its mean
        raise ValueError(
            f"has a period of {period:g} days, since dates are counted in days. For {period:g} "
            f"of its steps, write cyclic={days:g}; or if it is days, give the times as numbers"
        )
