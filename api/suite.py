"""Named problems with exact answers, from easy to cruel, for testing a sampler."""

import time
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linbayes.checking.criteria import MIN_LEVEL, check_level
from linbayes.checking.validate import validate
from linbayes.models.data.columns import listing
from linbayes.models.priors.hyperparameters import ScaleLike
from linbayes.models.priors.hyperpriors import (
    Flat,
    HalfCauchy,
    HalfNormal,
    Jeffreys,
    LogNormal,
    Uniform,
)
from linbayes.models.priors.weights import Isotropic, Prior
from linbayes.models.types import Array
from linbayes.regression import Regression
from linbayes.results.display import noted
from linbayes.results.posterior import Posterior

if TYPE_CHECKING:
    from linbayes.results.target import Target

__all__ = ["NAMES", "problem", "run"]


def _data(rows: int, columns: int, correlation: float = 0.0) -> tuple[Array, Array]:
    # NumPy promises that this older generator's stream never changes.
    rng = np.random.RandomState(rows + columns)
    shared, own = rng.normal(size=(rows, 1)), rng.normal(size=(rows, columns))
    X = np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * own
    return X, X @ np.cos(np.arange(columns)) + rng.normal(size=rows)


def _of(data: tuple[Array, Array], prior: Prior | Flat, sigma: ScaleLike) -> Regression:
    return Regression.from_arrays(*data, prior=prior, sigma=sigma)


def _badly_scaled() -> Regression:
    X, y = _data(100, 7)
    return _of((X * np.logspace(-3, 3, 7), y), Flat(), HalfNormal(2))


def _funnel() -> Regression:
    """Rubin's eight schools."""
    effect, se = [28, 8, -3, 7, -1, 1, 18, 12], np.array([15, 10, 16, 11, 9, 11, 10, 18])
    table = pd.DataFrame({"effect": effect, "school": list("ABCDEFGH")})
    return Regression(
        "effect ~ 1 + (1|school)", table, prior=Isotropic(5), sigma=1, group_sd=HalfCauchy(5),
        weights=1 / se**2,
    )  # fmt: skip


def _two_modes() -> Regression:
    """The response is either mostly signal, or all noise."""
    X, y = _data(12, 3)
    return _of((X, y + X @ [3, 2, -3]), Isotropic(LogNormal(-4, 1)), HalfNormal(5))


_PROBLEMS: dict[str, Callable[[], Regression]] = {
    "gaussian": lambda: _of(_data(50, 3), Isotropic(1), 1),
    "hyperpriors": lambda: _of(_data(100, 5), Isotropic(HalfNormal(2)), HalfNormal(2)),
    "bounded": lambda: _of(_data(40, 3), Isotropic(1), Uniform(0.5, 1)),
    "correlated": lambda: _of(_data(200, 8, correlation=0.999), Isotropic(10), HalfNormal(2)),
    "badly_scaled": _badly_scaled,
    "many_weights": lambda: _of(_data(500, 100), Isotropic(1), HalfNormal(2)),
    "wide": lambda: _of(_data(15, 40), Isotropic(LogNormal(0, 0.5)), LogNormal(0, 0.3)),
    "heavy_tails": lambda: _of(_data(6, 3), Flat(), Jeffreys()),
    "funnel": _funnel,
    "two_modes": _two_modes,
}

#: The problems, from the easiest to the hardest.
NAMES = tuple(_PROBLEMS)

_COLUMNS = (
    "verdict", "dim", "unjudged", "mean_error", "sd_error", "ess", "seconds", "ess_per_second",
)  # fmt: skip


def problem(name: str) -> Posterior:
    """The exact posterior of one of `NAMES`, with its `.model` and its `.target()`."""
    if name not in NAMES:
        raise ValueError(f"There is no problem {name!r}. The suite has {listing(NAMES)}.")
    return _PROBLEMS[name]().exact()


def run(
    sampler: Callable[["Target"], Any], problems: Sequence[str] = NAMES, *, level: float = 0.01
) -> pd.DataFrame:
    """Run a sampler on each problem, and tabulate the verdicts, errors and speeds.

    Parameters
    ----------
    sampler
        Takes a `Target`. Returns its points as any library's array, shaped (chain, draw, dim) or
        (draw, dim) and without warm-up, or any draws that `validate` takes. If it raises, or its
        draws cannot be read, that problem's verdict is "error" and the others still run.
    problems
        Some of `NAMES`.
    level
        The most often that a correct sampler fails any of the problems.

    Returns
    -------
    A row for each problem. `unjudged` counts the parameters that were not in the draws.
    `mean_error` is the largest error of a mean, in posterior sds, and `sd_error` the largest
    relative error of an sd. The reason for each verdict but a pass of every parameter prints
    below the table, and is in ``attrs["notes"]``.
    """
    check_level(level)
    if not callable(sampler):
        raise TypeError(f"sampler must be a function that takes a Target, not {sampler!r}.")
    posteriors = {
        name: problem(name) for name in ([problems] if isinstance(problems, str) else problems)
    }
    own_level = max(level / max(len(posteriors), 1), MIN_LEVEL)
    rows, notes = [], []
    for name, posterior in posteriors.items():
        row, note = _attempt(sampler, posterior, own_level)
        rows.append(row)
        if row["verdict"] != "pass" or row["unjudged"]:
            notes.append(f"{name}: {note}")
    return noted(pd.DataFrame(rows, pd.Index(posteriors, name="problem"), _COLUMNS), notes)


def _attempt(
    sampler: Callable[["Target"], Any], posterior: Posterior, level: float
) -> tuple[dict[str, Any], str]:
    """One problem's row of the table, and the reason for its verdict."""
    target = posterior.target()
    row = {"verdict": "error", "dim": target.dim, "unjudged": target.dim}
    start = time.perf_counter()
    try:
        draws = sampler(target)
    except Exception as error:
        return row, f"the sampler raised {error!r}."
    seconds = time.perf_counter() - start
    try:
        named = isinstance(draws, Mapping | str | PathLike)  # xarray's trees and datasets too
        report = validate(draws if named else target.to_draws(draws), posterior, level=level)
        table = report.table
    except Exception as error:  # another library's array may raise anything when it is read
        return row, f"the draws could not be judged. {error}"
    ratios = table["sd"] / table["exact_sd"].replace(np.inf, np.nan)
    return row | {
        "verdict": report.verdict, "unjudged": len(report.unjudged),
        "mean_error": table["error_in_sds"].abs().max(), "sd_error": (ratios - 1).abs().max(),
        "ess": report.ess, "seconds": seconds, "ess_per_second": report.ess / seconds,
    }, report.reason  # fmt: skip
