"""Errors that follow a stationary AR(1): those h steps apart have the correlation φ = ρʰ.

The chain is Markov, so its density needs only neighbours (a, b). In units of each error's sd,

    eᵀΩ⁻¹e = Σ_ends e²/2 + Σ_pairs [(1 − φ)/(1 + φ)·((a + b)/2)² + (1 + φ)/(1 − φ)·((b − a)/2)²],

    log |Ω| = Σ_pairs log(1 − φ²).

This is the sum of squares of Prais and Winsten, "Trend Estimators and Serial Correlation" (1954),
rearranged so that no term is negative.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from linbayes.models.array_api import namespace
from linbayes.models.data.batch import Batch
from linbayes.models.data.noise_columns import ErrorStructure
from linbayes.models.data.times import Clock
from linbayes.models.design.base import Design
from linbayes.models.priors.autoregression.statistics import (
    GAP,
    SIGN,
    SeriesStatistics,
    changing_stratum,
    continued,
)
from linbayes.models.priors.correlated import Correlation
from linbayes.models.priors.hyperparameters import Hyperparameter
from linbayes.models.priors.noise import (
    MAX_LOG,
    IndependentNoise,
    Noise,
    Tensor,
    Tensors,
    by_kind,
    relative_variances,
)
from linbayes.models.scatter import ConditionalMean, Errors, Scatter, summing
from linbayes.models.statistics.factor import PartKinds, Statistics
from linbayes.models.statistics.parts import Parts
from linbayes.models.statistics.reduce import Reduce
from linbayes.models.types import Array, Indices, Mask

if TYPE_CHECKING:
    from scipy import sparse

#: The lag to a neighbour that does not exist: φ is 0.
NEVER = -1

#: A total of forecasts takes every two of its rows in a series: 5,000 steps of one.
MAX_PAIRS = 25_000_000

#: ρ is pressed against 1 if its mean is within so many sds of it, as for most random walks: the 5%
#: point of Dickey and Fuller's t is −2.86. A ρ that is further off than the second is only vague.
PRESSED_SDS, MAX_SHORTFALL = 2.86, 0.2


@dataclass(frozen=True)
class AR1(ErrorStructure):
    """Errors that follow a stationary first-order autoregression, for ``errors=``.

    Two errors that are h steps apart have the correlation `rho`ʰ, and `sigma` is the sd of each.

    Parameters
    ----------
    time
        The column of whole numbers, or of regular dates. There may be gaps.
    by
        The column that tells independent series apart, if there are several.
    """

    time: str
    by: str | None = None

    roles: ClassVar = {"time": "time", "series": "by"}

    def __post_init__(self) -> None:
        if not (isinstance(self.time, str) and isinstance(self.by, str | None)):
            raise TypeError(
                "AR1 takes the names of columns, as in lb.AR1('month', by='shop'). For an index, "
                "pass data.reset_index(); for a series that two columns define, join them in one."
            )
        if self.time == self.by:
            raise ValueError(f"AR1 needs one column for the time and another for by, not {self}.")


@dataclass(frozen=True)
class Autocorrelation(Correlation):
    """ρ. Unlike a correlation of effects, it matters however close to ±1 it is."""

    def smooth(self, t: Array, threshold: float) -> Array:
        return t

    @property
    def least_unit(self) -> float:
        return 0.0


#: Uniform on (−1, 1).
RHO = Autocorrelation("rho", 1.0)


def complements(t: Array, lags: Indices) -> tuple[Array, Array]:
    """1 − φ and 1 + φ for φ = tanh(t)^lag, shaped (node, lag), in the library of t.

    By repeated squaring, in which nothing cancels: 1 ∓ φχ = [(1 − φ)(1 ± χ) + (1 + φ)(1 ∓ χ)]/2.
    """
    xp, never = namespace(t), lags == NEVER
    p, q = (2 / (1 + xp.exp(sign * t[:, None])) for sign in (2, -2))
    less, more, left = never + 0 * p, 2 - never + 0 * p, lags.clip(0)
    while left.any():
        odd, left = left % 2 == 1, left // 2
        less, more = (
            xp.where(odd, (less * q + more * p) / 2, less),
            xp.where(odd, (less * p + more * q) / 2, more),
        )
        p, q = p * q, (p * p + q * q) / 2
    return less, more


@dataclass(frozen=True)
class AutoregressiveNoise(Noise):
    """t holds artanh ρ, and then the coordinates of `marginal`."""

    marginal: IndependentNoise
    """The sd of each error alone."""
    clock: Clock
    step: int
    """In ticks."""
    correlated = runs_in_time = True
    perfect_fits = (
        " Under AR1, residuals that are constant within each series, or alternate exactly, are a "
        "perfect fit too: keep one row of each series, and drop errors=."
    )

    @classmethod
    def reducer(cls, design: Design) -> Reduce:
        assert design.clock is not None
        return partial(SeriesStatistics.of, design.clock)

    @classmethod
    def restore(
        cls, design: Design, whole: Statistics, parts: Parts, kept: Batch | None
    ) -> Statistics:
        if (
            design.clock is None
            or kept is None
            or any(len(key) != 3 or key[GAP] < 0 for key in parts)
        ):
            raise ValueError("its parts are not those of series in time")
        return SeriesStatistics(whole, parts, kept=kept, clock=design.clock)

    @classmethod
    def of(cls, marginal: IndependentNoise, statistics: Statistics) -> Noise:
        assert isinstance(statistics, SeriesStatistics)
        return cls(marginal, statistics.clock, statistics.step)

    def reduce(self, batch: Batch, absorbed: int | None) -> Statistics:
        return SeriesStatistics.of(self.clock, batch, absorbed)

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return RHO, *self.marginal.hyperparameters

    def describe(self) -> list[str]:
        clock = self.clock
        within = "" if clock.by is None else f" within each {clock.by}"
        apart = f"errors {clock.span(self.step)} apart in {clock.column}{within}"
        return [*self.marginal.describe(), f"rho ~ Uniform(-1, 1), the correlation of {apart}"]

    def log_sigma(self, t: Array) -> Array:
        return self.marginal.log_sigma(t[:, 1:])

    def precisions(self, t: Array, kinds: PartKinds) -> Array:
        less, more = complements(t[:, 0], self.lags(kinds))
        ratios: Array = namespace(t).where(kinds.keys[:, SIGN] > 0, less / more, more / less)
        return self.marginal.precisions(t[:, 1:], kinds) * ratios

    def log_determinant(self, t: Array, kinds: PartKinds) -> Array:
        less, more = complements(t[:, 0], self.lags(kinds))
        own: Array = namespace(t).log(less * more) @ kinds.n
        return own + self.marginal.log_determinant(t[:, 1:], kinds)

    def lags(self, kinds: PartKinds) -> Indices:
        """In steps, for each part."""
        return np.where(kinds.keys[:, SIGN] == 0, NEVER, kinds.keys[:, GAP] // self.step)

    def estimate(self, squares: Array, kinds: PartKinds) -> Array:
        """One step apart, sums have (1 + ρ)/(1 − ρ) = e²ᵗ times the variance of differences."""
        signs = kinds.keys[:, SIGN] * (self.lags(kinds) == 1)
        sums, differences = squares @ (signs > 0), squares @ (signs < 0)
        t = np.log(sums / differences) / 2 if sums > 0 < differences else 0.0
        most = np.log(kinds.n.sum()) / 2
        return np.append(np.clip(t, -most, most), self.marginal.estimate(squares, kinds))

    @property
    def log_sd_inflation(self) -> Callable[[Array], Array]:
        """The innovations' sd is σ·√(1 − ρ²)."""
        return _log_cosh

    def errors(self, batch: Batch, fitted: Statistics | None) -> Errors:
        """A row after its series' last has the mean φ·e_last. Any other is of a new series."""
        if batch.series is None:
            return self.marginal.errors(batch, fitted)
        into, neighbours = continued(fitted, self.clock.times(batch))
        horizons = np.full(len(batch), NEVER)
        if neighbours is None:
            return Errors(ForecastErrors.of(self, batch, horizons))
        horizons[into] = self.steps(neighbours, _bare(batch, into))
        lags = np.column_stack([horizons[into], np.full(len(into), NEVER)])
        return Errors(
            ForecastErrors.of(self, batch, horizons),
            self._conditional_mean(batch, neighbours, into, lags),
        )

    def errors_given_others(self, batch: Batch) -> Errors:
        """Between neighbours at φ and χ, the variance is (1 − φ²)(1 − χ²)/(1 − φ²χ²)."""
        earlier, later = self.clock.times(batch).neighbours()
        before, after = np.full((2, len(batch)), NEVER)
        before[later] = after[earlier] = self.steps(_bare(batch, earlier), _bare(batch, later))
        kinds, kind = _distinct(batch.stratum, before, after)
        loadings = by_kind(batch, kind, len(kinds))
        lags = np.column_stack(
            [np.tile(before[later], 2), np.append(after[later], before[earlier])]
        )
        conditional_mean = self._conditional_mean(
            batch, batch.take(np.append(earlier, later)), np.append(later, earlier), lags
        )
        return Errors(Scatter(loadings, partial(self._variances_between, kinds)), conditional_mean)

    def innovations(self, batch: Batch, errors: Array, theta: Array) -> Array:
        """(e − φ·e_before) / √(1 − φ²)."""
        previous, lags = self._previous(batch)
        (less,), (more,) = self.complements(theta, np.where(lags > 0, lags, NEVER))
        return np.asarray((errors - (more - less) / 2 * errors[previous]) / np.sqrt(less * more))

    def posterior_notes(self, means: Array, sds: Array) -> list[str]:
        note = (
            "rho is pressed against 1: the errors may drift and never return to a mean. Then sigma "
            "and the intercept rest on their priors, and far forecasts are too sure. For a level "
            f"that drifts, put rw({self.clock.column}) in the formula; or model the changes."
        )
        return [note] if 1 - means[0] < min(MAX_SHORTFALL, PRESSED_SDS * sds[0]) else []

    def prediction_notes(self, batch: Batch, fitted: Statistics) -> list[str]:
        count = len(batch) - len(continued(fitted, self.clock.times(batch))[0])
        note = (
            f"{count:,} of the rows do not come after a fitted series' last, so they are predicted "
            "as in a new series, with no regard to the fitted residuals."
        )
        return [note] if count else []

    def pymc_columns(self, batch: Batch) -> dict[str, Array | Indices]:
        previous, lags = self._previous(batch)
        return {"previous": previous, "gap": lags.astype(float)}  # PyMC cuts integers to 32 bits

    def pymc_given_earlier(
        self, variables: Tensors, mu: Tensor, rows: Tensors
    ) -> tuple[Tensor, Tensor]:
        """Standardised, an error is N(φ · the previous one, 1 − φ²)."""
        sd = self.marginal.pymc_given_earlier(variables, mu, rows)[1]
        previous = ((rows["y_observed"] - mu) / sd)[rows["previous"]]
        phi = _pymc_phi(variables["rho"], rows["gap"])
        return mu + phi * sd * previous, sd * (1 - phi**2) ** 0.5

    def pymc_log_likelihood(self, variables: Tensors, squares: Tensor, kinds: PartKinds) -> Tensor:
        phi = _pymc_phi(variables["rho"], kinds.keys[:, GAP] // self.step)
        weighted = squares * (-2 * kinds.keys[:, SIGN] * phi.arctanh()).exp()
        log_determinant = (kinds.n * (-(phi**2)).log1p()).sum()
        return self.marginal.pymc_log_likelihood(variables, weighted, kinds) - log_determinant / 2

    def _previous(self, batch: Batch) -> tuple[Indices, Indices]:
        """The row before each in its series, and the steps to it. A first row is its own."""
        times, previous = self.clock.times(batch), np.arange(len(batch))
        earlier, later = times.neighbours()
        previous[later] = earlier
        return previous, (times.ticks - times.ticks[previous]) // self.step

    def steps(self, earlier: Batch, later: Batch) -> Indices:
        """Between rows of one series, or an error if they cannot be."""
        first, second = self.clock.times(earlier), self.clock.times(later)

        def shown(wrong: Indices | Mask) -> str:
            at = int(wrong.argmax())
            return self.clock.show(second.series[at], first.ticks[at], second.ticks[at])

        steps, rest = np.divmod(second.ticks - first.ticks, self.step)
        if rest.any():
            raise ValueError(
                f"{self.clock.column} went in steps of {self.clock.span(self.step)} in the fit, "
                f"but {shown(rest)} are not whole steps apart. Predict at those steps, or with "
                "groups=False, which takes no account of time."
            )
        if (changed := earlier.stratum != later.stratum).any():
            raise changing_stratum(shown(changed))
        return np.asarray(steps)

    def complements(self, theta: Array, lags: Indices) -> tuple[Array, Array]:
        return complements(self.own(theta)[:, 0].clip(-MAX_LOG / 2, MAX_LOG / 2), lags)

    def variogram(self, kinds: Indices, theta: Array) -> Array:
        """σ²·(1 − φ), for rows of a stratum and a lag."""
        return (
            self.marginal.variances(theta)[:, kinds[:, 0]] * self.complements(theta, kinds[:, 1])[0]
        )

    def _conditional_mean(
        self, batch: Batch, neighbours: Batch, into: Indices, lags: Indices
    ) -> ConditionalMean:
        """`lags` holds those to the neighbour, and to the row's other neighbour."""
        kinds, kind = _distinct(*lags.T)
        scale = np.sqrt(relative_variances(batch)[into] / relative_variances(neighbours))
        return ConditionalMean(neighbours, into, scale, kind, partial(self._multipliers, kinds))

    def _multipliers(self, kinds: Indices, theta: Array, chosen: Indices) -> Array:
        """φ·(1 − χ²)/(1 − φ²χ²), for the neighbour at φ."""
        near, far = kinds[chosen].T
        less, more = self.complements(theta, near)
        return np.asarray((more - less) / 2 * self._share_left(theta, far, near))

    def _variances_between(self, kinds: Indices, theta: Array) -> Array:
        stratum, before, after = kinds.T
        shares = np.multiply(*self.complements(theta, before)) * self._share_left(
            theta, after, before
        )
        return np.asarray(self.marginal.variances(theta)[:, stratum] * shares)

    def _share_left(self, theta: Array, far: Indices, near: Indices) -> Array:
        """(1 − χ²)/(1 − φ²χ²), with χ at the `far` lags."""
        own, both = (self.complements(theta, lags) for lags in (far, _added(far, near)))
        return np.asarray(np.multiply(*own) / np.multiply(*both))


@dataclass(frozen=True, eq=False)
class ForecastErrors(Scatter):
    """New rows' errors, less their conditional mean. With the variogram γ(lag) = σ²·(1 − ρ^lag),

    Cov(eᵢ, eⱼ) = γ(hᵢ + hⱼ) − γ(|tᵢ − tⱼ|),    for horizons h, which are infinite in a new series.
    """

    noise: AutoregressiveNoise
    rows: Batch
    """With no columns."""
    horizons: Indices

    @classmethod
    def of(cls, noise: AutoregressiveNoise, batch: Batch, horizons: Indices) -> "ForecastErrors":
        kinds, kind = _distinct(batch.stratum, _added(horizons, horizons))
        loadings = by_kind(batch, kind, len(kinds))
        rows = _bare(batch, np.arange(len(batch)))
        return cls(loadings, partial(noise.variogram, kinds), noise, rows, horizons)

    def take(self, rows: slice | Indices) -> Self:
        return replace(super().take(rows), rows=self.rows.take(rows), horizons=self.horizons[rows])

    def combine(self, matrix: "sparse.csr_array") -> Scatter:
        entries = matrix.tocoo()
        result, row = (each.astype(np.intp) for each in entries.coords)
        i, j = _pairs(result, self._chain[row])
        covariances = self._covariances(row[i], row[j])
        total = summing(result[i], matrix.shape[0], entries.data[i] * entries.data[j])
        loadings: Any = total @ covariances.loadings
        return Scatter(loadings, covariances.variances)

    def between(self, theta: Array, weights: Array) -> Array:
        (i, j), cov = _pairs(self._chain), np.zeros((len(self.rows),) * 2)
        covariances = self._covariances(i, j)
        cov[i, j] = covariances.loadings @ (weights @ covariances.variances(theta))
        return cov

    def draw(self, theta: Array, rng: np.random.Generator) -> Array:
        """e = φ·e_before + √(1 − φ²)·z, along each chain."""
        earlier, later = replace(self.noise.clock.times(self.rows), series=self._chain).neighbours()
        lags = self.horizons.copy()
        lags[later] = self.noise.steps(self.rows.take(earlier), self.rows.take(later))
        distinct, kind = np.unique(lags, return_inverse=True)
        less, more = (each.T for each in self.noise.complements(theta, distinct))
        errors = np.sqrt(less * more)[kind] * rng.standard_normal((len(lags), len(theta)))
        phi = (more - less) / 2
        for before, row in zip(earlier, later, strict=True):
            errors[row] += phi[kind[row]] * errors[before]
        variances = self.noise.marginal.errors(self.rows, None).scatter.at(theta)
        return np.asarray(errors.T * np.sqrt(variances))

    @property
    def _chain(self) -> Indices:
        """A series' forecasts are one chain, and its other rows another."""
        return _distinct(self.noise.clock.times(self.rows).series, self.horizons == NEVER)[1]

    def _covariances(self, i: Indices, j: Indices) -> Scatter:
        """With a row for each two rows of one chain."""
        lags = np.abs(self.noise.steps(self.rows.take(i), self.rows.take(j)))
        both = np.append(_added(self.horizons[i], self.horizons[j]), lags)
        kinds, kind = _distinct(np.tile(self.rows.stratum[i], 2), both)
        sds = np.sqrt(relative_variances(self.rows))
        near, far = (summing(own, len(kinds), sds[i] * sds[j]).T for own in np.split(kind, 2))
        return Scatter((near - far).tocsr(), partial(self.noise.variogram, kinds))


def _pymc_phi(rho: Tensor, lags: Tensor) -> Tensor:
    """A lag of 0 stands for no neighbour."""
    return (lags > 0) * rho ** (lags + (lags < 1))


def _log_cosh(t: Array) -> Array:
    return np.asarray(np.logaddexp(t, -t) - np.log(2))


def _bare(batch: Batch, rows: Indices) -> Batch:
    """Only what the noise needs of some rows."""
    own = {name: getattr(batch, name) for name in ("weights", "strata", "series", "ticks")}
    return Batch(np.empty((len(batch), 0)), **own).take(rows)


def _added(first: Indices, second: Indices) -> Indices:
    return np.where((first == NEVER) | (second == NEVER), NEVER, first + second)


def _distinct(*columns: Indices | Mask) -> tuple[Indices, Indices]:
    """The distinct rows of some columns, and which of them each row is."""
    code = np.zeros(len(columns[0]), dtype=np.intp)
    for column in columns:
        own, values = pd.factorize(column)
        code = pd.factorize(code * len(values) + own)[0]
    first = np.empty(code.max(initial=-1) + 1, dtype=np.intp)
    first[code] = np.arange(len(code))
    return np.column_stack([column[first] for column in columns]), code


def _pairs(*keys: Indices) -> tuple[Indices, Indices]:
    """Every two places, in either order, that agree in all the keys; and each with itself."""
    code = _distinct(*keys)[1]
    sizes = np.bincount(code)
    if sizes @ sizes > MAX_PAIRS:
        raise ValueError(
            f"These forecasts make {sizes @ sizes:,} correlated pairs, more than the limit of "
            f"{MAX_PAIRS:,}. Use draw(), or fewer rows."
        )
    members = summing(code, len(sizes))
    i, j = (members.T @ members).tocoo().coords
    return i.astype(np.intp), j.astype(np.intp)
