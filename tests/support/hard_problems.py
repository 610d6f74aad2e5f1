"""Problems on which quadrature and samplers go wrong, all under the isotropic prior."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from brute_force import regression

import linbayes as lb


@dataclass(frozen=True)
class Problem:
    X: Any
    y: Any
    alpha: Any
    sigma: Any
    on_variances: bool = False
    counts: Any = None

    def __call__(self):
        square = "2" * self.on_variances
        prior = lb.Isotropic(**{f"alpha{square}": self.alpha})
        noise = {f"sigma{square}": self.sigma}
        return lb.Regression.from_arrays(self.X, self.y, prior=prior, counts=self.counts, **noise)


def _noise(n, seed=5):
    return np.random.default_rng(seed).normal(size=n)


def _two_modes():
    """A small weight on a large column and a large weight on a small one suggest different α."""
    X = np.linalg.qr(regression(30, 2, intercept=False)[0])[0] * [300.0, 1.0]
    noise = _noise(30)
    noise -= X @ np.linalg.lstsq(X, noise)[0]
    return Problem(X, X @ [0.02, 3.7] + noise, lb.LogNormal(-1, 4), lb.LogNormal(0, 0.1))


def _distant_modes():
    """The hyperprior keeps most of the mass near α = 1e-9, but α's moments come from near 1."""
    X = regression(40, 12, intercept=False)[0]
    return Problem(X, X.sum(axis=1) + _noise(40) / 200, lb.LogNormal(-21.5, 1), lb.HalfNormal(9))


_X, _y = regression(30, 4)
_WHOLE = np.round(4 * _X)
_UNIT = lb.HalfNormal(1)

PROBLEMS = {
    "two modes": _two_modes(),
    "distant modes": _distant_modes(),
    "plateau": Problem(regression(60, 5)[0], _noise(60), lb.HalfCauchy(1), _UNIT),
    "one weight": Problem(*regression(15, 1, intercept=False), lb.HalfCauchy(1), lb.HalfCauchy(1)),
    "vague inverse gamma": Problem(_X, _y, *[lb.InverseGamma(0.001, 0.001)] * 2, on_variances=True),
    "uniform edges": Problem(_X, _y, lb.Uniform(0, 0.7), lb.Uniform(0.5, 3)),
    "hyperprior far above": Problem(_X, _y, lb.LogNormal(25, 1), lb.InverseGamma(3, 1e8)),
    "hyperprior far below": Problem(_X, _y * 1e5, lb.Exponential(1e3), lb.Exponential(1)),
    "one row": Problem(_X[:1], _y[:1], _UNIT, lb.Exponential(1)),
    "wide": Problem(*regression(20, 500, intercept=False), lb.HalfNormal(2), _UNIT),
    "a billion rows": Problem(*regression(50, 3), _UNIT, _UNIT, counts=np.full(50, 2e7)),
    "nearly perfect": Problem(*regression(30, 4, noise=1e-7), _UNIT, _UNIT),
    "perfect": Problem(_WHOLE, _WHOLE @ [1.0, -2, 3, 1], *[lb.InverseGamma(2, 1e-3)] * 2, True),
}
