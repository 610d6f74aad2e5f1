"""A posterior as a plain function, for testing a sampler."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from linbayes.analytic.exact import Exact
from linbayes.inference.flat_density import FlatJoint
from linbayes.models.array_api import namespace
from linbayes.models.types import Array
from linbayes.results.labels import Labels
from linbayes.results.sampled.renaming import real_array
from linbayes.results.variables import as_tree

if TYPE_CHECKING:
    from linbayes.regression import Regression


class FlatDensity[M](ABC):
    def __init__(self, model: M, names: Sequence[str]) -> None:
        self._model, self._names = model, names

    @property
    def model(self) -> M:
        """The model whose posterior this is."""
        return self._model

    @property
    def dim(self) -> int:
        """The length of x."""
        return len(self._names)

    @property
    def names(self) -> list[str]:
        """The parameter, or the unconstrained variable, behind each entry of x."""
        return list(self._names)

    def logp(self, x: ArrayLike) -> Any:
        """The log density at x, or at each row of a batch (..., dim); −inf where it underflows.

        A JAX array gives a JAX array, so ``jax.jit(jax.grad(target.logp))`` works.
        """
        xp, (points, shape) = namespace(x), self._rows(x)
        with np.errstate(all="ignore"):
            values = self._values(points)
        values = xp.where(xp.isfinite(values), values, -np.inf).reshape(shape)
        return float(values) if xp is np and not shape else values

    def grad(self, x: ArrayLike) -> Array:
        """The gradient of `logp`, in NumPy."""
        return self.logp_and_grad(x)[1]

    def logp_and_grad(self, x: ArrayLike) -> tuple[Any, Array]:
        """Both, for the cost of one."""
        points, shape = self._rows(np.asarray(x))
        with np.errstate(all="ignore"):
            values, gradients = self._with_gradients(points)
        finite = np.isfinite(values)
        values = np.where(finite, values, -np.inf).reshape(shape)
        gradients = np.where(finite[:, None], gradients, 0.0).reshape(*shape, self.dim)
        return values if shape else float(values), gradients

    def to_draws(self, x: ArrayLike) -> xr.DataTree:
        """Points shaped (chain, draw, dim), or (draw, dim), as named draws for `lb.validate`."""
        if isinstance(x, xr.DataArray) and "draw" in x.dims:
            x = x.transpose("chain", "draw", ..., missing_dims="ignore")
        x = real_array(x, "x")
        if x.ndim not in (2, 3) or x.shape[-1] != self.dim:
            raise ValueError(
                f"x must have shape (chain, draw, {self.dim}) or (draw, {self.dim}), not {x.shape}."
            )
        return self._tree(x.reshape(-1, *x.shape[-2:]))

    def _rows(self, x: Any) -> tuple[Any, tuple[int, ...]]:
        """The points as rows, and the shape of the batch."""
        x = np.asarray(x, dtype=float) if namespace(x) is np else x * 1.0
        if x.shape[-1:] != (self.dim,):
            raise ValueError(
                f"x must be a vector of length {self.dim}, or a batch shaped (..., {self.dim}), "
                f"not of shape {x.shape}."
            )
        return x.reshape(-1, self.dim), x.shape[:-1]

    @abstractmethod
    def _values(self, x: Any) -> Any:
        """Of rows, in their own library."""

    @abstractmethod
    def _with_gradients(self, x: Array) -> tuple[Array, Array]: ...

    @abstractmethod
    def _tree(self, x: Array) -> xr.DataTree: ...


class Target(FlatDensity["Regression"]):
    """log p(y, x) for a flat, unconstrained vector x, from `Posterior.target`.

    x holds the weights in the data's units, and then the log of each unknown scale, stretched over
    the whole line where its hyperprior has bounds, and the atanh of each partial correlation.
    Nothing is whitened, so the problem is as hard as it comes. All constants and Jacobians are
    included: exp(logp) integrates to the evidence. Where effects are constrained, as a walk's are
    to sum to zero, x lacks one of them for each constraint, and `to_draws` fills those in.
    """

    def __init__(self, regression: "Regression", labels: Labels, exact: Exact) -> None:
        self._labels, self._exact, self._problem = labels, exact, exact.problem
        self._order = self._labels.scale_order
        self._supports = [labels.hyperparameters[k].support for k in self._order]
        self._joint = FlatJoint(self._problem, self._order)
        self._free = self._joint.free
        self._n_free = len(self._free.index)
        places = np.append(self._free.index, self._problem.statistics.n_coef + self._order)
        super().__init__(regression, labels.rows(places))

    def __repr__(self) -> str:
        return f"Target of dimension {self.dim}: {self._n_free} weights, then the unknown scales"

    @property
    def start(self) -> Array:
        """A point to start from: the scales' medians, and the weights' mean given those."""
        exact = self._exact
        t = self._problem.coordinates(exact.rule.quantile(np.array([0.5])))[0]
        if not np.isfinite(t).all():  # the medians of many correlations need not fit together
            t = exact.rule.typical
        w = exact.solver.at(t[None]).colour(np.zeros((1, self._problem.statistics.n_coef)))
        v = (
            support.to_line(t[[k]]) for support, k in zip(self._supports, self._order, strict=True)
        )
        return np.concatenate([w[0, self._free.index], *v])

    def _values(self, x: Any) -> Any:
        return self._joint.value(x)

    def _with_gradients(self, x: Array) -> tuple[Array, Array]:
        return self._joint.value_and_gradient(x)

    def _tree(self, x: Array) -> xr.DataTree:
        theta = np.empty((x.shape[0] * x.shape[1], len(self._order)))
        for position, (support, k) in enumerate(zip(self._supports, self._order, strict=True)):
            theta[:, k] = support.to_coordinate(x[..., self._n_free + position].ravel())[0]
        weights = self._free.complete(x[..., : self._n_free].reshape(len(theta), -1).copy())
        scales = self._problem.report(theta)
        return as_tree({"posterior": self._labels.draws(weights, scales, *x.shape[:2])})
