"""A posterior as a plain function, for testing a sampler."""

from typing import TYPE_CHECKING, Any

import numpy as np

from linbayes.analytic.gaussian.spectral.whitening import colour
from linbayes.checking.draws import real_array
from linbayes.inference.density import Likelihood, WeightsPrior
from linbayes.inference.sampling.native.tables import ScaleTable
from linbayes.inference.sampling.transport import Support, Transport
from linbayes.models.data.batch import Array

if TYPE_CHECKING:
    import xarray as xr

    from linbayes.regression import Regression
    from linbayes.results.posterior import Posterior


class Target:
    """log p(y, x) for a flat, unconstrained vector x, from `Posterior.target`.

    x holds the weights in the data's units, and then the log of each unknown scale, stretched over
    the whole line where its hyperprior has bounds. Nothing is whitened, so the problem is as hard
    as it comes. All constants and Jacobians are included: exp(logp) integrates to the evidence.
    """

    def __init__(self, posterior: "Posterior") -> None:
        factor, prior = posterior._model.factor, posterior._model.prior
        self._labels, self._exact, self._n_coef = posterior._labels, posterior._exact, factor.n_coef
        self._regression = posterior.model
        self._terms = Likelihood(factor, prior), WeightsPrior(prior)
        self._order = self._labels.scale_order
        self._scales = [prior.scales[k] for k in self._order]
        self._supports = [Support(scale) for scale in self._scales]
        self._tables = [ScaleTable.of(scale, Transport.identity()) for scale in self._scales]

    def __repr__(self) -> str:
        return f"Target of dimension {self.dim}: {self._n_coef} weights, then the unknown scales"

    @property
    def model(self) -> "Regression":
        """The model whose posterior this is."""
        return self._regression

    @property
    def dim(self) -> int:
        """The length of x."""
        return self._n_coef + len(self._scales)

    @property
    def names(self) -> list[str]:
        """The parameter behind each entry of x."""
        return list(self._labels.parameters)

    @property
    def start(self) -> Array:
        """A point to start from: the scales' medians, and the weights' mean given those."""
        exact = self._exact
        t = np.array(
            [exact.scales.marginal(k).quantile(np.array([0.5]))[0] for k in range(len(self._order))]
        )
        w = colour(exact.conditional, exact.conditional.shear(t[None]), np.zeros((1, self._n_coef)))
        v = (
            support.from_log(t[[k]]) for support, k in zip(self._supports, self._order, strict=True)
        )
        return np.concatenate([w[0], *v])

    def logp(self, x: Any) -> float:
        """The log density at x; −inf where it underflows."""
        return self.logp_and_grad(x)[0]

    def grad(self, x: Any) -> Array:
        """The gradient of `logp`."""
        return self.logp_and_grad(x)[1]

    def logp_and_grad(self, x: Any) -> tuple[float, Array]:
        """Both, for the cost of one."""
        x = np.asarray(x, dtype=float)
        if x.shape != (self.dim,):
            raise ValueError(f"x must be a vector of length {self.dim}, not of shape {x.shape}.")
        w, v = x[: self._n_coef], x[self._n_coef :].tolist()
        placed = [table.at(z) for table, z in zip(self._tables, v, strict=True)]
        logs, slopes, hyperpriors, pulls = np.array(placed).reshape(-1, 4).T
        t = np.empty(len(v))
        t[self._order] = logs
        with np.errstate(all="ignore"):
            data, prior = (term(w, t) for term in self._terms)
            value = float(data.value + prior.value + hyperpriors.sum())
            by_v = (data.by_log_scales + prior.by_log_scales)[self._order] * slopes + pulls
            gradient = np.concatenate([data.by_weights + prior.by_weights, by_v])
        return (value, gradient) if np.isfinite(value) else (-np.inf, np.zeros(self.dim))

    def to_draws(self, x: Any) -> "xr.DataTree":
        """Points shaped (chain, draw, dim), or (draw, dim), as named draws for `lb.validate`."""
        if "draw" in getattr(x, "dims", ()):
            x = x.transpose("chain", "draw", ..., missing_dims="ignore")
        x = real_array(x, "x")
        if x.ndim not in (2, 3) or x.shape[-1] != self.dim:
            raise ValueError(
                f"x must have shape (chain, draw, {self.dim}) or (draw, {self.dim}), not {x.shape}."
            )
        x = x.reshape(-1, *x.shape[-2:])
        scales = np.empty((*x.shape[:2], len(self._scales)))
        for position, (support, k) in enumerate(zip(self._supports, self._order, strict=True)):
            with np.errstate(over="ignore"):
                scales[..., k] = np.exp(support.to_log(x[..., self._n_coef + position])[0])
        return self._labels.tree(x[..., : self._n_coef], scales)
