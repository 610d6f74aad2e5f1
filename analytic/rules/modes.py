"""The search for the peaks of a function of θ: Newton's method from several starts at once.

The gradient g and the Hessian H come from finite differences, since a solver takes many nodes for
little more than one. The step is |H|⁻¹g, with H's eigenvalues made positive so that it leaves a
saddle (Dauphin et al., "Identifying and attacking the saddle point problem", 2014).
"""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np

from linbayes.analytic.rules.density import Density
from linbayes.models.types import Array, Mask

#: Values at nodes shaped (node, hyperparameter).
Objective = Callable[[Array], Array]

#: The evidence bends over about one unit of a log scale, so a longer step has nothing to go by.
MAX_STEP = 2.0

#: The multiples of a step that are tried. The long one crosses a plateau.
STEP_LENGTHS = np.array([3.0, 1.0, 0.25, 0.03])

#: Differences are taken over this share of a coordinate's sd, or of 1 if that is less.
DIFFERENCE = 1e-3

#: Differences over this many times as much are taken again.
COARSE = 100.0

MAX_ITERATIONS = 100

#: A climb takes about this many iterations, and all of them together about this many seconds.
USUAL_ITERATIONS, SEARCH_SECONDS = 12, 0.03

#: A second start is made unless one takes longer than this.
MAX_START_SECONDS = 1.0

#: Starts that trust one stratum are refined so often, and are alike if no log differs by this.
REWEIGHTINGS, SAME_START = 4, 0.5

#: A climb to a mode ends within this many nats of it.
NEAR_PEAK = 1e-3

#: Modes count down to this many nats below the highest, by Laplace's estimate of their mass.
MODE_DEPTH, MAX_MODES = 18.0, 6

#: A start that is this many nats below a rival of its kind is not climbed from.
START_DEPTH = 3 * MODE_DEPTH

#: A peak is a ridge if its precision, scaled to a unit diagonal, has an eigenvalue below this.
RIDGE, MAX_WHITENINGS = 0.01, 5

#: No sd at a peak is taken to exceed this: a plateau's curvature says nothing of its width.
MAX_PEAK_SD = 5.0


class Peak(NamedTuple):
    position: Array
    height: float
    precision: Array
    """−H, made positive definite."""

    @property
    def floored(self) -> Array:
        """The precision, with no sd above `MAX_PEAK_SD`."""
        return np.asarray(self.precision + np.eye(len(self.position)) / MAX_PEAK_SD**2)


def climb(
    objective: Objective, starts: Array, enough: float, difference: float = DIFFERENCE
) -> list[Peak]:
    """The distinct peaks, the highest first. A climb ends when it would gain less than `enough`."""
    x, (count, size) = starts.copy(), starts.shape
    heights, precisions = np.empty(count), np.empty((count, size, size))
    spacing, distinct = np.full(x.shape, difference), np.ones(count, dtype=bool)
    active, coarse = np.arange(count), np.zeros(count, dtype=bool)
    for _ in range(MAX_ITERATIONS):
        with np.errstate(all="ignore"):
            heights[active], gradient, hessian = _derivatives(objective, x[active], spacing[active])
            step, precisions[active] = _newton(gradient, hessian)
            finer = difference / np.sqrt(precisions[active].diagonal(0, 1, 2).clip(1.0))
            coarse[active], spacing[active] = (spacing[active] > COARSE * finer).any(axis=1), finer
            going = (np.vecdot(gradient, step) > 2 * enough) | coarse[active]
            distinct &= ~_follows_another(x, heights, precisions, distinct)
            active, step = active[going := going & distinct[active]], step[going]
            if not len(active):
                break
            trials = x[active, None] + STEP_LENGTHS[:, None] * step[:, None]
            values = objective(trials.reshape(-1, size)).reshape(trials.shape[:2])
        best, gained = values.argmax(axis=1), values.max(axis=1) > heights[active]
        x[active[gained]] = trials[gained, best[gained]]
        if not len(active := active[gained | coarse[active]]):
            break
    order = (i for i in np.argsort(-heights) if distinct[i] and heights[i] > -np.inf)
    return [Peak(x[i], float(heights[i]), precisions[i]) for i in order]


