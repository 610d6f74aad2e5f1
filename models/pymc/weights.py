"""The weights' prior as one PyMC variable, with coordinates that suit a sampler.

`w` is a free variable under every prior, so that PyMC can predict from anybody's draws of it.
Centring the intercept and non-centring a hierarchy are left to its transform.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import rv_size_is_none
from pymc.logprob.transforms import Transform

from linbayes.models.model import Model
from linbayes.models.priors.terms import ScaledTerm
from linbayes.models.statistics.factor import Factor
from linbayes.models.types import Array

#: Weights whose mean squared t statistic is below this are sampled in units of their scale.
WELL_INFORMED = 8.0


class WeightPrior:
    """The prior of the weights from number `first` on: u ~ Normal(location, sd)."""

    def __init__(self, model: Model, first: int = 0) -> None:
        prior = model.problem
        self.blocks, self.first = [t for t in prior.terms if isinstance(t, ScaledTerm)], first
        self.intercept = prior.intercept
        self.centre = None if first else prior.centre
        self.location = prior.location[first:]
        matrices = (b for b in self.blocks if b.correlated)
        self.correlated = None if first else next(matrices, None)

        unit, flat, relative = np.ones((3, len(prior.location)))
        t_squared = _t_squared(model) if any(block.scales for block in self.blocks) else unit
        for block in self.blocks:
            index = block.index
            unit[index] = _marginal_sds(model, block)
            flat[index] = block.flat
            signal = t_squared[index] if len(block.scales) > 1 else t_squared[index].mean()
            relative[index] = bool(block.scales) & (signal < WELL_INFORMED)
        self.unit, self.flat, self.relative = unit[first:], flat[first:] > 0, relative[first:] > 0

    def variable(self, name: str, dim: str, sigma: Any, scales: Mapping[str, Any]) -> Any:
        sd = self._sd(sigma, scales)
        plain = self.centre is None and not self.flat.any()
        if plain and self.correlated is None:
            transform = _Standardise(self) if self.relative.any() else None
            return pm.Normal(name, self.location, sd, dims=dim, default_transform=transform)
        if plain and len(self.blocks) == 1:
            root = sd[:, None] * self._correlation_root()
            if not np.triu(self._correlation_root(), 1).any():
                return pm.MvNormal(name, self.location, chol=root, dims=dim)
        return pm.CustomDist(
            name, self.location, sd, dist=self._draw, logp=self._logp, signature="(n),(n)->(n)",
            support_point=lambda _rv, _size, location, _sd: self.shift(location, -1),
            class_name="WeightPrior", default_transform=_Standardise(self), dims=dim,
        )  # fmt: skip

    def shift(self, values: Any, sign: int) -> Any:
        """Move the intercept to the column means (+1) or back (−1)."""
        if self.centre is None:
            return values
        at_intercept = np.arange(len(self.centre)) == self.intercept
        return values + at_intercept * sign * (values * self.centre).sum(axis=-1, keepdims=True)

    def _sd(self, sigma: Any, scales: Mapping[str, Any]) -> Any:
        sd = pt.as_tensor(self.unit)
        for block in self.blocks:
            if block.index[0] < self.first or not (block.scales or block.times_sigma):
                continue
            scale = sigma if block.times_sigma else 1.0
            if block.scales:
                own = block.scales[0]
                scale *= scales[own.name if len(block.scales) > 1 else str(own)] ** block.exponent
            index = block.index - self.first
            sd = sd * scale if len(index) == len(self.unit) else sd[index].set(sd[index] * scale)
        return sd

    def _correlation_root(self) -> Array:
        assert self.correlated is not None
        return np.asarray(self.correlated.root.dense / self.unit[self.correlated.index, None])

    def colour(self, scores: Any) -> Any:
        """Independent scores as ones with the prior's correlations."""
        if self.correlated is None:
            return scores
        own = scores[..., self.correlated.index]
        return own.set(own @ self._correlation_root().T)

    def whiten(self, scores: Any) -> Any:
        """The inverse of `colour`."""
        if self.correlated is None:
            return scores
        own = scores[..., self.correlated.index]
        return own.set(own @ np.linalg.inv(self._correlation_root()).T)

    @property
    def log_volume(self) -> float:
        """The log determinant of `colour`."""
        return 0.0 if self.correlated is None else np.linalg.slogdet(self._correlation_root())[1]

    def _draw(self, location: Any, sd: Any, size: Any) -> Any:
        batch = () if rv_size_is_none(size) else tuple(size)
        shape = (*batch, len(self.unit))
        scores = (pm.Flat if self.flat.any() else pm.Normal).dist(shape=shape)
        return self.shift(location + sd * self.colour(scores), -1)

    def _logp(self, w: Any, location: Any, sd: Any) -> Any:
        scores = self.whiten((self.shift(w, 1) - location) / sd)
        each = pm.logp(pm.Normal.dist(), scores) - pt.log(sd)
        return (each * ~self.flat).sum(axis=-1) - self.log_volume


