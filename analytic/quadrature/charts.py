"""Coordinates in which to lay a grid over the scales."""

import math

import numpy as np

from linbayes.analytic.rules.density import ScaleDensity
from linbayes.models.data.batch import Array
from linbayes.models.statistics.factor import EPS

#: With no residual to hold σ up, a mode could lie this far below the data's own size.
NOISE_REACH = 30.0


class Sheared:
    """The coordinates of `Conditional`, in which the nodes share the most work."""

    def __init__(self, density: ScaleDensity) -> None:
        self.density, self.sheared = density, density.conditional.sheared

    def __call__(self, y: Array) -> Array:
        """The log density in these coordinates."""
        return self.density(y)

    def nodes(self, y: Array) -> Array:
        """The nodes of `Conditional` at these coordinates."""
        return y

    def log_scale(self, y: Array, k: int) -> Array:
        return self.density.log_scale(y, k)

    def knots(self, k: int) -> list[float]:
        """The values of a log scale at which the density is not smooth in these coordinates."""
        return self.density.scales[k].knots

    def marks(self, k: int) -> list[float]:
        """Values of a coordinate between which every mode lies."""
        density, conditional = self.density, self.density.conditional
        modes, bends = [at for at, _ in density.scales[k].modes], list(density.ranges[k])
        if self.sheared[k]:
            modes = [at - end for at in modes for end in density.noise_range]
        elif conditional.sheared[k]:
            bends = [bend + end for bend, end in zip(bends, density.noise_range, strict=True)]
        elif density.scales[k] is conditional.prior.sigma and not conditional.residual:
            bends.append(bends[0] - NOISE_REACH)
        return modes + bends

    def squeeze(self, y: Array, k: int) -> tuple[Array, Array | float]:
        """A coordinate brought within its scale's support, and the log of the map's slope."""
        return y, 0.0

    def stretch(self, t: Array, k: int) -> Array:
        """The inverse of `squeeze`."""
        return t


class Stretched(Sheared):
    """The logs of the scales, each with its support stretched over the whole line.

    Edges, and σ's plateau toward zero, then run along the axes. The price is a decomposition for
    nearly every node.
    """

    def __init__(self, density: ScaleDensity) -> None:
        super().__init__(density)
        self.sheared = np.zeros_like(self.sheared)
        with np.errstate(divide="ignore"):
            self._ends = [np.log(s.hyperprior.support) / s.power for s in density.scales]

    def __call__(self, y: Array) -> Array:
        x, logs = self.nodes(y), np.empty(len(y))
        order = np.argsort(x[:, 0], kind="stable")
        logs[order] = self.density.without_hyperpriors(x[order])
        for k, scale in enumerate(self.density.scales):
            t, log_slope = self.squeeze(y[:, k], k)
            logs += scale.log_density(t) + log_slope
        return logs

    def nodes(self, y: Array) -> Array:
        t = np.column_stack([self.log_scale(y, k) for k in range(y.shape[1])])
        return self.density.conditional.shear(t)

    def log_scale(self, y: Array, k: int) -> Array:
        return self.squeeze(y[:, k], k)[0]

    def knots(self, k: int) -> list[float]:
        return [at for at in super().knots(k) if np.abs(at - self._ends[k]).min() > 1e-12]

    def marks(self, k: int) -> list[float]:
        return super().marks(k) + [
            e + step for e in self._ends[k] if math.isfinite(e) for step in (-3, 3)
        ]

    def squeeze(self, y: Array, k: int) -> tuple[Array, Array | float]:
        low, high = self._ends[k]
        below, above = np.logaddexp(0, low - y), np.logaddexp(0, y - high)
        margin = (
            4 * EPS * (1 + np.abs(self._ends[k]).max(initial=0, where=np.isfinite(self._ends[k])))
        )
        t = np.clip(y + below - above, low + margin, high - margin)
        return t, np.log(-np.expm1(low - high)) - below - above

    def stretch(self, t: Array, k: int) -> Array:
        low, high = self._ends[k]
        below, above = (np.log(np.maximum(-np.expm1(gap), 1e-300)) for gap in (low - t, t - high))
        return np.asarray(t + below - above)