def climb_ridges(objective: Objective, starts: Array, difference: float = DIFFERENCE) -> list[Peak]:
    """As `climb`, but on along any ridge that is too narrow for differences along the axes."""
    return [
        _along_ridge(objective, peak) for peak in climb(objective, starts, NEAR_PEAK, difference)
    ]


def _along_ridge(objective: Objective, peak: Peak) -> Peak:
    """By climbing again in coordinates that are whitened at the peak, until they stay so."""
    sizes = np.sqrt(peak.floored.diagonal())
    if np.linalg.eigvalsh(peak.floored / np.outer(sizes, sizes))[0] > RIDGE:
        return peak
    for _ in range(MAX_WHITENINGS):
        curvatures, axes = np.linalg.eigh(peak.floored)
        roots = np.sqrt(curvatures.clip(MAX_PEAK_SD**-2))
        back, forth = (axes / roots).T, axes * roots

        def whitened(u: Array, at: Array = peak.position, back: Array = back) -> Array:
            return objective(at + u @ back)

        (top,) = climb(whitened, np.zeros((1, len(roots))), NEAR_PEAK**2)
        peak = Peak(
            peak.position + top.position @ back, top.height, forth @ top.precision @ forth.T
        )
        if np.linalg.cond(top.precision) < 1 / RIDGE:
            break
    return peak


def heaviest(peaks: list[Peak]) -> list[Peak]:
    """Those that hold any mass, the one with the most first."""
    masses = np.array([peak.height - np.linalg.slogdet(peak.floored)[1] / 2 for peak in peaks])
    return [peaks[i] for i in np.argsort(-masses) if masses[i] > masses.max() - MODE_DEPTH]


def climbing_seconds(size: int, node_seconds: float) -> float:
    """About how long one climb takes."""
    return USUAL_ITERATIONS * (size + 1) * (size + 6) / 2 * node_seconds


def central_start(density: Density) -> Array:
    """The θ at which the scales share y's variance equally."""
    scales = density.scales
    return np.asarray(density.landscape.explains_all - scales * np.log(scales.sum() or 1) / 2)


def starts(density: Density, seconds: float = SEARCH_SECONDS) -> Array:
    """Values of θ that share out y's variance in different ways, as many as there is time for.

    Modes differ in which terms explain the data, and in whether the data or a hyperprior wins.
    """
    hyperparameters, (low, high) = density.hyperparameters, density.landscape.bends.T
    size, of_terms = len(low), density.scales.copy()
    of_terms[density.solver.problem.noise_places] = False
    # For each term's scale: 0 if it explains nothing, 1 if it explains all. The noise has the rest.
    shares = [np.ones(size), np.zeros(size)]
    singles = np.eye(size)[of_terms]
    shares += [*singles, *(1 - singles)] if len(singles) > 1 else []
    levels = np.array(shares)
    if density.landscape.ends_with_sigma:
        levels[:, -1] = 1 - levels[:, of_terms].max(axis=1, initial=0.0)
    levels[:, ~density.scales] = 0.5
    found = [central_start(density), *density.unshear(low + levels * (high - low))]
    modes = [
        [at for at, _ in h.modes] or [t] for h, t in zip(hyperparameters, found[0], strict=True)
    ]
    of_priors = [np.array(each) for each, _ in zip(product(*modes), range(16), strict=False)]
    cost = climbing_seconds(size, density.landscape.node_seconds)
    least = len(of_priors) + 1 if cost < MAX_START_SECONDS else 1
    shared = np.array([found[0], *of_priors, *found[1:]])[: max(int(seconds / cost), least)]
    return np.vstack(
        [shared, *_by_trusted_stratum(density, found[0]), *_by_sign(density, found[0])]
    )


