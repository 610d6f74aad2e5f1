"""Transforms that learn from the fit's rows: scalings, and formulaic's polynomials and splines."""

import inspect
from typing import Any

import numpy as np

from linbayes.models.types import Array

#: A transform's arguments by name, as the formula wrote them.
type Options = dict[str, Any]

#: Each scaling's options in order, with formulaic's defaults.
SCALINGS: dict[str, Options] = {
    "center": {},
    "scale": {"center": True, "scale": True, "ddof": 1},
    "standardize": {"center": True, "rescale": True, "ddof": 0},
}
BASES = ("poly", "bs", "cr", "cs", "cc")
_MOST_BASIS_COLUMNS = 1000


def bind_options(name: str, values: list[Any], keywords: Options) -> Options:
    """A transform's options by name, from those that follow its first argument."""
    if name in SCALINGS:
        defaults = SCALINGS[name]
    else:
        _, *parameters = inspect.signature(_basis(name)).parameters.values()
        defaults = {p.name: p.default for p in parameters if not p.name.startswith("_")}
    given = dict(zip(defaults, values, strict=False))
    if len(given) < len(values) or set(keywords) - (set(defaults) - set(given)):
        raise TypeError(f"after the column, {name} takes {', '.join(defaults) or 'nothing'}")
    options = defaults | given | keywords
    if name in SCALINGS and not all(isinstance(v, int | float) for v in options.values()):
        raise TypeError("each must be a number, True or False")
    knots = options.get("knots")
    if isinstance(knots, list) and not all(isinstance(knot, int | float) for knot in knots):
        raise TypeError("knots must be numbers")
    for size in ("df", "degree"):
        least = 0 if (name, size) == ("bs", "degree") else 1
        if options.get(size) not in (None, *range(least, _MOST_BASIS_COLUMNS + 1)):
            raise ValueError(f"{size} must be a whole number from {least} to {_MOST_BASIS_COLUMNS}")
    return options


def shift_and_divisor(
    text: str, options: dict[str, Any], count: float, mean: float, rms: float
) -> list[float]:
    """What a scaling subtracts and divides by. `rms` is the root mean square about the mean."""
    center, scale = options.get("center", True), options.get("scale", options.get("rescale", False))
    shift = mean if center is True else float(center)
    divisor = float(scale) if scale is not False else 1.0
    if scale is True:
        free = count - options["ddof"]
        divisor = float(np.hypot(rms, mean - shift) * np.sqrt(count / free)) if free > 0 else 0.0
    if divisor == 0:
        raise ValueError(f"{text} cannot be scaled: it has the same value in every row.")
    return [shift, divisor]


def explicit_form(name: str, options: Options) -> str | None:
    """How to write a basis so that it learns nothing from the rows; None if it is so written."""
    if name == "poly":
        return None if options["raw"] else "poly(center(x), degree, raw=True)"
    bounded = options["lower_bound"] is not None and options["upper_bound"] is not None
    if bounded and options["df"] is None and options.get("constraints") is None:
        return None
    return f"{name}(x, knots=[...], lower_bound=..., upper_bound=...)"


def learn_basis(text: str, name: str, options: Options, x: Array, of: str) -> dict[str, Any]:
    """A basis's knots or recurrence, and its columns' names, as plain values. `of` names x."""
    if name == "poly" and not options["raw"] and len(np.unique(x)) <= options["degree"]:
        raise ValueError(f"{text} needs more than {options['degree']} distinct values.")
    if options.get("cyclic") and options["upper_bound"] is None:
        _refuse_short_period(text, of, options["lower_bound"], np.unique(x))
    state: dict[str, Any] = {}
    if name == "bs" and isinstance(options["knots"], list):
        options = options | {"knots": sorted(options["knots"])}
    values = _call(text, name, options, x, state)
    if name == "bs":
        _check_knots(text, options, state)
    about = getattr(values, "__formulaic_metadata__", None)
    if isinstance(values, dict):
        fields = list(values)
    else:
        fields = getattr(about, "column_names", None) or list(range(values.shape[1]))
    return {
        "state": {key: _plain(value) for key, value in state.items()},
        "fields": [str(field) for field in fields],
        "spans_intercept": _sums_to_one(name, options),
    }


