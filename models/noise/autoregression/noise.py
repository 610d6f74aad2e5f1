"""Errors that follow a stationary AR(1): those h steps apart have the correlation φ = ρʰ.

The chain is Markov, so its density needs only neighbours (a, b). In units of each error's sd,

    eᵀΩ⁻¹e = Σ_ends e²/2 + Σ_pairs [(1 − φ)/(1 + φ)·((a + b)/2)² + (1 + φ)/(1 − φ)·((b − a)/2)²],

    log |Ω| = Σ_pairs log(1 − φ²).

This is the sum of squares of Prais and Winsten, "Trend Estimators and Serial Correlation" (1954),
rearranged so that no term is negative. Where σ changes within a pair, its rows cannot be summed
before θ is known. With s = φ/(1 − φ²), its term is then, in the units of y,

    Σ_{a, b} [(1 − φ)/(1 + φ) + 2s·(1 − σ/σ_other)] · e²/2σ²  +  4s/(σ_a·σ_b) · ((b − a)/2)².
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from linbayes.models.array_api import namespace
from linbayes.models.data.batch import Batch, concatenate
from linbayes.models.data.noise_columns import ErrorStructure
from linbayes.models.data.times import Clock
from linbayes.models.design.base import Design
from linbayes.models.noise.autoregression.statistics import GAP, OTHER, SIGN, SeriesStatistics
from linbayes.models.noise.base import (
    MAX_LOG,
    IndependentNoise,
    Noise,
    Tensor,
    Tensors,
    by_kind,
    of_strata,
    relative_variances,
)
from linbayes.models.noise.correlated_errors import CorrelatedErrors, bare, distinct
from linbayes.models.priors.correlated import ErrorCorrelation
from linbayes.models.priors.hyperparameters import Hyperparameter
from linbayes.models.scatter import ConditionalMean, Errors, Scatter, summing
from linbayes.models.statistics.factor import PartKinds, Statistics
from linbayes.models.statistics.parts import Parts
from linbayes.models.statistics.reduce import Reduce
from linbayes.models.types import Array, Indices

#: The lag to a neighbour that does not exist: φ is 0.
NEVER = -1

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


#: Uniform on (−1, 1).
RHO = ErrorCorrelation("rho", 1.0)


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
        # Earlier files have no `OTHER`, since each series kept one σ.
        parts = {key + key[:1] * (len(key) == OTHER): part for key, part in parts.items()}
        strata = range(len(design.strata) or 1)
        if (
            design.clock is None
            or kept is None
            or any(key[GAP] < 0 or key[OTHER] not in strata for key in parts)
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
        xp, sign, other = namespace(t), kinds.keys[:, SIGN], kinds.keys[:, OTHER]
        less, more = complements(t[:, 0], self.lags(kinds))
        ratios: Array = xp.where(sign < 0, more / less, less / more)
        if (changing := other != kinds.stratum).any():
            logs, s = self.marginal.log_sigmas(t[:, 1:]), (1 / less - 1 / more) / 2
            excess = xp.expm1(logs[:, kinds.stratum] - logs[:, other])
            ratios = xp.where(changing & (sign < 0), 4 * s * (1 + excess), ratios - 2 * s * excess)
        return self.marginal.precisions(t[:, 1:], kinds) * ratios

    def log_determinant(self, t: Array, kinds: PartKinds) -> Array:
        less, more = complements(t[:, 0], self.lags(kinds))
        own: Array = namespace(t).log(less * more) @ kinds.n
        return own + self.marginal.log_determinant(t[:, 1:], kinds)

    def lags(self, kinds: PartKinds) -> Indices:
        """In steps, for each part."""
        return np.where(kinds.keys[:, GAP] == 0, NEVER, kinds.keys[:, GAP] // self.step)

    def estimate(self, squares: Array, kinds: PartKinds) -> Array:
        """One step apart, sums have (1 + ρ)/(1 − ρ) = e²ᵗ times the variance of differences."""
        adjacent = squares * (self.lags(kinds) == 1)
        differences = adjacent @ (kinds.keys[:, SIGN] < 0)
        sums = adjacent @ (kinds.n > 0) - differences
        t = np.log(sums / differences) / 2 if sums > 0 < differences else 0.0
        most = np.log(kinds.n.sum()) / 2
        return np.append(np.clip(t, -most, most), self.marginal.estimate(squares, kinds))

    @property
    def log_sd_inflation(self) -> Callable[[Array], Array]:
        """The innovations' sd is σ·√(1 − ρ²)."""
        return _log_cosh

    def neighbours(
        self, batch: Batch, fitted: Statistics, batches: Callable[[], Iterator[Batch]]
    ) -> Batch | None:
        """The fitted rows on either side of each row. Forecasts alone need no pass."""
        times, found = self.clock.times(batch), list[Batch]()
        assert fitted.kept is not None
        if (self.clock.times(fitted.kept).around(times)[1] < 0).all():
            return None
        with suppress(ValueError, OSError):  # `prediction_notes` says what then remains
            for rows in batches():
                rows = concatenate([*found, replace(rows, labels=None)])
                nearest = np.unique(self.clock.times(rows).around(times))
                found = [replace(rows.take(nearest[nearest >= 0]), labels=None)]
            return found[0]
        return None

    def errors(self, batch: Batch, fitted: Statistics | None) -> Errors:
        """Given the fitted rows on either side. A row with neither is of a new series."""
        if batch.series is None:
            return self.marginal.errors(batch, fitted)
        known, sides = self._sides(batch, fitted)
        lags, conditional_mean = self._given(batch, known, sides)
        chain = distinct(batch.series, *sides)[1]
        alone = self._between(batch, lags)
        scatter = SeriesErrors(alone.loadings, alone.variances, bare(batch), chain, lags.T, self)
        return Errors(scatter, conditional_mean)

    def errors_given_others(self, batch: Batch) -> Errors:
        earlier, later = self.clock.times(batch).neighbours()
        sides = np.full((2, len(batch)), -1)
        sides[0, later], sides[1, earlier] = earlier, later
        lags, conditional_mean = self._given(batch, batch, sides)
        return Errors(self._between(batch, lags), conditional_mean)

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
        apart = (self._sides(batch, fitted)[1] < 0).all(axis=0)
        if not apart.any():
            return []
        note = (
            f"{apart.sum():,} of the rows are predicted as in a new series, with no regard to the "
            "fitted residuals"
        )
        if batch.neighbours is None and (self.clock.times(batch).series[apart] >= 0).any():
            return [
                f"{note}. To fill a gap takes the fitted rows, which are absent or have changed: "
                "fit again, or save with rows=True."
            ]
        return [f"{note}, since their series is new or their time was fitted."]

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
        sign, other = kinds.keys[:, SIGN], kinds.keys[:, OTHER]
        ratio = of_strata(variables["sigma"], kinds.stratum) / of_strata(variables["sigma"], other)
        # A pair's term is [(1 + φ²)(a² + b²)/2 − 2φ·ab]/(1 − φ²), in units of each row's σ. A part
        # holds so many times 2ab: either of a² + b² − (b − a)² and ((a + b)² − (b − a)²)/2.
        counted, changing = kinds.n > 0, abs(other - kinds.stratum) > 0
        products = 2 * sign + changing * (2 * counted - 2 * (sign < 0))
        weighted = squares * (counted * (1 + phi**2) - phi * ratio * products) / (1 - phi**2)
        log_determinant = (kinds.n * (-(phi**2)).log1p()).sum()
        return self.marginal.pymc_log_likelihood(variables, weighted, kinds) - log_determinant / 2

    def _previous(self, batch: Batch) -> tuple[Indices, Indices]:
        """The row before each in its series, and the steps to it. A first row is its own."""
        times, previous = self.clock.times(batch), np.arange(len(batch))
        earlier, later = times.neighbours()
        previous[later] = earlier
        return previous, (times.ticks - times.ticks[previous]) // self.step

    def steps(self, first: Batch, second: Batch) -> Indices:
        """Between rows of one series, in either order; or an error if they are not whole."""
        ours, theirs = self.clock.times(first), self.clock.times(second)
        steps, rest = np.divmod(np.abs(theirs.ticks - ours.ticks), self.step)
        if rest.any():
            at = int(rest.argmax())
            shown = self.clock.show(theirs.series[at], ours.ticks[at], theirs.ticks[at])
            raise ValueError(
                f"{self.clock.column} went in steps of {self.clock.span(self.step)} in the fit, "
                f"but {shown} are not whole steps apart. Predict at those steps, or with "
                "groups=False, which takes no account of time."
            )
        return np.asarray(steps)

    def complements(self, theta: Array, lags: Indices) -> tuple[Array, Array]:
        return complements(self.own(theta)[:, 0].clip(-MAX_LOG / 2, MAX_LOG / 2), lags)

    def variogram(self, kinds: Indices, theta: Array) -> Array:
        """σ·σ′·γ, for rows of two strata, a lag and a span; see `SeriesErrors`."""
        first, second, lag, span = kinds.T
        twice, sds = _added(span, span), np.sqrt(self.marginal.variances(theta))
        rest = np.where(span == NEVER, NEVER, twice - lag)
        own, of_rest, whole = (self.complements(theta, each)[0] for each in (lag, rest, twice))
        return np.asarray(sds[:, first] * sds[:, second] * own * (of_rest / whole))

    def bridge(self, theta: Array, near: Indices, far: Indices) -> tuple[Array, Array]:
        """For an error of sd 1 between neighbours at φ (`near`) and χ: the first one's share in
        its mean, φ·(1 − χ²)/(1 − φ²χ²); and its variance, (1 − φ²)(1 − χ²)/(1 − φ²χ²).
        """
        less, more = self.complements(theta, near)
        own, both = (self.complements(theta, lags) for lags in (far, _added(far, near)))
        share = np.multiply(*own) / np.multiply(*both)
        return (more - less) / 2 * share, less * more * share

    def _sides(self, batch: Batch, fitted: Statistics | None) -> tuple[Batch, Indices]:
        """Some fitted rows; and which of them come next before and after each row, or −1."""
        if fitted is None or fitted.kept is None:
            return batch, np.full((2, len(batch)), -1)
        known = batch.neighbours or fitted.kept
        before, after = sides = self.clock.times(known).around(self.clock.times(batch))
        # Before its series' last row, a row may have nearer neighbours than those that were kept.
        apart = (after >= 0) if batch.neighbours is None else (after == before)
        return known, np.where(apart, -1, sides)

    def _given(
        self, batch: Batch, known: Batch, sides: Indices
    ) -> tuple[Indices, ConditionalMean | None]:
        """The steps to the `known` rows on either side of each row, and its mean given those."""
        lags, (side, into) = np.full(sides.shape, NEVER), np.nonzero(sides >= 0)
        if not len(into):
            return lags, None
        neighbours, rows = known.take(sides[side, into]), bare(batch).take(into)
        lags[side, into] = self.steps(neighbours, rows)
        kinds, kind = distinct(
            rows.stratum, neighbours.stratum, lags[side, into], lags[1 - side, into]
        )
        scale = np.sqrt(relative_variances(rows) / relative_variances(neighbours))
        multipliers = partial(self._multipliers, kinds)
        return lags, ConditionalMean(neighbours, into, scale, kind, multipliers)

    def _multipliers(self, kinds: Indices, theta: Array, chosen: Indices) -> Array:
        own, other, near, far = kinds[chosen].T
        sds = np.sqrt(self.marginal.variances(theta))
        return np.asarray(sds[:, own] / sds[:, other] * self.bridge(theta, near, far)[0])

    def _between(self, batch: Batch, lags: Indices) -> Scatter:
        """Each row's variance, given its neighbours at these `lags`."""
        kinds, kind = distinct(batch.stratum, *lags)
        return Scatter(by_kind(batch, kind, len(kinds)), partial(self._variances, kinds))

    def _variances(self, kinds: Indices, theta: Array) -> Array:
        stratum, before, after = kinds.T
        shares = self.bridge(theta, before, after)[1]
        return np.asarray(self.marginal.variances(theta)[:, stratum] * shares)


