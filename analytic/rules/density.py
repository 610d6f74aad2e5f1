"""The unnormalised posterior of the log scales: its values, where it varies, and its tails."""

import math
from collections.abc import Callable
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from linbayes.analytic.gaussian.spectral.chain import Conditional
from linbayes.models.data.batch import Array

#: With more blocks than this, not every combination of them is tested for propriety.
MAX_COMBINED = 7

Tilt = Callable[[Array], Array]


class Ray(NamedTuple):
    """Some scales growing (+1) or shrinking (−1) together, and how fast the log density falls."""

    direction: Array
    rate: float


class ScaleDensity:
    """Times exp(`tilt`), if given: an integrand whose expectation is wanted."""

    def __init__(self, conditional: Conditional, tilt: Tilt | None = None) -> None:
        self.conditional, self.tilt = conditional, tilt
        self.scales = conditional.prior.scales

    def __call__(self, x: Array) -> Array:
        """log p(y, log scales) − `conditional.offset`, at nodes shaped (node, scale)."""
        total = self.without_hyperpriors(x)
        for k, scale in enumerate(self.scales):
            total = total + scale.log_density(self.log_scale(x, k))
        return total

    def without_hyperpriors(self, x: Array) -> Array:
        logs = self.conditional.log_evidence(x)
        return logs if self.tilt is None else logs + self.tilt(x)

    def log_scale(self, x: Array, k: int) -> Array:
        return x[:, k] + x[:, -1] if self.conditional.sheared[k] else x[:, k]

    @cached_property
    def noise_range(self) -> tuple[float, float]:
        """Between which values of log σ the likelihood bends."""
        conditional, sigma = self.conditional, self.conditional.prior.sigma
        if isinstance(sigma, float):
            return math.log(sigma), math.log(sigma)
        size = float(conditional.column_norms[-1]) / math.sqrt(conditional.factor.n)
        high = math.log(size) if size else 0.0
        low = conditional.log_noise if conditional.residual else high - 4
        return min(low, high), max(low, high)

    @cached_property
    def ranges(self) -> list[tuple[float, float]]:
        """Between which values of each coordinate the likelihood bends."""
        conditional, ranges, start = self.conditional, [], 0
        signal = max(self.noise_range[0], math.log(conditional.column_norms[-1] or 1e-300))
        for position, stage in enumerate(conditional.stages):
            sizes = conditional.column_norms[start : start + stage.width]
            if position > 0 or conditional.factor.lead is None:
                start += stage.width
            if position == 0:
                sizes = conditional.first.d[0]
            if stage.block.scales:
                sizes = sizes[sizes > 0] if sizes.any() else np.ones(1)
                low = -math.log(sizes.max())
                high = signal - self.noise_range[0] - math.log(sizes.min())
                relative = conditional.sigma_unknown or stage.block.times_sigma
                shift = 0.0 if relative else self.noise_range[0]
                ends = low / stage.block.exponent + shift, high / stage.block.exponent + shift
                ranges += [ends] * len(stage.block.scales)
        return ranges + [self.noise_range] * conditional.sigma_unknown

    def along(self, direction: Array, beyond: float) -> Array:
        """Two nodes, a unit apart, at least `beyond` past every bend in that direction."""
        ranges = np.array(self.ranges)
        distance = np.ptp(ranges, axis=1).max() + beyond
        if self.conditional.sigma_unknown:  # a fixed block's columns bend the likelihood in σ too
            norms = self.conditional.column_norms
            distance += max(0.0, math.log(norms.max() or 1.0) - ranges[-1, 1])
        steps = np.array([[distance], [distance + 1]]) * self.conditional.shear(direction)
        return np.asarray(ranges[:, 1] + steps)

    @cached_property
    def slow_rays(self) -> list[Ray]:
        """The rays along which a first or second moment diverges. Raises if the mass does.

        Far out, the log density is linear between these rays, so they decide every case.
        """
        conditional, decay = self.conditional, np.array([scale.decay for scale in self.scales])
        noise_vanishes = conditional.sigma_unknown and not conditional.residual
        if not self.scales or (
            decay[:, 0].min() > 0 and decay[:, 1].min() > 2 and not noise_vanishes
        ):
            return []
        subsets = self._subsets()
        directions = np.vstack([subsets, -subsets])
        ends = conditional.log_evidence(np.vstack([self.along(d, 60.0) for d in directions]))
        rays = []
        for direction, (near, far) in zip(directions, ends.reshape(-1, 2), strict=True):
            fall = round(2 * (near - far)) / 2 if math.isfinite(far) else math.inf
            if direction[-1] < 0 and conditional.sigma_unknown and conditional.residual:
                fall = math.inf
            rate = fall + decay[direction != 0, int(direction.max() > 0)].sum()
            if rate <= 0:
                raise ValueError(self._improper(direction, fall))
            if rate <= 2 and direction.max() > 0:
                rays.append(Ray(direction, float(rate)))
        return rays

    @cached_property
    def orders(self) -> list[int]:
        """For each scale, how many of its first two moments exist."""
        rates = [
            min((ray.rate for ray in self.slow_rays if ray.direction[k]), default=3.0)
            for k in range(len(self.scales))
        ]
        return [(rate > 1) + (rate > 2) for rate in rates]

    def _subsets(self) -> Array:
        """Each choice of whole blocks' scales and σ; and for ARD, each weight's scale alone."""
        sizes = [len(stage.block.scales) for stage in self.conditional.stages if stage.block.scales]
        sizes += [1] * self.conditional.sigma_unknown
        if len(sizes) > MAX_COMBINED:
            choices = np.vstack([np.eye(len(sizes)), 1 - np.eye(len(sizes)), np.ones(len(sizes))])
        else:
            choices = np.array(list(product((0.0, 1.0), repeat=len(sizes)))[1:])
        subsets = choices.repeat(sizes, axis=1)
        improper = [k for k, scale in enumerate(self.scales) if not scale.hyperprior.proper]
        return subsets if max(sizes) == 1 else np.vstack([subsets, np.eye(sum(sizes))[improper]])

    def _improper(self, direction: Array, fall: float) -> str:
        moving = (s for s, on in zip(self.scales, direction, strict=True) if on)
        names = " and ".join(dict.fromkeys(str(s) if s.name == "tau" else s.name for s in moving))
        if direction.max() > 0:
            return (
                f"The posterior is improper: there are too few rows to keep {names} from "
                "infinity. Give a proper hyperprior, such as lb.HalfNormal(1)."
            )
        if fall < 0:
            return (
                "The posterior is improper: the model fits the data perfectly, so all the mass "
                "goes to sigma = 0. Give sigma as a number, or a hyperprior that keeps away from "
                "zero, such as sigma2=lb.InverseGamma(2, 1)."
            )
        return (
            f"The posterior is improper: the data cannot rule out {names} = 0, where the "
            "hyperprior has infinite mass. Give a proper one, such as lb.HalfNormal(1)."
        )
