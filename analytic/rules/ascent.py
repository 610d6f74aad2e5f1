"""Newton's method for the peaks of a log density, from many starts at once.

Each step of a climb:

1. Measure the gradient g and the Hessian H by differences along the climb's present axes, each over
   a tenth of its sd. So neither the coordinates' units nor a narrow ridge costs any digits.
2. Take |H|⁻¹ as the covariance, whose principal axes become the new ones. Making the eigenvalues
   positive turns a saddle into a slope (Dauphin et al., "Identifying and attacking the saddle point
   problem", 2014).
3. Try several multiples of the step |H|⁻¹g, and move to the best.

A climb ends when its step promises no gain, or lands on the peak that a higher climb has reached.
Lengths are in units over which the density can change its shape: 1 for the log of a scale.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from linbayes.models.types import Array, Indices, Mask

#: Values at nodes shaped (node, coordinate).
Objective = Callable[[Array], Array]

#: Differences span this many sds. The second is then 0.01 nats, far above any solver's rounding.
SPACING = 0.1

#: A climb that promises less than this many nats is within a twentieth of an sd of its peak.
NEAR_PEAK = 1e-3

#: A variance model's modes lie at least this many units apart, so no step may be longer.
MAX_STEP = 3.0

#: The multiples of Newton's step that are tried. The long one is for an exponential wall.
STEP_LENGTHS = np.array([2.5, 1.0, 0.3, 0.05])

#: A plateau's curvature says nothing of its width, so no sd counts as more units than this.
MAX_SD = 5.0

#: In one step an sd grows by no more than this factor. If it shrinks by more, the differences were
#: too coarse to trust, and are taken again.
MAX_RESCALING = 10.0

#: Enough for steps of `MAX_STEP` to cross float64's range of logs.
MAX_STEPS = 250


class Peak(NamedTuple):
    """With Laplace's approximation N(position, root · rootᵀ)."""

    position: Array
    height: float
    root: Array
    reached: bool = True
    """False if the climb was still rising at its last step."""

    @property
    def sds(self) -> Array:
        return np.asarray(np.linalg.norm(self.root, axis=1))

    @property
    def precision(self) -> Array:
        whitening = np.linalg.inv(self.root)
        return np.asarray(whitening.T @ whitening)