@dataclass(frozen=True, eq=False)
class SeriesErrors(CorrelatedErrors):
    """A chain lies between two fitted rows, T steps apart. `given` holds the steps to each.

        Cov(eᵢ, eⱼ) = σᵢσⱼ·[γ(hᵢ + hⱼ) − γ(|tᵢ − tⱼ|)],    γ(l) = (1 − ρˡ)(1 − ρ²ᵀ⁻ˡ)/(1 − ρ²ᵀ),

    for the steps h to either one. T is infinite if one is lacking, and h too if both are.
    """

    noise: AutoregressiveNoise

    def covariances(self, i: Indices, j: Indices) -> Scatter:
        before, after = self.given.T
        horizons, strata = np.where(before == NEVER, after, before), self.rows.stratum
        lags = self.noise.steps(self.rows.take(i), self.rows.take(j))
        kinds, kind = distinct(
            np.tile(strata[i], 2),
            np.tile(strata[j], 2),
            np.append(_added(horizons[i], horizons[j]), lags),
            np.tile(_added(before, after)[i], 2),
        )
        sds = np.sqrt(relative_variances(self.rows))
        near, far = (summing(own, len(kinds), sds[i] * sds[j]).T for own in np.split(kind, 2))
        return Scatter((near - far).tocsr(), partial(self.noise.variogram, kinds))

    def draw(self, theta: Array, rng: np.random.Generator) -> Array:
        """Along each chain, each given the one before it and the fitted row after it."""
        earlier, later = replace(self.noise.clock.times(self.rows), series=self.chain).neighbours()
        before, after = self.given.T.copy()
        before[later] = self.noise.steps(self.rows.take(earlier), self.rows.take(later))
        kinds, kind = distinct(before, after)
        shares, variances = (each.T for each in self.noise.bridge(theta, *kinds.T))
        errors = np.sqrt(variances)[kind] * rng.standard_normal((len(kind), len(theta)))
        for previous, row in zip(earlier, later, strict=True):
            errors[row] += shares[kind[row]] * errors[previous]
        marginal = self.noise.marginal.errors(self.rows, None).scatter.at(theta)
        return np.asarray(errors.T * np.sqrt(marginal))


def _pymc_phi(rho: Tensor, lags: Tensor) -> Tensor:
    """A lag of 0 stands for no neighbour."""
    return (lags > 0) * rho ** (lags + (lags < 1))


def _log_cosh(t: Array) -> Array:
    return np.asarray(np.logaddexp(t, -t) - np.log(2))


def _added(first: Indices, second: Indices) -> Indices:
    return np.where((first == NEVER) | (second == NEVER), NEVER, first + second)
