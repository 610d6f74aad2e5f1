"""Coordinates θ that suit a user's model, laid about its modes."""

import numpy as np

from linbayes.analytic.rules.ascent import Peak
from linbayes.analytic.rules.modes import Modes
from linbayes.models.pymc.reading.theta.coordinates import Coordinates
from linbayes.models.types import Array, Indices

#: An unbounded coordinate's unit, in posterior sds. Within it the coordinate is nearly linear.
UNIT_SDS = 5.0

#: A search from draws starts from this many besides the farthest.
HINTS = 16


def chart_about(chart: Coordinates, modes: list[Peak]) -> Coordinates:
    """From the modes of the unconstrained v."""
    positions, sds = np.array([(mode.position, mode.sds) for mode in modes]).swapaxes(0, 1)
    low, high = positions.min(axis=0), positions.max(axis=0)
    chart = chart.about((low + high) / 2, np.max([*map(_units, modes), high - low], axis=0))
    widths = sds / np.where(chart.unbounded, chart.units, 1.0)
    return chart.with_peaks(chart.from_unconstrained(positions), widths.clip(max=1.0))


def in_chart(chart: Coordinates, modes: Modes) -> Modes:
    """The modes of v, as those of θ."""

    def moved(peak: Peak) -> Peak:
        theta = chart.from_unconstrained(peak.position[None])
        slopes = np.exp(chart.log_slopes(theta)[0] * chart.unbounded)
        return Peak(theta[0], peak.height + np.log(slopes).sum(), peak.root / slopes[:, None])

    peaks, shoulders = [*map(moved, modes.peaks)], [*map(moved, modes.shoulders)]
    return Modes(peaks, shoulders, modes.omitted, tuple(map(moved, modes.plateaus)))


def hints_among(chart: Coordinates, values: Array, index: Indices) -> Array:
    """Values of v to search from: the farthest draws of some coordinates, and a few others."""
    complete = chart.report(chart.peaks[:1]).repeat(len(values), axis=0)
    complete[:, index] = values
    theta = chart.coordinates(complete)
    theta = theta[np.isfinite(theta).all(axis=1)]
    if not len(theta):
        return theta
    evenly = np.linspace(0, len(theta) - 1, HINTS).astype(np.intp)
    rows = np.unique([*theta.argmin(axis=0), *theta.argmax(axis=0), *evenly])
    return chart.unconstrained(theta[rows])[0]


def _units(mode: Peak) -> Array:
    """So wide that the bend of each sinh, which is cubic, leaves a narrow ridge straight."""
    narrowness = mode.sds * np.linalg.norm(np.linalg.inv(mode.root), axis=0)
    return np.asarray(UNIT_SDS * mode.sds * np.sqrt(narrowness / 3).clip(1.0))
