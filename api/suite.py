"""Named problems with exact answers, from easy to cruel, for testing a sampler."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linbayes.checking.criteria import MIN_LEVEL, check_level
from linbayes.checking.validate import validate
from linbayes.models.data.columns import listing
from linbayes.models.priors.correlated import LKJ
from linbayes.models.priors.fixed.weights import Isotropic, Prior
from linbayes.models.priors.hyperparameters import ScaleLike
from linbayes.models.priors.hyperpriors import (
    Flat,
    HalfCauchy,
    HalfNormal,
    Jeffreys,
    LogNormal,
    Uniform,
)
from linbayes.models.types import Array
from linbayes.regression import Regression
from linbayes.results.display import noted
from linbayes.results.posterior import Posterior
from linbayes.results.user_model.posterior import ModelPosterior

if TYPE_CHECKING:
    from linbayes.results.sampled.target import Target

#: The name of a problem of the suite, or a posterior of the user's.
type Given = str | Posterior | ModelPosterior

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


def _varying_slopes() -> Regression:
    """Twelve units' lines, whose intercepts and slopes are correlated."""
    rng, unit, x = np.random.RandomState(1), np.arange(96) // 8, np.arange(96) % 8 / 2
    effects = rng.normal(size=(12, 2)) @ [[1.5, 0.6], [0.0, 0.8]] + [1.0, 0.5]
    y = effects[unit, 0] + effects[unit, 1] * x + 0.5 * rng.normal(size=96)
    return Regression(
        "y ~ x + (x|unit)", pd.DataFrame({"y": y, "x": x, "unit": unit}), prior=Isotropic(5),
        sigma=HalfNormal(2), group_sd=HalfNormal(2), group_corr=LKJ(2),
    )  # fmt: skip


def _crossed() -> Regression:
    """Fifteen subjects each meet about half of ten items."""
    rng = np.random.RandomState(2)
    subject, item = np.nonzero(rng.uniform(size=(15, 10)) < 0.5)
    y = rng.normal(size=15)[subject] + rng.normal(size=10)[item] + 0.5 * rng.normal(size=len(item))
    return Regression(
        "y ~ 1 + (1|subject) + (1|item)", pd.DataFrame({"y": y, "subject": subject, "item": item}),
        prior=Isotropic(5), sigma=HalfNormal(2), group_sd=HalfNormal(2),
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
    "crossed": _crossed,
    "varying_slopes": _varying_slopes,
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
    sampler: Callable[["Target"], Any],
    problems: Given | Sequence[Given] | Mapping[str, Given] = NAMES,
    *,
    level: float = 0.01,
) -> pd.DataFrame:
    """Run a sampler on each problem, and tabulate the verdicts, errors and speeds.

    Parameters
    ----------
    sampler
        Takes a `Target`. Returns its points as any library's array, shaped (chain, draw, dim) or
        (draw, dim) and without warm-up, or any draws that `validate` takes. If it raises, or its
        draws cannot be read, that problem's verdict is "error" and the others still run.
    problems
        Some of `NAMES`, and exact posteriors of your own: a list, or a dict that names the rows.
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
    posteriors = _by_name(problems)
    own_level = max(level / max(len(posteriors), 1), MIN_LEVEL)
    rows, notes = [], []
    for name, posterior in posteriors.items():
        row, note = _attempt(sampler, posterior, own_level)
        rows.append(row)
        if row["verdict"] != "pass" or row["unjudged"]:
            notes.append(f"{name}: {note}")
    return noted(pd.DataFrame(rows, pd.Index(posteriors, name="problem"), _COLUMNS), notes)


def _by_name(problems: Any) -> dict[str, Posterior | ModelPosterior]:
    if not isinstance(problems, Mapping):
        listed = (
            problems
            if isinstance(problems, Iterable) and not isinstance(problems, str)
            else [problems]
        )
        problems = {
            each if isinstance(each, str) else f"posterior {i}": each
            for i, each in enumerate(listed)
        }
    for each in problems.values():
        if not isinstance(each, str | Posterior | ModelPosterior):
            raise TypeError(
                "A problem is one of lb.suite.NAMES, model.exact() or lb.exact(pymc_model), not a "
                f"{type(each).__name__}."
            )
    return {
        name: problem(each) if isinstance(each, str) else each for name, each in problems.items()
    }


def _attempt(
    sampler: Callable[[Any], Any], posterior: Posterior | ModelPosterior, level: float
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