@dataclass(frozen=True)
class Ascent:
    objective: Objective
    scales: Mask
    """The coordinates that are logs of scales."""
    units: Array | float = 1.0
    spacing: float = SPACING
    enough: float = NEAR_PEAK

    def peaks(
        self, starts: Array, known: Sequence[Peak] = (), tethers: Array | float = 0.0
    ) -> list[Peak]:
        """The peaks that climbs from the starts reach, besides the `known` ones.

        `tethers` are precisions that hold each coordinate of each climb near its start.
        """
        if not len(starts):
            return []
        size = starts.shape[1]
        units = np.broadcast_to(self.units, size)
        climbs = _Climbs(self, units, starts, known, tethers)
        # The Hessian's size²/2 cross terms are measured seldom enough to cost what gradients do.
        period = max(size // 4, 1)
        for step in range(1, MAX_STEPS + 1):
            if not climbs.going.any():
                break
            with np.errstate(all="ignore"):
                climbs.advance(crossed=step % period == 0)
        return climbs.peaks(first=len(known))

    def polished(self, peak: Peak) -> Peak:
        """Climbed to within 1e-7 sd, for a caller that reports the position itself."""
        fine = Ascent(self.objective, self.scales, self.units, spacing=1e-3, enough=1e-14)
        return fine.peaks(peak.position[None])[0]


class _Climbs:
    """The state of all climbs, a row for each. Positions and sds are in units."""

    def __init__(
        self,
        ascent: Ascent,
        units: Array,
        starts: Array,
        known: Sequence[Peak],
        tethers: Array | float,
    ) -> None:
        self.ascent, self.units, size = ascent, units, len(units)
        self.x = np.vstack([*(peak.position for peak in known), starts]) / units
        self.anchors, self.tethers = self.x.copy(), np.zeros(self.x.shape)
        self.tethers[len(known) :] = tethers
        self.heights = np.append([peak.height for peak in known], ascent.objective(starts))
        roots = [peak.root for peak in known] + [np.diag(np.minimum(units, 1))] * len(starts)
        self.axes, self.sds, _ = np.linalg.svd(np.reshape(roots, (-1, size, size)) / units[:, None])
        self.distinct = self.heights > -np.inf
        self.going = self.distinct & (np.arange(len(self.x)) >= len(known))
        #: Shortens the step of a climb whose last trials all failed.
        self.damping = np.ones(len(self.x))

    def advance(self, crossed: bool) -> None:
        """One step of each climb. Unless `crossed`, H is taken as diagonal on the axes."""
        own = self.going.nonzero()[0]
        basis = self.axes[own] * self.sds[own, None].clip(max=1.0)
        gradient, hessian, walled = self._differences(own, basis, crossed)
        newton, promise, root = _newton(gradient, hessian, basis)
        coarse = self._turn_axes(own, root, hessian, walled)
        self.distinct[own[self._lands_on_higher(own, newton)]] = False
        if crossed:
            self.going[own] = coarse | (promise * self.damping[own] > self.ascent.enough)
        self.going &= self.distinct
        if (still := self.going[own]).any():
            self._move(own[still], newton[still])

    def peaks(self, first: int) -> list[Peak]:
        roots = self.units[:, None] * self.axes * self.sds[:, None]
        return [
            Peak(self.x[i] * self.units, float(self.heights[i]), roots[i], not self.going[i])
            for i in first + self.distinct[first:].nonzero()[0]
        ]

    def _at(self, own: Indices, x: Array) -> Array:
        """The heights at points shaped (climb, point, coordinate)."""
        values = self.ascent.objective(x.reshape(-1, x.shape[-1]) * self.units)
        penalties = np.vecdot(self.tethers[own, None], (x - self.anchors[own, None]) ** 2) / 2
        return np.asarray(np.fmax(values.reshape(x.shape[:-1]) - penalties, -np.inf))

    def _differences(self, own: Indices, basis: Array, crossed: bool) -> tuple[Array, Array, Mask]:
        """g and H along the columns of `basis`; and which climbs met a wall, with no density."""
        size, spacing = len(self.units), self.ascent.spacing
        unit, (i, j) = np.eye(size), np.triu_indices(size * crossed, 1)
        offsets = spacing * np.vstack([unit, -unit, unit[i] + unit[j]])
        rises = self._at(own, self.x[own, None] + offsets @ basis.mT) - self.heights[own, None]
        up, down, both = np.split(rises, [size, 2 * size], axis=1)
        hessian = np.zeros((len(own), size, size))
        hessian[:, range(size), range(size)] = up + down
        hessian[:, i, j] = hessian[:, j, i] = both - up[:, i] - up[:, j]
        gradient, hessian = (up - down) / (2 * spacing), hessian / spacing**2
        walled = ~np.isfinite(rises).all(axis=1)
        return _finite(gradient, 0.0), _finite(hessian, -unit), walled

    def _turn_axes(self, own: Indices, root: Array, hessian: Array, walled: Mask) -> Mask:
        """Adopt the covariance root · rootᵀ. Returns the climbs that must measure it again."""
        largest = MAX_RESCALING * self.sds[own].max(axis=1, keepdims=True)
        axes, sds, _ = np.linalg.svd(root)
        # Beside a wall the differences shrink, until the climb is as near to it as matters.
        retreating = walled & (sds[:, -1] > self.ascent.enough**2)
        sds[retreating] /= MAX_RESCALING
        least = np.finfo(float).eps * (1 + np.abs(self.x[own]).max(axis=1, keepdims=True))
        before = self.sds[own].min(axis=1)
        self.axes[own], self.sds[own] = axes, sds.clip(least**1.5, np.minimum(largest, MAX_SD))
        too_coarse = np.abs(hessian).max(axis=(1, 2)) > MAX_RESCALING**2
        return np.asarray((too_coarse & (self.sds[own].min(axis=1) < before)) | retreating)

    def _lands_on_higher(self, own: Indices, newton: Array) -> Mask:
        """Whether a climb is within half an sd of a higher one, or its step all but gets there."""
        whitening = self.axes / self.sds[:, None].clip(max=1.0)
        gaps = self.x[own] - self.x[:, None]
        now, after = (np.linalg.norm(each @ whitening, axis=2) for each in (gaps, gaps + newton))
        rank = np.argsort(np.argsort(-self.heights))
        higher = (rank[:, None] < rank[own]) & self.distinct[:, None]
        near = np.abs(gaps).max(axis=2) < 1
        return np.asarray((higher & near & ((now < 0.5) | (after < now / 3))).any(axis=0))

    def _move(self, own: Indices, newton: Array) -> None:
        axes = self.axes[own]
        limits = MAX_STEP * STEP_LENGTHS[:, None].clip(max=1)
        along_axes = (STEP_LENGTHS[:, None] * (newton[:, None] @ axes)).clip(-limits, limits)
        steps = np.concatenate([along_axes @ axes.mT, self._scale_step(newton)[:, None]], axis=1)
        trials = self.x[own, None] + self.damping[own, None, None] * steps
        values = self._at(own, trials)
        best, gained = values.argmax(axis=1), values.max(axis=1) > self.heights[own]
        self.x[own[gained]] = trials[gained, best[gained]]
        self.heights[own[gained]] = values[gained, best[gained]]
        self.damping[own] = np.where(gained, 10 * self.damping[own], self.damping[own] / 50).clip(
            max=1
        )

    def _scale_step(self, newton: Array) -> Array:
        """Straight to the peak, if a scale's log t has the usual density −n·t − b·e^(−2t).

        There Newton's step is s = (1 − e^(−2δ))/2, where δ is the distance to the peak.
        """
        to_peak = -np.log(np.maximum(1 - 2 * newton, 0.0)) / 2
        return np.where(self.ascent.scales, to_peak, newton).clip(-MAX_STEP, MAX_STEP)


def _newton(gradient: Array, hessian: Array, basis: Array) -> tuple[Array, Array, Array]:
    """The step |H|⁻¹g, the gain that it promises, and a root of |H|⁻¹, from g and H on a basis."""
    curvatures, directions = np.linalg.eigh(hessian)
    roots = np.sqrt(np.abs(curvatures).clip(1e-12))  # a plateau has no curvature
    slopes = (gradient[:, None] @ directions)[:, 0] / roots
    # At a saddle there may be no slope, by symmetry. Go an sd along whatever bends upward.
    slopes = np.where(curvatures > 1e-4, np.copysign(np.abs(slopes).clip(1.0), slopes), slopes)
    root = basis @ directions / roots[:, None]
    lengths = np.linalg.norm(root, axis=1) * np.abs(slopes)
    promise = (slopes**2 * (MAX_STEP / lengths).clip(max=1)).sum(axis=1) / 2
    return (root @ slopes[:, :, None])[:, :, 0], promise, root


def _finite(values: Array, otherwise: Array | float) -> Array:
    return np.where(np.isfinite(values), values, otherwise)
