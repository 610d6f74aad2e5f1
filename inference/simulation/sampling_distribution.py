"""The frequentist experiment: fixed truth, many data sets, one estimator.

With X = QR, a data set is y = Xw + σ·(Q·z + √s·e), where z is standard normal, s is χ² on N − M
degrees of freedom, and e is a random unit vector orthogonal to X. The built-in estimators need
only z and s, so their cost does not grow with N; any other estimator is handed the same data sets
in full.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from linbayes.models.statistics.rank import require_full_rank
from linbayes.models.types import EPS, Array


class Replicates(NamedTuple):
    values: Array
    """One for each data set, along the first axis."""
    exact: tuple[Array, Array] | None = None
    """The bias and the variance, where a formula gives them."""


class DataSets:
    """Replications of y ~ N(Xw, σ²I)."""

    def __init__(
        self, X: Array, w: Array, sigma: float, count: int, rng: np.random.Generator
    ) -> None:
        self._X, self._w, self._sigma = X, w, sigma
        self._seed = int(rng.integers(2**63))  # so that `apply` leaves the caller's stream alone
        self._R = np.linalg.qr(X, mode="r")
        self._freedom = len(X) - len(self._R)
        self._z = rng.standard_normal((count, len(self._R)))
        self._squares = rng.gamma(self._freedom / 2, 2.0, count)

    def require_unique(self, names: Sequence[str]) -> None:
        """Raise unless maximum likelihood has one solution."""
        rounding = 8 * EPS * len(self._w) ** 0.5 * np.linalg.norm(self._R, axis=0)
        consequence = f"so at n = {len(self._X)} maximum likelihood has no unique solution."
        require_full_rank(self._R, rounding, len(self._X), lambda: names, consequence)

    def ridge(self, penalty: float) -> Replicates:
        """(XᵀX + λI)⁻¹Xᵀy, which is maximum likelihood at λ = 0."""
        root = np.sqrt(penalty)
        Q, R = np.linalg.qr(np.vstack([self._R, root * np.eye(len(self._w))]))
        gain, of_prior = np.split(solve_triangular(R, Q.T), [len(self._R)], axis=1)
        gain = self._sigma * gain
        bias = 0.0 - root * of_prior @ self._w
        return Replicates(self._z @ gain.T + (self._w + bias), (bias, np.square(gain).sum(axis=1)))

    def noise_variance(self, unbiased: bool) -> Replicates:
        """RSS / (N − M), or the maximum-likelihood RSS / N."""
        divisor = self._freedom if unbiased else len(self._X)
        if not divisor:
            raise ValueError(f"The unbiased variance needs more than {len(self._X)} rows.")
        unit = self._sigma**2 / divisor
        exact = np.array(unit * (self._freedom - divisor)), np.array(2 * self._freedom * unit**2)
        return Replicates(unit * self._squares, exact)

    def apply(self, estimator: Callable[[Array, Array], Array]) -> Replicates:
        """Any function of (X, y), on one data set after another."""
        X = self._X.view()
        X.flags.writeable = False
        return Replicates(np.array([np.array(estimator(X, y), float) for y in self._responses()]))

    def _responses(self) -> Iterator[Array]:
        Q, mean = np.linalg.qr(self._X)[0], self._X @ self._w
        rng = np.random.default_rng(self._seed)
        for z, squares in zip(self._z, self._squares, strict=True):
            noise = Q @ z
            if self._freedom:
                direction = rng.standard_normal(len(Q))
                direction -= Q @ (Q.T @ direction)
                noise += direction * np.sqrt(squares / (direction @ direction))
            yield mean + self._sigma * noise


def assess(estimates: Replicates, truth: Array) -> dict[str, Array]:
    """Bias, variance and MSE, each with its Monte Carlo error and any exact value."""
    errors = np.ascontiguousarray(np.moveaxis(estimates.values - truth, 0, -1))
    count = errors.shape[-1]
    spread = np.square(errors - errors.mean(axis=-1, keepdims=True))
    result = {}
    # The variance divides by the count, so that MSE = variance + bias² holds in the sample too.
    for name, terms in {"bias": errors, "variance": spread, "mse": np.square(errors)}.items():
        result[name] = terms.mean(axis=-1)
        result[f"{name}_mcse"] = terms.std(axis=-1) / np.sqrt(count - 1)
    if estimates.exact is not None:
        bias, variance = estimates.exact
        result |= {"bias_exact": bias, "variance_exact": variance, "mse_exact": variance + bias**2}
    return result
