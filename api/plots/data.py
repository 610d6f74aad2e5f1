"""The numbers that the figures draw."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtr

from linbayes.analytic.exact import Exact
from linbayes.files import as_data
from linbayes.models.data.columns import CATEGORIES, NUMBERS, TEXT, listing
from linbayes.models.data.inputs import RowsLike
from linbayes.models.data.source import Source
from linbayes.models.design.base import Design
from linbayes.models.design.formula.design import FormulaDesign
from linbayes.models.model import Model
from linbayes.models.priors.hyperparameters import Scale
from linbayes.models.priors.noise import ConstantNoise
from linbayes.models.problem import Problem
from linbayes.models.types import Array
from linbayes.results.approximations import UnknownNoise
from linbayes.results.base import Result
from linbayes.results.least_squares import LeastSquares
from linbayes.results.posterior import Posterior
from linbayes.results.prediction import WithoutEffects

POINTS = 200


class Curve(NamedTuple):
    """A fit along one predictor, with the others held."""

    name: str
    held: dict[str, object]
    averaged: list[str]
    """The group terms whose effects are set to 0, their mean in the population."""
    weight: float | None
    """That of a new observation."""
    grid: pd.Series
    mean: Array
    """The lower end, the median and the upper end for the mean response, along `grid`."""
    new: Array | None
    """The same for a new observation; None if its noise is not known."""
    x: pd.Series
    y: Array
    """The curve at each row's x, plus the row's residual."""


def fitted_curve(
    fit: Result | LeastSquares,
    data: RowsLike,
    x: str | None,
    y: ArrayLike | None,
    at: Mapping[str, Any],
    weight: float | None,
    ends: Array,
) -> Curve:
    model = fit.internals.model
    design = model.design
    table, response = _usable_rows(design, data, y)
    ones = None if design.formula or design.intercept is None else design.names[design.intercept]
    kinds = {name: kind for name, kind in design.predictors.items() if name != ones}
    in_terms, in_offsets = _term_and_offset_columns(design)
    x = _axis(x, {n: k for n, k in kinds.items() if n in in_terms | in_offsets}, in_terms)
    others = [name for name in kinds if name != x]
    if strangers := [name for name in at if name not in others]:
        raise ValueError(
            f"at names {listing(strangers)}, but the other predictors are "
            f"{listing(others) or 'none'}."
        )
    filled = {
        name: at[name] if name in at else _typical(table[name], kinds[name]) for name in others
    }
    held = {name: filled[name] for name in others if name in {*at, *in_terms, *in_offsets}}
    averaged = [g.name for g in design.groupings if not set(g.columns) <= set(held)]
    if weight is None and model.weighted:
        weight = float(np.exp(model.statistics.log_precision / model.statistics.n))

    def along(values: pd.Series, noise: bool, q: Sequence[float]) -> Array:
        rows = pd.DataFrame({x: values}).assign(**filled, **({ones: 1.0} if ones else {}))
        new = cast(RowsLike, WithoutEffects(rows, averaged))  # the type that users see omits it
        return fit.predict(new, noise=noise, weights=weight).quantile(q).to_numpy()

    column = table[x].astype(float) if kinds[x] == NUMBERS else table[x]
    grid = column.min() + pd.Series(np.linspace(0, 1, POINTS)) * (column.max() - column.min())
    grid = grid.clip(upper=column.max())  # a spline refuses a value that rounding took outside
    band = [ends[0], 0.5, ends[1]]
    mean = along(grid, False, band)
    try:
        new = along(grid, True, band)
    except UnknownNoise:
        new = None
    if held or averaged:
        fitted = fit.predict(table, noise=False).quantile(0.5).to_numpy()
        response = response + along(column, False, [0.5])[0] - fitted
    return Curve(x, held, averaged, weight, grid, mean, new, column, response)


def _term_and_offset_columns(design: Design) -> tuple[set[str], set[str]]:
    """The columns under the fixed terms and the slopes, and those under the offsets."""
    if not isinstance(design, FormulaDesign):
        return set(design.predictors), set()
    formula = design.encoder.formula
    factors = formula.factors
    in_offsets = {name for offset in formula.offsets for name in offset.columns}
    return {name for factor in factors for name in factor.columns}, in_offsets


def _axis(x: str | None, kinds: Mapping[str, str], preferred: set[str]) -> str:
    axes = [name for name, kind in kinds.items() if kind not in (TEXT, CATEGORIES)]
    likely = [name for name in axes if name in preferred] or axes
    if x is None and len(likely) == 1:
        x = likely[0]
    if x is None or x not in axes:
        raise ValueError(f"x must name a predictor of numbers or dates: {listing(axes) or 'none'}.")
    return x


def _usable_rows(design: Design, data: RowsLike, y: ArrayLike | None) -> tuple[pd.DataFrame, Array]:
    """The complete rows of `data` as a data frame, and their responses."""
    if isinstance(data, np.ndarray) and data.dtype.names is None and design.formula is None:
        design.encode(data)  # for its message about a wrong shape
        data = pd.DataFrame(data.reshape(len(data), -1), columns=list(design.names))
    parts = Source(design.prepared(as_data(data))).tables(design.columns, design.predictors)
    frames = (pd.DataFrame({name: c.series for name, c in part.columns.items()}) for part in parts)
    table = pd.concat(frames, ignore_index=True)
    batches = list(design.extend(table, None if y is None else np.asarray(y))[1].batches())
    if not sum(map(len, batches)):
        raise ValueError("Every row of the data has a missing value.")
    usable = np.concatenate([batch.labels for batch in batches if len(batch)])
    return table.loc[usable], np.concatenate([batch.observed for batch in batches])


def _typical(column: pd.Series, kind: str) -> Any:
    """Always a value that occurs, since numbers can serve as levels."""
    if kind in (TEXT, CATEGORIES):
        return column.value_counts().index[0]
    return column.sort_values().iloc[len(column) // 2]


#: Values and the density at each.
Profile = tuple[Array, Array]


def densities(
    posterior: Posterior, chosen: Sequence[int]
) -> Iterator[tuple[Profile, Profile | None]]:
    """The posterior and the prior of some weights and scales; None for a prior with no density."""
    exact, model = posterior.internals.exact, posterior.internals.model
    prior, q = _weights_prior(model), ndtr(np.linspace(-3, 2.7, POINTS))
    for j in chosen:
        if j >= model.statistics.n_coef:
            k = j - model.statistics.n_coef
            hyperparameter = model.problem.hyperparameters[k]
            edges = hyperparameter.value(exact.rule.marginal(k).quantile(q))
            yield _slopes(edges, q), _hyperprior(model.problem, prior, k, edges)
            continue
        unit = np.eye(1, model.statistics.n_coef, j)
        own = exact.contrasts(unit)
        low, high = own.quantile(np.array([0.001, 0.999]))[:, 0]
        edges = np.linspace(low, high, POINTS)
        before = None
        if prior is not None:
            marginal = prior.contrasts(unit)
            wider = _widened(edges, *marginal.quantile(np.array([0.02, 0.98]))[:, 0])
            before = _slopes(wider, marginal.cdf(wider[:, None])[:, 0])
        yield _slopes(edges, own.cdf(edges[:, None])[:, 0]), before


def _weights_prior(model: Model) -> Exact | None:
    problem = model.problem
    if not any(term.relative_to_sigma for term in problem.terms):
        # The noise's own prior, even an improper one, plays no part.
        problem = replace(problem, noise=ConstantNoise(1.0))
    return Exact(problem, observed=False) if problem.proper else None


def _hyperprior(problem: Problem, prior: Exact | None, k: int, posterior: Array) -> Profile | None:
    hyperparameter = problem.hyperparameters[k]
    if not hyperparameter.proper:
        return None
    if isinstance(hyperparameter, Scale):
        values = _widened(posterior, posterior[0] / 4, 1.5 * posterior[-1])
    else:
        values = _widened(posterior, *hyperparameter.bounds)[1:-1]  # a bound has no coordinate
    t = hyperparameter.coordinate(values)
    joint = (own for term, own in problem.places.items() if not term.reports_separately)
    if any(own.start <= k < own.stop for own in joint):  # the value mixes several coordinates
        return None if prior is None else _slopes(values, prior.rule.marginal(k).cdf(t))
    return values, np.exp(hyperparameter.log_density(t) - hyperparameter.log_slope(t))


def _widened(values: Array, low: float, high: float) -> Array:
    """Toward `low` and `high`, but never so far that `values` shrink to a line."""
    reach = 2 * (values[-1] - values[0])
    low, high = np.clip(
        [low, high], [values[0] - reach, values[-1]], [values[0], values[-1] + reach]
    )
    return np.linspace(low, high, POINTS)


def _slopes(edges: Array, cdf: Array) -> Profile:
    return (edges[1:] + edges[:-1]) / 2, np.diff(cdf) / np.diff(edges)
