"""Where the modes of a regression's hyperparameters can lie.

A term's evidence has two ends. At one the term is off, and the noise or another term takes its
share. At the other it acts as a fixed effect. That end can lie far above the spread of y, since
effects may cancel: intercepts at year 0 must undo the slopes of years near 2000.
"""

from collections.abc import Iterator
from itertools import islice, product

import numpy as np

from linbayes.analytic.rules.ascent import Ascent, Peak
from linbayes.analytic.rules.density import RegressionDensity
from linbayes.analytic.rules.modes import (
    TIGHT_SD,
    Modes,
    Region,
    find_modes,
    local_maxima,
    nodes_along,
    with_shoulders,
)
from linbayes.models.types import Array

#: Past this many nats above the scale at which it explains all that it can, a term is as good as
#: a fixed effect: its prior shrinks it by a 400th.
FIXED_EFFECT = 3.0

#: A scale's evidence bends over about two nats, so lines with this step show each bump.
LINE_STEP = 1.5

#: The noise's ridge is scanned out to where ρ is ±1 in float64.
RIDGE_POINTS = np.arange(-18.0, 19.0)

#: A peak of σ² times the density that is so much lower adds under 1e-3 to the variance of a σ that
#: is known to 3%.
RIDGE_DEPTH = 14.0

#: The hyperpriors' modes are tried in at most so many combinations. Few priors have more than one.
MAX_PRIOR_STARTS = 16


def modes_of(density: RegressionDensity) -> Modes:
    """Those of the density of v."""
    modes = find_modes(Ascent(density.on_line, density.logs), region_of(density))
    mode = modes.peaks[0]
    return with_shoulders(modes, [*_on_ridge(density, mode), *_at_long_lengths(density, mode)])


def region_of(density: RegressionDensity) -> Region:
    """In the coordinates v."""
    starts = np.vstack([density.starts_on_line(_starts(density)), *_one_cancelling(density)])

    def lines(mode: Peak) -> list[Array]:
        ends = np.vstack([starts, mode.position])
        pairs = zip(ends.min(axis=0) - LINE_STEP, ends.max(axis=0) + 2 * LINE_STEP, strict=True)
        return [np.arange(low, high, LINE_STEP) for low, high in pairs]

    return Region([each.name for each in density.hyperparameters], starts, lines)


def central_start(density: RegressionDensity) -> Array:
    """The θ at which the scales share y's variance equally."""
    scales = density.scales
    return np.asarray(
        density.solver.landscape.explains_all - scales * np.log(scales.sum() or 1) / 2
    )


def _on_ridge(density: RegressionDensity, mode: Peak) -> list[Peak]:
    """The peaks of σ² times the density along the noise's ridge, at which that matters.

    As ρ nears ±1, σ can grow faster than the mass falls, until its prior stops it.
    """
    ridge = density.problem.ridge
    if not ridge.moved.any():
        return []

    def second_moment(v: Array) -> Array:
        return density.on_line(v) + 2 * ridge.shift(v[:, ridge.along])

    line = nodes_along(mode, ridge.along, RIDGE_POINTS)
    logs, least = second_moment(line), second_moment(mode.position[None])[0] - RIDGE_DEPTH
    tops = local_maxima(logs)
    found = Ascent(second_moment, density.scales).peaks(line[tops[logs[tops] > least]])
    return [each._replace(height=density.on_line(each.position[None])[0]) for each in found]


def _at_long_lengths(density: RegressionDensity, mode: Peak) -> Iterator[Peak]:
    """The peaks of a length² times the density. Far out, the data fix only τ / length^ν."""
    for k in np.flatnonzero(density.lengths):

        def second_moment(v: Array, k: int = int(k)) -> Array:
            return density.on_line(v) + 2 * v[:, k]

        if density.hyperparameters[k].decay[1] > 2:
            for each in Ascent(second_moment, density.logs).peaks(mode.position[None]):
                yield each._replace(height=density.on_line(each.position[None])[0])


def _starts(density: RegressionDensity) -> Array:
    """Values of θ: with every term on, and off; at the hyperpriors' modes; and trusting one σ."""
    landscape = density.solver.landscape
    explains_all, (low, high) = landscape.explains_all, landscape.ranges.T
    of_terms, sigmas = density.term_scales, density.problem.noise_scales
    on = np.where(sigmas, low, explains_all + of_terms * (density.cancellation + FIXED_EFFECT))
    off = np.where(of_terms, density.relative(np.where(sigmas, high, low)), explains_all)
    found = [on, off, *islice(_prior_modes(density), MAX_PRIOR_STARTS)]
    # A short length stands in for the noise, and a long one for a trend.
    if density.lengths.any():
        found += [np.where(density.lengths, end, central_start(density)) for end in (low, high)]
    if sigmas.sum() > 1:  # where strata disagree, any one may be right and the others noisy
        noisy = np.where(sigmas, high, central_start(density))
        found += [np.where(trusted, low, noisy) for trusted in np.diag(sigmas)[sigmas]]
    return np.array(found)


def _one_cancelling(density: RegressionDensity) -> Iterator[Array]:
    """Values of v at which one term's effects cancel, and the other scales have settled to that.

    Where the weights can fit most rows, that shows only while the other terms are off and σ is low.
    """
    landscape, of_terms = density.solver.landscape, density.term_scales
    statistics, ascent = density.problem.statistics, Ascent(density.on_line, density.scales)
    if of_terms.sum() < 2 or statistics.n_coef < statistics.n_rows / 2:
        return
    least = density.relative(landscape.ranges[:, 0]) - FIXED_EFFECT
    off = np.where(density.scales, least, landscape.explains_all)
    for own in np.diag(of_terms)[of_terms]:
        start = np.where(own, landscape.explains_all, off)
        if (rise := density.improving_rise(start, own)) > FIXED_EFFECT:
            held = density.stretch(np.where(own, start + rise + LINE_STEP, start)[None])
            yield from (peak.position for peak in ascent.peaks(held, tethers=own / TIGHT_SD**2))


def _prior_modes(density: RegressionDensity) -> Iterator[Array]:
    """Each combination of them. A prior with no mode leaves its coordinate at the centre."""
    pairs = zip(density.hyperparameters, central_start(density), strict=True)
    choices = [[at for at, _ in each.modes] or [centre] for each, centre in pairs]
    return map(np.array, product(*choices))
