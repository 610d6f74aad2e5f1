"""The numbers that the figures draw."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from linbayes.analytic.exact import Exact
from linbayes.approximate_fit import ApproximateFit
from linbayes.files import as_data
from linbayes.least_squares import LeastSquares
from linbayes.models.batch import Array
from linbayes.models.columns import CATEGORIES, NUMBERS, TEXT, listing
from linbayes.models.design import Design
from linbayes.models.model import Model
from linbayes.models.scales import Scale
from linbayes.models.source import Source
from linbayes.posterior import Posterior

POINTS = 200


class Curve(NamedTuple):
    """A fit along one predictor, with the others held."""

    name: str
    held: dict[str, Any]
    grid: Any
    mean: Array
    """The lower end, the median and the upper end for the mean response, along `grid`."""
    new: Array
    """The same for a new observation."""
    x: Any
    y: Array
    """The curve at each row's x, plus the row's residual."""


def fitted_curve(
    fit: Posterior | ApproximateFit | LeastSquares,
    data: Any,
    x: str | None,
    y: Any,
    at: Mapping[str, Any],
    ends: Array,
) -> Curve:
    design = fit._regression._model.design
    table, response = _usable_rows(design, data, y)
    ones = None if design.formula or design.intercept is None else design.names[design.intercept]
    kinds = {name: kind for name, kind in design.predictors.items() if name != ones}
    axes = [name for name, kind in kinds.items() if kind not in (TEXT, CATEGORIES)]
    if x is None and len(axes) == 1:
        x = axes[0]
    if x is None or x not in axes:
        raise ValueError(f"x must name a predictor of numbers or dates: {listing(axes) or 'none'}.")
    others = [name for name in kinds if name != x]
    if strangers := [name for name in at if name not in others]:
        raise ValueError(
            f"at names {listing(strangers)}, but the other predictors are "
            f"{listing(others) or 'none'}."
        )
    held = {name: at[name] if name in at else _typical(table[name], kinds[name]) for name in others}

    def along(values: Any) -> Any:
        return pd.DataFrame({x: values}).assign(**held, **({ones: 1.0} if ones else {}))

    def median(rows: Any) -> Array:
        return fit.predict(rows, noise=False).quantile(0.5).to_numpy()

    column = table[x].astype(float) if kinds[x] == NUMBERS else table[x]
    grid = column.min() + pd.Series(np.linspace(0, 1, POINTS)) * (column.max() - column.min())
    grid = grid.clip(upper=column.max())  # a spline refuses a value that rounding took outside
    mean, new = (
        fit.predict(along(grid), noise=noise).quantile([ends[0], 0.5, ends[1]]).to_numpy()
        for noise in (False, True)
    )
    if held:
        response = response + median(along(column)) - median(table)
    return Curve(x, held, grid, mean, new, column, response)


def _usable_rows(design: Design, data: Any, y: Any) -> tuple[Any, Array]:
    """The complete rows of `data` as a data frame, and their responses."""
    if isinstance(data, np.ndarray) and data.dtype.names is None and design.formula is None:
        design.encode(data)  # for its message about a wrong shape
        data = pd.DataFrame(data.reshape(len(data), -1), columns=list(design.names))
    parts = Source(as_data(data)).tables(design.columns, design.predictors)
    frames = (pd.DataFrame({name: c.series for name, c in part.columns.items()}) for part in parts)
    table = pd.concat(frames, ignore_index=True)
    batches = list(design.extend(table, None if y is None else np.asarray(y))[1].batches())
    if not sum(map(len, batches)):
        raise ValueError("Every row of the data has a missing value.")
    usable = np.concatenate([batch.labels for batch in batches if len(batch)])
    return table.loc[usable], np.concatenate([batch.observed for batch in batches])


def _typical(column: Any, kind: str) -> Any:
    """Always a value that occurs, since numbers can serve as levels."""
    if kind in (TEXT, CATEGORIES):
        return column.value_counts().index[0]
    return column.sort_values().iloc[len(column) // 2]


#: Values and the density at each.
Density = tuple[Array, Array]


def densities(
    posterior: Posterior, chosen: Sequence[int]
) -> Iterator[tuple[Density, Density | None]]:
    """The posterior and the prior of some weights and scales; None for an improper prior."""
    exact, model = posterior._exact, posterior._model
    prior, q = _weights_prior(model), ndtr(np.linspace(-3, 2.7, POINTS))
    for j in chosen:
        if j >= model.factor.n_coef:
            k = j - model.factor.n_coef
            edges = np.exp(exact.scales.marginal(k).quantile(q))
            after = _slopes(edges, q)
            yield after, _scale_prior(model.prior.scales[k], edges)
            continue
        unit = np.eye(1, model.factor.n_coef, j)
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
    prior = model.prior
    if not any(block.times_sigma for block in prior.blocks):
        prior = replace(prior, sigma=1.0)  # σ's own prior, even an improper one, plays no part
    return Exact(model.factor, prior, observed=False) if prior.proper else None


def _scale_prior(scale: Scale, posterior: Array) -> Density | None:
    if not scale.hyperprior.proper:
        return None
    values = _widened(posterior, posterior[0] / 4, 1.5 * posterior[-1])
    return values, np.exp(scale.log_density(np.log(values))) / values


def _widened(values: Array, low: float, high: float) -> Array:
    """Toward `low` and `high`, but never so far that `values` shrink to a line."""
    reach = 2 * (values[-1] - values[0])
    low, high = np.clip(
        [low, high], [values[0] - reach, values[-1]], [values[0], values[-1] + reach]
    )
    return np.linspace(low, high, POINTS)


def _slopes(edges: Array, cdf: Array) -> Density:
    return (edges[1:] + edges[:-1]) / 2, np.diff(cdf) / np.diff(edges)
