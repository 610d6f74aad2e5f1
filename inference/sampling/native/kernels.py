"""The log densities that NUTS calls, compiled once for all models.

Sizes and data arrive through a pointer, so Numba's cache serves every shape, prior and process.
The code is plain loops over pointers because array expressions take ten times as long to compile.
The densities are in one file because the cache watches only the file of the function that it holds.

A scale enters through `Powers`: each row of that matrix gives the log of a standard deviation as a
combination of the logs of the unknown scales and 1. Row 0 is log σ, and each other one a
ρ = log(s/σ).
"""

import math
from typing import Any, NamedTuple

from linbayes.analytic.gaussian.solver import MAX_LOG_RATIO
from linbayes.inference.sampling.native.c_functions import NOT_FINITE, after, calloc, free, inner
from linbayes.inference.sampling.native.packing import Sparse, Tables
from linbayes.models.types import Array, Indices

#: One logarithm serves a product of many variances, until that nears the range of a float.
MAX_PRODUCT = 1e100


class Joint(NamedTuple):
    """The scales and the coordinates θ of the weights; see `linbayes.inference.sampling.joint`."""

    tables: Tables
    powers: Sparse
    # The density: each row times [θ, −1] is Gaussian with the sd of its class.
    rows: Sparse
    row_class: Indices
    class_size: Array
    # The change of variables.
    theta_class: Indices
    """0 for a flat weight."""
    d: Array
    couplings: Sparse
    """Each θ's [C c]."""
    row_weight: Sparse
    """Each θ's w, over [the weight of the row that each θ leaves, 1]."""


class Collapsed(NamedTuple):
    """The scales alone; see `linbayes.inference.sampling.collapsed`."""

    tables: Tables
    powers: Sparse
    wide: int
    """1 if the matrix is the covariance of the rows, and 0 if it is the weights' precision."""
    width: int
    freedom: float
    base: Array
    """The part of the matrix, bordered by y, that no scale touches."""
    fixed: Sparse
    terms: Sparse
    term_class: Indices
    term_floor: Array
    term_squared_norm: Array


@inner
def _dot(matrix: Any, i: int, vector: Any) -> float:
    total = 0.0
    for at in range(matrix.start[i], matrix.start[i + 1]):
        total += matrix.value[at] * vector[matrix.column[at]]
    return total


@inner
def _add_row(matrix: Any, i: int, multiple: float, vector: Any) -> None:
    for at in range(matrix.start[i], matrix.start[i + 1]):
        vector[matrix.column[at]] += multiple * matrix.value[at]


@inner
def _seven(work: Any, size: int) -> Any:
    """Seven vectors, one after another."""
    b, c, d = after(work, size), after(work, 2 * size), after(work, 3 * size)
    return work, b, c, d, after(d, size), after(d, 2 * size), after(d, 3 * size)


@inner
def _scale_size(p: Any) -> Any:
    return p.tables.n_scales + p.powers.n_rows


@inner
def _scale_arrays(p: Any, work: Any) -> Any:
    """t, t′, derivatives by z and by t; the classes' logs, σ²/s², and derivatives by the logs."""
    return _seven(work, _scale_size(p))


@inner
def _place_scales(p: Any, z: Any, work: Any) -> float:
    """Fill the scales' part of `work`, and return their log prior in terms of z."""
    t, slope, gradient, _, logs, precision, _ = _scale_arrays(p, work)
    tables, total = p.tables, 0.0
    for k in range(tables.n_scales):
        low, high = tables.first[k], tables.last[k]
        if not tables.left[low] <= z[k] <= tables.left[high] + tables.width[high]:
            return -math.inf
        while low < high:
            middle = (low + high + 1) >> 1
            if z[k] < tables.left[middle]:
                high = middle - 1
            else:
                low = middle
        stretch = 2 / tables.width[low]
        x = (z[k] - tables.left[low]) * stretch - 1
        value = rate = density = pull = 0.0
        for at in range(low * tables.order, (low + 1) * tables.order):
            rate, value = rate * x + value, value * x + tables.log_scale[at]
            pull, density = pull * x + density, density * x + tables.log_density[at]
        t[k], slope[k], gradient[k] = value, rate * stretch, pull * stretch
        total += density
    t[tables.n_scales] = 1.0
    for c in range(p.powers.n_rows):
        ratio = _dot(p.powers, c, t)
        if c > 0 and abs(ratio) > MAX_LOG_RATIO:
            ratio = MAX_LOG_RATIO if ratio > 0 else -MAX_LOG_RATIO
        logs[c], precision[c] = ratio, math.exp(-2 * ratio) if c > 0 else 0.0
    return total


@inner
def _finish(p: Any, dim: int, total: float, work: Any, gradient: Any) -> int:
    """Carry the derivatives back to the scales' z, release `work`, and check the result."""
    _, slope, by_z, by_t, logs, _, by_log = _scale_arrays(p, work)
    for c in range(p.powers.n_rows):
        if c == 0 or abs(logs[c]) < MAX_LOG_RATIO:
            _add_row(p.powers, c, by_log[c], by_t)
    for k in range(p.tables.n_scales):
        gradient[k] = by_z[k] + by_t[k] * slope[k]
    free(work)
    for k in range(dim):
        total += gradient[k]
    return 0 if abs(total) < math.inf else NOT_FINITE


