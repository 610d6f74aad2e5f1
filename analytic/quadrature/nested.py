"""Nested adaptive integration over the scales: the method that copes with any hyperprior.

Each line has its own panels, because an edge or a narrow peak of α's hyperprior crosses the
coordinates (log α/σ, log σ) on a diagonal.
"""

import math

import numpy as np

from linbayes.analytic.quadrature.breaks import Nesting
from linbayes.analytic.quadrature.chebyshev_cdf import Marginals
from linbayes.analytic.quadrature.panels import (
    DEPTH,
    EDGE_DEPTH,
    MAX_GAP,
    TOLERANCE,
    Highest,
    Integral,
    Integrals,
    LineNodes,
    Values,
    integrate_lines,
)
from linbayes.analytic.rules.density import Density
from linbayes.analytic.rules.failure import not_converged
from linbayes.analytic.rules.rule import Nodes, relative_error
from linbayes.models.types import Array, Indices

MAX_LINES = 2048
PROFILE_REACH = 200

#: Integrals that cannot be had to this relative error are refused.
MAX_ERROR = 1e-3


class Nested:
    """The integral of the density, with the log of scale `outer` outermost.

    A `guide`, the nodes of a finished integral of the same density, spares the search for its mass.
    """

    def __init__(
        self,
        density: Density,
        outer: int | None = None,
        guide: Nodes | None = None,
    ) -> None:
        self.density = density
        self.nesting = Nesting(density, outer, guide)
        self.highest = [Highest() for _ in density.hyperparameters]
        #: For each scale, the highest log integrand seen near each whole value of its log.
        self._profiles: Array | None = None

    def integral_for_moments(self, powers: list[int]) -> Integral:
        """With nodes for these powers of the scales too, which can lie far beyond the mass."""
        orders, centres = np.array(powers), np.arange(-PROFILE_REACH, PROFILE_REACH + 1)
        self._profiles = np.full((len(orders), len(centres)), -np.inf)
        found = self.integral()
        profiles = self._profiles - self._profiles.max()
        raised = profiles + orders[:, None] * centres
        heights = raised.max(axis=1)
        # No moment draws on a place where the density itself was all but dropped.
        if not np.any((profiles < 6 - DEPTH) & (raised > heights[:, None] - 27)):
            moments = found.nodes.estimators @ np.exp(orders * found.nodes.theta - heights)
            if relative_error(moments).max() < MAX_GAP / 10:
                return found

        def envelope(theta: Array) -> Array:
            return np.asarray(np.logaddexp.reduce(orders * theta - heights, axis=1, initial=0.0))

        wider = Nested(self.density.tilted(envelope)).integral()
        gap = abs(wider.log_mass - found.log_mass)
        if gap > 10 * (wider.error + found.error + TOLERANCE):
            raise not_converged()
        return wider._replace(error=wider.error + gap)

    def integral(self) -> Integral:
        """Nodes that suit the tilted density, with weights for the density without its tilt."""
        result = self._whole(keep_nodes=True)
        nodes = _joined(result.nodes)
        if not len(nodes.x):
            raise not_converged()
        order = np.lexsort(nodes.x.T[::-1])
        _, x, log_density, log_weight, coarse = LineNodes._make(array[order] for array in nodes)
        theta = self.nesting.theta(x)
        edge = log_density < log_density.max() - EDGE_DEPTH
        log_weight = log_weight - result.logs[0]
        if self.density.tilt is not None:
            log_weight -= self.density.tilt(theta)
        weights = np.exp(log_weight - log_weight.max())
        log_mass = result.logs[0] + log_weight.max() + math.log(weights.sum())
        weights /= weights.sum()
        if weights[~self.density.resolves(theta)].sum() > 1e-12:
            raise not_converged()
        used = weights > 0
        theta, weights, check, on_edge = (
            array[used] for array in (theta, weights, weights * coarse, weights * edge)
        )
        kept = Nodes(theta, weights, check, on_edge, MAX_GAP)
        return Integral(kept, float(log_mass), float(result.errors[0]))

    def log_integral(self) -> float:
        return float(self._whole().logs[0])

    def marginal(self) -> Marginals:
        """The distribution of the outermost coordinate."""
        return Marginals(self._whole(for_cdf=True))

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """Independent nodes, each coordinate by inverting its CDF given the ones before."""
        x = self.marginal().quantile(rng.random(n))[:, None]
        while x.shape[1] < len(self.highest):
            parts = np.array_split(x, math.ceil(n / 256))
            given = (Marginals(self._lines(part)) for part in parts)
            drawn = [m.quantile(rng.random(len(m)), np.arange(len(m))) for m in given]
            x = np.column_stack([x, np.concatenate(drawn)])
        return self.nesting.theta(x)

    def _whole(self, keep_nodes: bool = False, for_cdf: bool = False) -> Integrals:
        result = self._lines(np.empty((1, 0)), keep_nodes, for_cdf)
        if not (np.isfinite(result.logs[0]) and result.errors[0] < MAX_ERROR):
            raise not_converged()
        return result

    def _lines(self, outer: Array, keep_nodes: bool = False, for_cdf: bool = False) -> Integrals:
        """Integrate over the remaining coordinates, for each row of the `outer` ones."""
        level = outer.shape[1]

        def integrand(line: Indices, points: Array) -> Values:
            x = np.empty((*points.shape, level + 1))
            x[:, :, :level], x[:, :, level] = outer[line, None], points
            x = x.reshape(-1, level + 1)
            if level + 1 == len(self.highest):
                return Values(self._log_integrand(x).reshape(points.shape))
            logs, errors, nodes = np.empty(len(x)), np.empty(len(x)), []
            for start in range(0, len(x), MAX_LINES):
                part = slice(start, start + MAX_LINES)
                inner = self._lines(x[part], keep_nodes)
                logs[part], errors[part] = inner.logs, inner.errors
                nodes += [piece._replace(owner=piece.owner + start) for piece in inner.nodes]
            joined = _joined(nodes) if keep_nodes else None
            return Values(logs.reshape(points.shape), errors.reshape(points.shape), joined)

        breaks = self.nesting.breaks(outer)
        magnitude = 1 + np.abs(outer).max(initial=0.0) + np.abs(self.density.ranges[-1]).max()
        return integrate_lines(
            integrand, breaks, self.highest[level],
            magnitude=magnitude, keep_nodes=keep_nodes, for_cdf=for_cdf,
        )  # fmt: skip

    def _log_integrand(self, coordinates: Array) -> Array:
        theta = self.nesting.theta(coordinates)
        logs = self.density(theta)
        if self._profiles is not None:
            for k, profile in enumerate(self._profiles):
                t = theta[:, k].clip(-PROFILE_REACH, PROFILE_REACH)
                np.maximum.at(profile, (t + (PROFILE_REACH + 0.5)).astype(np.intp), logs)
        return logs


def _joined(pieces: list[LineNodes]) -> LineNodes:
    return LineNodes._make(np.concatenate(arrays) for arrays in zip(*pieces, strict=True))