def _refuse_short_period(text: str, of: str, lower_bound: float | None, x: Array) -> None:
    """A cyclic basis joins the least x to the greatest, which on a clock are one step apart.

    A clock counts in whole numbers, or in steps such as half hours that fill a whole period.
    """
    if len(x) < 2 or lower_bound not in (None, x[0]):
        return
    span, step = x[-1] - x[0], np.diff(x).min()
    is_whole = [abs(each - round(each)) < 1e-4 * step for each in (span, span + step)]
    if np.all(x % 1 == 0) or is_whole == [False, True]:
        raise ValueError(
            f"{text} would take {x[-1]:g} and {x[0]:g} to be the same point of the cycle. Give the "
            f"period, as in s({of}, cyclic={span + step:g}), or for a spline with no penalty, "
            f"lower_bound={x[0]:g} and upper_bound={x[-1] + step:g}."
        )


def _check_knots(text: str, options: Options, state: dict[str, Any]) -> None:
    """formulaic takes any knots, also those that give a column of zeros or no B-spline at all."""
    low, high, order = state["lower_bound"], state["upper_bound"], options["degree"] + 1
    inner, repeats = np.unique(state["knots"][order:-order], return_counts=True)
    outside = (inner <= low) | (inner >= high)
    if options["df"] is not None and (tied := outside | (repeats > 1)).any():
        raise ValueError(
            f"{text} has tied knots: they are quantiles of the data, and too many values are "
            f"{inner[tied][0]:g}. Lower df, or give knots=[...] between {low:g} and {high:g}."
        )
    if outside.any():
        raise ValueError(
            f"{text} has the knot {inner[outside][0]:g}, which is not strictly between its bounds, "
            f"{low:g} and {high:g}. Leave it out, or set lower_bound= and upper_bound=."
        )
    if (repeats > order).any():
        raise ValueError(f"{text} has tied knots: each may be given at most {order} times.")


def _sums_to_one(name: str, options: Options) -> bool:
    """Whether a basis's columns add up to the intercept's."""
    if name in ("poly", "bs"):
        return bool(options.get("include_intercept"))
    bounded = options["lower_bound"] is not None or options["upper_bound"] is not None
    return options["constraints"] is None and not (bounded and options["extrapolation"] == "zero")


def require_reach(text: str, options: Options, learned: dict[str, Any], x: Array) -> None:
    """Past its knots a natural spline is a line. That may stand for the curve over about one
    knot's spacing, as for a smooth, or beyond a bound that the user gave."""
    if options.get("cyclic") is not False or options["extrapolation"] != "extend":
        return
    low, *_, high = knots = learned["state"]["knots"]
    past = {"lower_bound": low - x.min(), "upper_bound": x.max() - high}
    if any(options[end] is None and own > (high - low) / len(knots) for end, own in past.items()):
        raise ValueError(
            f"{text} has its knots from {low:g} to {high:g} and cannot bend to follow rows beyond "
            f"them, but the rows reach from {x.min():g} to {x.max():g}. Fit all the rows again, "
            "with lb.Regression; or give lower_bound= and upper_bound= in the first fit."
        )


def apply_basis(text: str, name: str, options: Options, learned: dict[str, Any], x: Array) -> Array:
    """The basis at `x`, with shape (columns, rows)."""
    state = dict(learned["state"])
    if state.get("constraints") is not None:
        state["constraints"] = np.array(state["constraints"])
    values = _call(text, name, options, x, state)
    return np.array(list(values.values())) if isinstance(values, dict) else np.asarray(values).T


def _basis(name: str) -> Any:
    from formulaic.transforms import TRANSFORMS

    return TRANSFORMS[name]


def _call(text: str, name: str, options: Options, x: Array, state: dict[str, Any]) -> Any:
    try:
        return _basis(name)(x, **options, _state=state)
    except (ValueError, TypeError, LookupError) as error:
        raise ValueError(f"{text} cannot be computed: {error}") from error


def _plain(value: Any) -> Any:
    if isinstance(value, dict):  # poly numbers its coefficients from 0, as a list does
        value = [value[k] for k in range(len(value))]
    return np.asarray(value).tolist()