class _Standardise(Transform):  # type: ignore[misc]
    """(u − location) / unit, decorrelated. Where the data say little, the unit is the prior sd."""

    name = "standardised"

    def __init__(self, prior: WeightPrior) -> None:
        self.prior = prior

    def _unit(self, inputs: tuple[Any, ...]) -> Any:
        if not self.prior.relative.any():
            return pt.as_tensor(self.prior.unit)
        sd = [each for each in inputs if getattr(each, "dtype", None) == "float64"][-1]
        return pt.switch(self.prior.relative, sd, self.prior.unit)

    def forward(self, value: Any, *inputs: Any) -> Any:
        prior = self.prior
        return prior.whiten((prior.shift(value, 1) - prior.location) / self._unit(inputs))

    def backward(self, value: Any, *inputs: Any) -> Any:
        prior = self.prior
        return prior.shift(prior.location + prior.colour(value) * self._unit(inputs), -1)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return (pt.log(self._unit(inputs)) + pt.zeros_like(value)).sum(
            axis=-1
        ) + self.prior.log_volume


def _marginal_sds(model: Model, block: ScaledTerm) -> Array:
    """At a scale of 1. A flat weight has none, and gets the size that the data suggests."""
    if not block.flat:
        return np.sqrt(block.root.variances)
    sd = np.where(model.statistics.fixed.sd > 0, model.statistics.fixed.sd, 1.0)
    return np.asarray(sd[-1] / np.where(block.index == model.design.intercept, 1, sd[block.index]))


def _t_squared(model: Model) -> Array:
    """Roughly, from least squares; 0 where that cannot tell signal from noise."""
    factor, sigma = model.statistics, model.priors.sigma
    if not isinstance(factor, Factor):
        return np.zeros(factor.n_coef)
    result, levels = np.zeros(factor.n_coef), len(factor.level_norms)
    if factor.n <= factor.n_coef and not isinstance(sigma, float):
        return result
    rows = factor.rows_about(model.problem.origin(len(factor.shift)))
    X, y = rows[:, :-1], rows[:, -1]
    norms = np.linalg.norm(X, axis=0)
    X = X / np.where(norms > 0, norms, 1.0)
    # A column that is constant within levels has to be estimated between them.
    trust = np.where(np.arange(len(y)) < levels, 1e-4, 1.0)
    inverse = np.linalg.pinv(X * trust[:, None], rtol=1e-10)
    coef = inverse @ (y * trust)
    squares = (y - X @ coef) ** 2
    noise = (
        sigma**2 if isinstance(sigma, float) else squares[levels:].sum() / (factor.n - len(result))
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        result[factor.dense_positions] = coef**2 / ((inverse * trust) ** 2).sum(axis=1) / noise
        if factor.lead is not None:
            result[factor.group_positions(factor.lead)] = squares[:levels] / noise
    return np.where(np.isnan(result), 0.0, result)
