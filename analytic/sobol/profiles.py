"""A log density along the axes of Laplace's approximation: a first look at a peak's shape."""

from typing import NamedTuple

import numpy as np

from linbayes.analytic.rules.ascent import Objective, Peak
from linbayes.models.types import Array, Indices

#: The distances from the peak, in its sds. Each is about twice the last, out to where a tail that
#: falls by only a nat for each sd has ended.
PROBES = np.array([-14, -6, -3.2, -1.5, 1.5, 3.2, 6, 14])

#: A profile that falls by this share of a normal's drop, out to this probe, has under 1e-5 of its
#: mass further out.
MIN_DROP, FAR_PROBE = 0.6, 6


class Profiles(NamedTuple):
    peak: Peak
    order: Indices
    """The narrowest coordinates come first: a wide one's long tail would drag the later ones."""
    root: Array
    """Cholesky's factor of the covariance, in that order. Its columns are the axes."""
    points: Array
    drops: Array
    """From the peak's height to that at each point, shaped (axis, probe)."""

    @classmethod
    def of(cls, log_density: Objective, peak: Peak) -> "Profiles":
        size, order = len(peak.position), np.argsort(peak.sds)
        upper = np.linalg.qr(peak.root[order].T, mode="r")
        root = upper.T * np.sign(upper.diagonal())
        points = peak.position + PROBES[:, None] * root.T[:, None, np.argsort(order)]
        logs = log_density(np.vstack([peak.position, points.reshape(-1, size)]))
        drops = np.nan_to_num(logs[0] - logs[1:], nan=np.inf).reshape(size, -1)
        return cls(peak._replace(height=logs[0]), order, root, points, drops.clip(max=1e6))

    @property
    def nearly_normal(self) -> bool:
        """Whether no axis has a tail that a sample from Laplace's approximation would miss."""
        return bool((self.drops > MIN_DROP * np.abs(PROBES).clip(max=FAR_PROBE) ** 2 / 2).all())

    def normal(self, z: Array) -> tuple[Array, Array]:
        """Laplace's approximation, as a transport."""
        v = self.peak.position + z @ self.root[np.argsort(self.order)].T
        return v, np.full(len(z), np.log(self.root.diagonal()).sum())

    def drop(self, v: Array) -> Array:
        """The sum of the axes' drops, each continued beyond its last probe in proportion."""
        distances = np.linalg.solve(self.root, (v - self.peak.position)[:, self.order].T)
        middle = len(PROBES) // 2
        at = np.insert(PROBES, middle, 0.0)
        drops = np.insert(self.drops.clip(0), middle, 0.0, axis=1)
        each = [np.interp(x, at, own) for x, own in zip(distances, drops, strict=True)]
        return np.asarray((each * np.maximum(np.abs(distances) / PROBES[-1], 1)).sum(axis=0))
