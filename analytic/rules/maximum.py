"""Single values for the unknown scales: the evidence's maximum, and the posterior's mode."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter
from scipy.optimize import minimize

from linbayes.analytic.exact import Exact
from linbayes.analytic.gaussian.spectral.chain import Conditional
from linbayes.analytic.rules.choice import ScalePosterior
from linbayes.analytic.rules.density import ScaleDensity
from linbayes.models.data.batch import Array
from linbayes.models.data.columns import Mask
from linbayes.models.statistics.factor import EPS

#: Values at nodes shaped (node, scale).
Objective = Callable[[Array], Array]

#: The scan's step in each log ratio of scales. The evidence bends over about one unit.
STEP = 0.4

#: How far past the last bend the scan goes, and how far the climb may.
SCAN_MARGIN, CLIMB_MARGIN = 5.0, 16.0

#: The scan can undershoot a sharp peak, so this many of its highest peaks are climbed.
PEAKS = 4


class Maximum(NamedTuple):
    log_scales: Array
    vanishing: Mask
    """The scales whose best value is 0. `log_scales` holds one that is as good as 0."""


def evidence_maximum(conditional: Conditional) -> Maximum:
    """The global maximum of p(y | scales), whatever the hyperpriors, within quadrature."""
    density, evidence = ScaleDensity(conditional), conditional.log_evidence
    count = len(density.scales)
    if not count:
        return Maximum(np.empty(0), np.empty(0, dtype=bool))
    ranges, shrink = np.array(density.ranges), -np.eye(count)
    if conditional.sigma_unknown and not conditional.residual:
        near, far = evidence(density.along(shrink[-1], 60.0))
        if far - near > 0.25 or conditional.freedom < 1:
            raise ValueError(
                "The model fits the data perfectly, so the evidence has no maximum in sigma. Give "
                "sigma as a number, or use exact()."
            )
        ranges[-1, 0] += np.log(EPS)  # with no residual, nothing but rounding bounds σ below
    bounds = ranges + np.array([-CLIMB_MARGIN, CLIMB_MARGIN])
    steps = np.full(count, STEP)
    starts = _peaks(evidence, ranges, conditional.sigma_unknown)
    tops = np.array([_climb(evidence, start, steps, bounds) for start in starts])
    best = conditional.unshear(tops[evidence(tops).argmax()])

    here, *without = evidence(conditional.shear(np.vstack([best, best + 12 * shrink])))
    as_good = here - 1e-10 * (1 + abs(here))
    vanishing = np.array(without) > as_good
    if conditional.sigma_unknown and vanishing[-1]:
        # The numerics work in units of σ, so it is held at the largest value that is as good as 0.
        larger = best - np.outer(np.arange(0.0, 60.0), shrink[-1])
        best = larger[np.cumprod(evidence(conditional.shear(larger)) > as_good).sum() - 1]
    of_weights = np.arange(count) < count - conditional.sigma_unknown
    return Maximum(np.where(vanishing & of_weights, -np.inf, best), vanishing)


def posterior_mode(scales: ScalePosterior) -> Array:
    """The logs of the scales where their posterior density is highest."""
    rule, density = scales.rule, scales.density
    if not density.scales:
        return np.empty(0)
    # The rule's nodes resolve every peak that holds any mass.
    start = rule.x[density(rule.x).argmax()]
    spread = np.sqrt(rule.weights @ (rule.x - rule.weights @ rule.x) ** 2)
    return scales.conditional.unshear(_climb(density, start, spread.clip(max=1.0) / 4, None))


def effective_parameters(exact: Exact) -> float:
    """The trace of the hat matrix at a single value of the scales: Σ Var(xᵢ·w) / Var(εᵢ)."""
    factor = exact.conditional.factor
    rows = factor.rows_about(np.zeros(len(factor.shift)))[:, :-1]
    total = 0.0
    for start in range(0, len(rows), 256):
        part = np.arange(start, min(start + 256, len(rows)))
        contrasts = np.zeros((len(part), factor.n_coef))
        contrasts[:, factor.dense_positions] = rows[part]
        if factor.lead is not None:
            levels = part[part < len(factor.level_norms)]
            columns = factor.group_positions(factor.lead)[levels]
            contrasts[levels - start, columns] = factor.level_norms[levels]
        total += float(np.square(exact.contrasts(contrasts).sd).sum())
    return total / exact.moments.noise


def _peaks(objective: Objective, ranges: Array, sigma_unknown: bool) -> Array:
    """The highest local maxima on a grid."""
    axes = [np.arange(low - SCAN_MARGIN, high + SCAN_MARGIN, STEP) for low, high in ranges]
    if sigma_unknown and len(axes) > 1:
        nodes = _grid(axes[:-1])
        shape = nodes.shape[:-1]
        nodes = _best_sigma(objective, nodes.reshape(-1, len(axes) - 1), axes[-1])
    else:
        nodes = _grid(axes)
        shape, nodes = nodes.shape[:-1], nodes.reshape(-1, len(axes))
    values = objective(nodes)
    peaks = np.flatnonzero(values == maximum_filter(values.reshape(shape), 3).ravel())
    # A plateau is full of peaks of one height, and counts once.
    distinct = np.unique(-values[peaks].round(2), return_index=True)[1]
    return np.asarray(nodes[peaks[distinct[:PEAKS]]])


def _grid(axes: list[Array]) -> Array:
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)


def _best_sigma(objective: Objective, outer: Array, axis: Array) -> Array:
    """Each outer node with its best log σ, whose peak is too narrow for a grid at large N."""
    candidates, step = np.tile(axis, (len(outer), 1)), STEP
    rows = np.arange(len(outer))
    while True:
        nodes = np.column_stack([outer.repeat(candidates.shape[1], axis=0), candidates.ravel()])
        values = objective(nodes).reshape(candidates.shape)
        best = candidates[rows, values.argmax(axis=1)]
        highest = np.sort(values[values.max(axis=1).argmax()])
        if highest[-1] - highest[-3] < 1e-3 or step < 1e-9:
            return np.column_stack([outer, best])
        candidates, step = best[:, None] + np.linspace(-step, step, 17), step / 8


def _climb(objective: Objective, start: Array, steps: Array, bounds: Array | None) -> Array:
    """By Nelder and Mead's method, which needs no slope at a hyperprior's edge or on a plateau."""

    def depth(x: Array) -> float:
        return -max(float(objective(x[None])[0]), -1e300)

    for size in (1.0, 1e-3):  # a simplex can collapse early, so it starts again from its end
        simplex = np.vstack([start, start + np.diag(size * steps)])
        options = {"initial_simplex": simplex, "xatol": 1e-8, "fatol": np.inf, "maxiter": 2000}
        start = minimize(depth, start, method="Nelder-Mead", bounds=bounds, options=options).x
    return start