def _by_sign(density: Density, centre: Array) -> list[Array]:
    """Errors an even number of steps apart cannot tell ρ from −ρ, so both may be modes."""
    size, found = len(centre), list[Array]()
    for k in range(size)[density.solver.problem.noise_places]:
        if not density.scales[k]:
            pair = np.array([centre, centre])
            pair[:, k] = np.array([1, -1]) * max(abs(centre[k]), 1.0)
            if np.ptp(density.solver.log_evidence(pair)) < START_DEPTH:
                found += [*pair]
    return found


def _by_trusted_stratum(density: Density, centre: Array) -> list[Array]:
    """Where strata disagree about the weights, any one may be right and the others noisy.

    So each is trusted in turn, and the weights and the noise are then fitted to one another, as in
    iteratively reweighted least squares. Strata that agree all lead to one place.
    """
    problem, (low, high) = density.solver.problem, density.landscape.bends.T
    sigmas, statistics = problem.noise_scales, problem.statistics
    if sigmas.sum() < 2:
        return []
    theta = np.where(np.diag(sigmas)[sigmas], low, np.where(sigmas, high, centre))
    own, origin = problem.noise_places, np.zeros(statistics.n_fixed + 1)
    with np.errstate(all="ignore"):
        for _ in range(REWEIGHTINGS):
            w = density.solver.at(theta).colour(np.zeros((len(theta), statistics.n_coef)))
            squares = np.column_stack([part.squares(w, origin) for part in statistics.parts])
            theta[:, own] = [problem.noise.estimate(each, statistics.kinds) for each in squares]
            theta = np.where(sigmas, np.fmax(theta, low), theta)
        heights = density.solver.log_evidence(theta)
    kept = [centre]
    for i in np.argsort(-heights):
        apart = np.abs(theta[i] - kept).max(axis=1).min() > SAME_START
        if apart and heights[i] > np.nanmax(heights) - START_DEPTH:
            kept.append(theta[i])
    return kept[1 : 1 + 2 * MAX_MODES]


def _derivatives(objective: Objective, x: Array, spacing: Array) -> tuple[Array, Array, Array]:
    """The value, the gradient and the Hessian at each row of x."""
    size, (i, j) = x.shape[1], np.triu_indices(x.shape[1], 1)
    unit = np.eye(size)
    offsets = np.vstack([np.zeros(size), unit, -unit, unit[i] + unit[j]])
    values = objective((x[:, None] + offsets * spacing[:, None]).reshape(-1, size))
    here, up, down, both = np.split(values.reshape(len(x), -1), [1, 1 + size, 1 + 2 * size], axis=1)
    hessian = (up + down - 2 * here)[:, None] * unit
    hessian[:, i, j] = hessian[:, j, i] = both - up[:, i] - up[:, j] + here
    hessian /= spacing[:, None] * spacing[:, :, None]
    gradient = (up - down) / (2 * spacing)
    gradient, hessian = (np.where(np.isfinite(each), each, 0.0) for each in (gradient, hessian))
    return here[:, 0], gradient, hessian


def _newton(gradient: Array, hessian: Array) -> tuple[Array, Array]:
    """The steps, and |H|."""
    curvatures, axes = np.linalg.eigh(hessian)
    curvatures = np.maximum(np.abs(curvatures), 1e-12)  # a plateau has none
    lengths = ((gradient[:, None] @ axes)[:, 0] / curvatures).clip(-MAX_STEP, MAX_STEP)
    return (axes @ lengths[:, :, None])[:, :, 0], axes * curvatures[:, None] @ axes.mT


def _follows_another(x: Array, heights: Array, precisions: Array, distinct: Mask) -> Mask:
    """The climbs that are within half an sd of a higher one, and within half a unit."""
    gaps, rank = x[None] - x[:, None], np.argsort(np.argsort(-heights))
    near = (np.vecdot(gaps @ precisions, gaps) < 0.25) & (np.abs(gaps).max(axis=2) < 0.5)
    return np.asarray((near & (rank[:, None] < rank) & distinct[:, None]).any(axis=0))