@inner
def _weight_arrays(p: Any, work: Any) -> Any:
    """θ, w, 1/h, the weights of the rows left, θ's means; derivatives by θ and by those left."""
    return _seven(after(work, 7 * _scale_size(p)), p.couplings.n_rows + 1)


@inner
def _place_weights(p: Any, z: Any, work: Any) -> float:
    """Fill the weights' part of `work`, and return the log Jacobian of θ(z), Σ log(σ/√h).

    Forward, each θ's row has a weight w that is linear in those of the rows left before it:

        h = d²·w + λ,    left = w·λ/h.

    Backward, each θ is placed given the later ones:

        θ = mean + σ·z/√h,    mean = d·w·(c − C·later θ)/h.
    """
    _, _, _, _, logs, precision, _ = _scale_arrays(p, work)
    theta, row_weight, variance, left, mean, _, _ = _weight_arrays(p, work)
    m, sigma = p.couplings.n_rows, math.exp(logs[0])
    theta[m], left[m] = -1.0, 1.0  # the constants that c and w's intercept multiply
    log_jacobian, product = m * logs[0], 1.0
    for j in range(m):
        prior_precision = precision[p.theta_class[j]]
        row_weight[j] = _dot(p.row_weight, j, left)
        variance[j] = 1 / (p.d[j] * p.d[j] * row_weight[j] + prior_precision)
        left[j] = row_weight[j] * prior_precision * variance[j]
        if not 1 / MAX_PRODUCT < product < MAX_PRODUCT:
            log_jacobian, product = log_jacobian + math.log(product) / 2, 1.0
        product *= variance[j]
    for j in range(m - 1, -1, -1):
        mean[j] = -p.d[j] * row_weight[j] * variance[j] * _dot(p.couplings, j, theta)
        theta[j] = mean[j] + sigma * math.sqrt(variance[j]) * z[p.tables.n_scales + j]
    return log_jacobian + math.log(product) / 2  # type: ignore[no-any-return]


@inner
def _gaussian_rows(p: Any, work: Any) -> float:
    """log(the weights' prior × likelihood), with its derivatives by θ and by the classes' logs.

    Each class, of size n and sd s, adds −n·log s − ½ Σ (row·[θ, −1]/s)² over its rows.
    """
    _, _, _, _, logs, _, by_log = _scale_arrays(p, work)
    theta, _, _, _, _, by_theta, _ = _weight_arrays(p, work)
    total, row = 0.0, 0
    for c in range(p.powers.n_rows):
        log_sd = logs[0] + logs[c] if c > 0 else logs[0]
        inverse, squares = math.exp(-log_sd), 0.0
        while row < p.rows.n_rows and p.row_class[row] == c:
            score = _dot(p.rows, row, theta) * inverse
            _add_row(p.rows, row, -score * inverse, by_theta)
            squares += score * score
            row += 1
        total -= p.class_size[c] * log_sd + squares / 2
        by_log[c] = squares - p.class_size[c]
        if c > 0:
            by_log[0] += by_log[c]
    return total


@inner
def _back_through_weights(p: Any, z: Any, work: Any, gradient: Any) -> None:
    """The chain rule through `_place_weights`, its last loop first. With f the log density,

        ∂f/∂z = ∂f/∂θ · σ/√h,    ∂log h/∂log λ = λ/h,    ∂log h/∂log w = d²·w/h,    λ = e^(−2ρ).

    The mean and the row left are in proportion to w/h, and θ's spread to σ/√h.
    """
    _, _, _, _, logs, precision, by_log = _scale_arrays(p, work)
    _, row_weight, variance, left, mean, by_theta, by_left = _weight_arrays(p, work)
    m, first, sigma = p.couplings.n_rows, p.tables.n_scales, math.exp(logs[0])
    for j in range(m):
        _add_row(p.couplings, j, -by_theta[j] * p.d[j] * row_weight[j] * variance[j], by_theta)
        gradient[first + j] = by_theta[j] * sigma * math.sqrt(variance[j])
    for j in range(m - 1, -1, -1):
        by_log_spread = gradient[first + j] * z[first + j] + 1  # the 1 is the Jacobian's
        by_log_mean, by_log_left = by_theta[j] * mean[j], by_left[j] * left[j]
        by_log_variance = by_log_mean + by_log_left + by_log_spread / 2
        prior_share = precision[p.theta_class[j]] * variance[j]
        data_share = p.d[j] * p.d[j] * row_weight[j] * variance[j]
        by_log[0] += by_log_spread
        if p.theta_class[j] > 0:
            by_log[p.theta_class[j]] += 2 * (by_log_variance * prior_share - by_log_left)
        by_log_weight = (by_log_mean + by_log_left) * prior_share - by_log_spread / 2 * data_share
        _add_row(p.row_weight, j, by_log_weight / row_weight[j], by_left)


