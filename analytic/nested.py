"""Nested adaptive integration over the scales: the method that copes with any hyperprior.

Each line has its own panels, because an edge or a narrow peak of α's hyperprior crosses the
coordinates (log α/σ, log σ) on a diagonal.
"""

import math
from collections.abc import Callable

import numpy as np

from linbayes.analytic.conditional import MAX_LOG_RATIO
from linbayes.analytic.marginal import Marginals
from linbayes.analytic.panels import Highest, Integrals, Nodes, Values, integrate_lines
from linbayes.analytic.rule import EDGE_DEPTH, Rule, not_converged
from linbayes.analytic.scale_density import ScaleDensity
from linbayes.models.batch import Array, Indices

#: This far past every bend, the log density is a straight line to within rounding.
REACH = 40.0

#: The widest first panel where the density bends, so that no second mode slips between nodes.
CORE_PANEL = 12.0

#: A hyperprior's peak narrower than this gets a break of its own.
NARROW = 0.2

MAX_LINES = 2048

#: Integrals that cannot be had to this relative error are refused.
MAX_ERROR = 1e-3

Tilt = Callable[[Array], Array]


class Nested:
    """The integral of the density, times exp(`tilt`), with the log of scale `outer` outermost."""

    def __init__(self, density: ScaleDensity, tilt: Tilt | None = None, outer: int | None = None):
        self.density, self.tilt = density, tilt
        count = len(density.scales)
        self.order = sorted(range(count), key=lambda k: k != outer)
        # Shearing is worth it only where log σ is innermost.
        self.sheared = density.conditional.sheared & (self.order[-1] == count - 1)
        if outer is not None:
            self.sheared[outer] = False
        self.highest = [Highest() for _ in range(count)]

    def rule(self) -> Rule:
        result = self._whole(keep_nodes=True)
        nodes = _joined(result.nodes)
        order = np.lexsort(nodes.x.T[::-1])
        _, x, log_density, log_weight, coarse = Nodes._make(array[order] for array in nodes)
        edge = log_density < log_density.max() - EDGE_DEPTH
        log_weight = log_weight - result.logs[0]
        if self.tilt is not None:
            log_weight -= self.tilt(x)
        weights = np.exp(log_weight - log_weight.max())
        log_mass = result.logs[0] + log_weight.max() + math.log(weights.sum())
        weights /= weights.sum()
        # As σ vanishes the evidence can level off, but not beyond the ratios that are resolved.
        unresolved = (x[:, :-1] > MAX_LOG_RATIO - 10).any(axis=1) | (x[:, -1] < 10 - MAX_LOG_RATIO)
        if self.density.conditional.sigma_unknown and weights[unresolved].sum() > 1e-12:
            raise not_converged()
        used = weights > 0
        arrays = (array[used] for array in (x, weights, weights * coarse, weights * edge))
        return Rule(*arrays, float(log_mass), float(result.errors[0]))  # type: ignore[call-arg]

    def log_integral(self) -> float:
        return float(self._whole().logs[0])

    def marginal(self) -> Marginals:
        """The distribution of the outermost coordinate."""
        return Marginals(self._whole(for_cdf=True))

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """Independent nodes, each coordinate by inverting its CDF given the ones before."""
        x = self.marginal().quantile(rng.random(n))[:, None]
        while x.shape[1] < len(self.order):
            parts = np.array_split(x, math.ceil(n / 256))
            given = (Marginals(self._lines(part)) for part in parts)
            drawn = [m.quantile(rng.random(len(m)), np.arange(len(m))) for m in given]
            x = np.column_stack([x, np.concatenate(drawn)])
        return x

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
            if level + 1 == len(self.order):
                return Values(self._log_integrand(x).reshape(points.shape))
            logs, errors, nodes = np.empty(len(x)), np.empty(len(x)), []
            for start in range(0, len(x), MAX_LINES):
                part = slice(start, start + MAX_LINES)
                inner = self._lines(x[part], keep_nodes)
                logs[part], errors[part] = inner.logs, inner.errors
                nodes += [piece._replace(owner=piece.owner + start) for piece in inner.nodes]
            joined = _joined(nodes) if keep_nodes else None
            return Values(logs.reshape(points.shape), errors.reshape(points.shape), joined)

        breaks = self._breaks(outer)
        magnitude = 1 + float(np.abs(outer).max(initial=0.0))
        return integrate_lines(
            integrand, breaks, self.highest[level],
            magnitude=magnitude, keep_nodes=keep_nodes, for_cdf=for_cdf,
        )  # fmt: skip

    def _log_integrand(self, coordinates: Array) -> Array:
        x = coordinates[:, np.argsort(self.order)]
        unsheared = self.density.conditional.sheared & ~self.sheared
        if unsheared.any():
            x = x - x[:, -1:] * unsheared
        logs = self.density(x)
        return logs if self.tilt is None else logs + self.tilt(x)

    def _breaks(self, outer: Array) -> Array:
        k, density = self.order[outer.shape[1]], self.density
        of_sigma = density.conditional.sigma_unknown and k == len(self.order) - 1
        marks = self._sigma_marks(outer) if of_sigma else self._own_marks(k, len(outer))
        bends = np.tile(density.ranges[k], (len(outer), 1))
        if self.sheared[k]:
            marks = marks.less(self._sigma_marks(outer))
        elif density.conditional.sheared[k]:
            bends += outer[:, :1] if self.order[0] == len(self.order) - 1 else density.noise_range
        core = np.hstack([bends, marks.sharp, marks.soft])
        low, high = core.min(axis=1, keepdims=True) - 2, core.max(axis=1, keepdims=True) + 2
        pieces = math.ceil((high - low).max() / CORE_PANEL)
        reaches = {REACH, max(REACH, 10 * marks.width)}
        ends = [end for reach in reaches for end in (low - reach, high + reach)]
        even = low + (high - low) * np.linspace(0, 1, pieces + 1)
        return np.sort(np.hstack([even, marks.sharp, *ends]), axis=1)

    def _own_marks(self, k: int, count: int) -> "_Marks":
        scale = self.density.scales[k]
        sharp = [*scale.knots, *(at for at, width in scale.modes if width < NARROW)]
        soft = [at for at, _ in scale.modes] + sharp
        width = max((width for _, width in scale.modes), default=0.0)
        return _Marks(np.tile(sharp, (count, 1)), np.tile(soft, (count, 1)), width)

    def _sigma_marks(self, outer: Array) -> "_Marks":
        """Where, along log σ, the data and the hyperpriors of the outer coordinates bend."""
        marks = self._own_marks(len(self.order) - 1, len(outer))
        bends = np.tile(self.density.noise_range, (len(outer), 1))
        marks = marks.joined(_Marks(bends[:, :0], bends, 0.0))
        for column, k in enumerate(self.order[: outer.shape[1]]):
            if self.sheared[k]:
                at = outer[:, [column]]
                marks = marks.joined(self._own_marks(k, len(outer)).less(_Marks(at, at, 0.0)))
        return marks


class _Marks:
    """For each line, the points that need a break, and those that only belong within its core."""

    def __init__(self, sharp: Array, soft: Array, width: float) -> None:
        self.sharp, self.soft, self.width = sharp, soft, width

    def joined(self, other: "_Marks") -> "_Marks":
        sharp, soft = np.hstack([self.sharp, other.sharp]), np.hstack([self.soft, other.soft])
        return _Marks(sharp, soft, max(self.width, other.width))

    def less(self, other: "_Marks") -> "_Marks":
        def differences(a: Array, b: Array) -> Array:
            return (a[:, :, None] - b[:, None]).reshape(len(a), a.shape[1] * b.shape[1])

        sharp, soft = differences(self.sharp, other.sharp), differences(self.soft, other.soft)
        return _Marks(sharp, soft, max(self.width, other.width))


def _joined(pieces: list[Nodes]) -> Nodes:
    return Nodes._make(np.concatenate(arrays) for arrays in zip(*pieces, strict=True))
