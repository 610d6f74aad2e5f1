"""Panels within panels: the method that copes with any hyperprior, and with several modes.

The integrand of each coordinate is the integral over the later ones, on panels of its own. Its
errors count as the outer panels' noise, so the outermost line's error is that of the whole.

A moment can lie far beyond the mass. If its own gap is too large, the density is integrated
again, times 1 + each moment's integrand. The gap between the two masses then joins the error.
"""

import math

import numpy as np
from scipy.special import softmax

from linbayes.analytic.quadrature.breaks import NestedCoordinates
from linbayes.analytic.quadrature.chebyshev_cdf import Marginals
from linbayes.analytic.quadrature.panels import (
    AGREEMENT,
    DEPTH,
    Highest,
    Integral,
    Integrals,
    LineNodes,
    Values,
    checked_nodes,
)
from linbayes.analytic.rules.density import Density
from linbayes.analytic.rules.failure import not_converged
from linbayes.analytic.rules.rule import relative_error
from linbayes.models.types import Array, Indices

#: So many lines are integrated at once, about half a million nodes; an eighth to keep their CDFs.
MAX_LINES = 2048

#: The whole values of a coordinate, as far as the solvers resolve them.
BINS = np.arange(-200, 201)

#: A share of an integral that is too small to count: a thousandth of `AGREEMENT`.
NEGLIGIBLE = AGREEMENT / 1000

#: A panel is accepted by its share of the mass, and may hold far more of a moment. So the moments'
#: gaps count as error too, up to half the 1e-8 that is promised.
MAX_MOMENT_ERROR = 5e-9

#: A bin within this many nats of the panels' `DEPTH` has lost some of its nodes.
NEARLY_DROPPED = 6.0

#: Rounding alone can take the error past `AGREEMENT`. Past this it would decide the answer.
MAX_ERROR = 1e-3


class Nested:
    """The integral of the density, with coordinate number `outer` outermost."""

    def __init__(self, density: Density, outer: int | None = None) -> None:
        self.density, self.coordinates = density, NestedCoordinates(density, outer)
        self.highest = [Highest() for _ in density.hyperparameters]
        #: For each coordinate, the highest log density that was seen in each of the `BINS`.
        self._profiles: Array | None = None

    def integral_for_moments(self, powers: list[int]) -> Integral:
        """With nodes for these powers of each eᵗ too."""
        self._profiles = np.full((len(powers), len(BINS)), -np.inf)
        found = self.integral()
        of_mass = self._profiles - self._profiles.max()
        of_moments = of_mass + np.outer(powers, BINS)
        heights = of_moments.max(axis=1)
        counting = of_moments > heights[:, None] + math.log(NEGLIGIBLE)
        if not (counting & (of_mass < NEARLY_DROPPED - DEPTH)).any():
            sums = found.nodes.estimators @ np.exp(found.nodes.theta * powers - heights)
            if (error := float(relative_error(sums).max())) < MAX_MOMENT_ERROR:
                return found._replace(error=max(found.error, error))

        def envelope(theta: Array) -> Array:
            return np.asarray(np.logaddexp.reduce(theta * powers - heights, axis=1, initial=0.0))

        wider = Nested(self.density.tilted(envelope)).integral()
        nodes, log_ratio = wider.nodes.times(-envelope(wider.nodes.theta))
        gap = abs(wider.log_mass + log_ratio - found.log_mass)
        if gap > 10 * (wider.error + found.error + AGREEMENT):  # one of them has missed a mode
            raise not_converged()
        return Integral(nodes, wider.log_mass + log_ratio, wider.error + gap)

    def integral(self) -> Integral:
        whole = self._whole(keep_nodes=True)
        if not len((nodes := _joined(whole.nodes)).x):
            raise not_converged()
        order = np.lexsort(nodes.x.T[::-1])  # so that neighbours share the solver's work
        _, x, log_density, logs, coarse = LineNodes._make(array[order] for array in nodes)
        theta, weights = self.coordinates.theta(x), softmax(logs)
        if weights[~self.density.resolves(theta)].sum() > NEGLIGIBLE:
            raise not_converged()
        found = checked_nodes(theta, weights, weights * coarse, log_density)
        return Integral(found, float(whole.logs[0]), float(whole.errors[0]))

    def marginal(self) -> Marginals:
        """The distribution of the outermost coordinate."""
        return Marginals(self._whole(for_cdf=True))

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """Independent nodes, each coordinate by inverting its CDF given the ones before."""
        x = self.marginal().quantile(rng.random(n))[:, None]
        while x.shape[1] < len(self.highest):
            parts = np.array_split(x, math.ceil(8 * n / MAX_LINES))
            given = (Marginals(self._lines(part)) for part in parts)
            drawn = [m.quantile(rng.random(len(m)), np.arange(len(m))) for m in given]
            x = np.column_stack([x, np.concatenate(drawn)])
        return self.coordinates.theta(x)

    def _whole(self, keep_nodes: bool = False, for_cdf: bool = False) -> Integrals:
        whole = self._lines(np.empty((1, 0)), keep_nodes, for_cdf)
        if not (np.isfinite(whole.logs[0]) and whole.errors[0] < MAX_ERROR):
            raise not_converged()
        return whole

    def _lines(self, outer: Array, keep_nodes: bool = False, for_cdf: bool = False) -> Integrals:
        """Integrate over the remaining coordinates, for each row of the `outer` ones."""
        level = outer.shape[1]

        def integrand(line: Indices, points: Array) -> Values:
            x = np.empty((*points.shape, level + 1))
            x[:, :, :level], x[:, :, level] = outer[line, None], points
            x = x.reshape(-1, level + 1)
            if level + 1 == len(self.highest):
                theta = self.coordinates.theta(x)
                logs, errors, nodes = self._log_density(theta), self.density.scatter(theta), None
            else:
                logs, errors, nodes = self._inner(x, keep_nodes)
            return Values(logs.reshape(points.shape), errors.reshape(points.shape), nodes)

        magnitude = 1 + np.abs(outer).max(initial=0.0) + np.abs(self.density.ranges[-1]).max()
        return Integrals(
            integrand, self.coordinates.breaks(outer), self.highest[level],
            magnitude=magnitude, keep_nodes=keep_nodes, for_cdf=for_cdf,
        )  # fmt: skip

    def _inner(self, outer: Array, keep_nodes: bool) -> tuple[Array, Array, LineNodes | None]:
        (logs, errors), nodes = np.empty((2, len(outer))), []
        for start in range(0, len(outer), MAX_LINES):
            part = slice(start, start + MAX_LINES)
            inner = self._lines(outer[part], keep_nodes)
            logs[part], errors[part] = inner.logs, inner.errors
            nodes += [piece._replace(owner=piece.owner + start) for piece in inner.nodes]
        return logs, errors, _joined(nodes) if keep_nodes else None

    def _log_density(self, theta: Array) -> Array:
        logs = self.density(theta)
        if self._profiles is not None:
            for profile, t in zip(self._profiles, theta.T, strict=True):
                np.maximum.at(profile, (t.clip(*BINS[[0, -1]]) + 0.5 - BINS[0]).astype(int), logs)
        return logs


def _joined(pieces: list[LineNodes]) -> LineNodes:
    return LineNodes._make(np.concatenate(arrays) for arrays in zip(*pieces, strict=True))