def joint_density(dim: Any, z: Any, gradient: Any, result: Any, data: Any) -> int:
    """log(hyperpriors × Jacobian × the weights' prior × likelihood), and its gradient."""
    p = data[0]
    m = p.couplings.n_rows
    work = calloc(7 * (_scale_size(p) + m + 1), 8)
    result[0] = _place_scales(p, z, work) + _place_weights(p, z, work) + _gaussian_rows(p, work)
    _back_through_weights(p, z, work, gradient)
    return _finish(p, p.tables.n_scales + m, result[0], work, gradient)


def joint_position(dim: Any, _size: Any, z: Any, position: Any, data: Any) -> int:
    """The logs of the scales, and θ."""
    p = data[0]
    m, first = p.couplings.n_rows, p.tables.n_scales
    work = calloc(7 * (_scale_size(p) + m + 1), 8)
    _place_scales(p, z, work)
    _place_weights(p, z, work)
    theta = _weight_arrays(p, work)[0]
    for j in range(first + m):
        position[j] = work[j] if j < first else theta[j - first]
    free(work)
    return 0


@inner
def _inner_product(a: Any, b: Any, start: int, stop: int) -> float:
    total = 0.0
    for k in range(start, stop):
        total += a[k] * b[k]
    return total


@inner
def _add_multiple(a: Any, multiple: float, b: Any, start: int, stop: int) -> None:
    for k in range(start, stop):
        a[k] += multiple * b[k]


def collapsed_density(dim: Any, z: Any, gradient: Any, result: Any, data: Any) -> int:
    """log(hyperpriors × evidence), and its gradient, from base + Σ weight · term · termᵀ = LLᵀ."""
    p = data[0]
    n, terms, size = p.width, p.terms, p.width + 1
    work = calloc(7 * _scale_size(p) + terms.n_rows + (2 * size + 3) * size, 8)
    _, _, _, _, logs, precision, by_log = _scale_arrays(p, work)
    weight = after(work, 7 * _scale_size(p))
    mean = after(weight, terms.n_rows)
    pivot, solved, lower = after(mean, size), after(mean, 2 * size), after(mean, 3 * size)
    inverse = after(lower, size * size)
    total = _place_scales(p, z, work)

    for at in range(size * size):
        lower[at] = p.base[at]
    for i in range(terms.n_rows):
        growth = p.term_squared_norm[i] / precision[p.term_class[i]]
        weight[i] = growth if p.wide else 1 / (p.term_floor[i] + growth)
        total += 0.0 if p.wide else math.log(weight[i]) / 2
        for a in range(terms.start[i], terms.start[i + 1]):
            row, multiple = after(lower, terms.column[a] * size), weight[i] * terms.value[a]
            for b in range(terms.start[i], a + 1):
                row[terms.column[b]] += multiple * terms.value[b]
    for j in range(n):  # Cholesky's factor by columns, which leaves L⁻¹b in the border
        above = after(lower, j * size)
        square = above[j] - _inner_product(above, above, 0, j)
        pivot[j] = 1 / math.sqrt(square)
        total -= math.log(square) / 2
        for i in range(j + 1, size):
            row = after(lower, i * size)
            row[j] = (row[j] - _inner_product(row, above, 0, j)) * pivot[j]
    for i in range(n):  # row j of `inverse` is column j of L⁻¹
        inverse[i * size + i], row = pivot[i], after(lower, i * size)
        for j in range(i):
            inverse[j * size + i] = -pivot[i] * _inner_product(row, after(inverse, j * size), j, i)
    for j in range(n):
        mean[j] = _inner_product(after(inverse, j * size), after(lower, n * size), j, n)
    mean[n] = -1.0

    # Summed from the residuals, since the border's last entry would lose a close fit's digits.
    squares, noise_precision = 0.0, math.exp(-2 * logs[0])
    for i in range(p.fixed.n_rows):
        residual = _dot(p.fixed, i, mean)
        squares += residual * residual * noise_precision
    for i in range(terms.n_rows):
        residual = _dot(terms, i, mean)
        square = weight[i] * residual * residual * noise_precision
        squares += square
        for k in range(n):
            solved[k] = 0.0
        for a in range(terms.start[i], terms.start[i + 1]):
            j = terms.column[a]
            _add_multiple(solved, terms.value[a], after(inverse, j * size), j, n)
        leverage = weight[i] * _inner_product(solved, solved, 0, n)
        share = 1 - p.term_floor[i] * weight[i]
        change = square - leverage if p.wide else share * (square + leverage - 1)
        by_log[p.term_class[i]] += change
    result[0] = total = total - p.freedom * logs[0] - squares / 2
    by_log[0] = squares - p.freedom
    return _finish(p, p.tables.n_scales, total, work, gradient)


def collapsed_position(dim: Any, _size: Any, z: Any, position: Any, data: Any) -> int:
    """The logs of the scales."""
    p = data[0]
    work = calloc(7 * _scale_size(p), 8)
    _place_scales(p, z, work)
    for k in range(p.tables.n_scales):
        position[k] = work[k]
    free(work)
    return 0
