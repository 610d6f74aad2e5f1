"""From a batch of rows to its statistics.

The factor R of A = √weights · [1, X − shift, y − shift] has RᵀR = AᵀA. It comes from Cholesky's
factor of that Gram matrix where this keeps ten digits, and from Householder's QR elsewhere.
"""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.linalg import lapack

from linbayes.models.data.batch import MAX_DENSE_ENTRIES, Batch
from linbayes.models.statistics.factor import QRFactor, Statistics, triangle
from linbayes.models.types import Array

if TYPE_CHECKING:
    from scipy import sparse

#: Entries copied at a time: a block stays in the processor's cache.
BLOCK_ENTRIES = 2**16

#: Up to this size Householder is as fast as anything, and it is the more accurate.
SMALL_ENTRIES = 2**13

#: Cholesky loses digits in proportion to ‖G⁻¹‖, for the Gram matrix G of [1 X y] scaled to a unit
#: diagonal. With y among the columns, this bound keeps ten digits of the residual sum too.
MAX_GRAM_INVERSE = 1e6

#: Squares of anything larger or smaller, times a ratio of scales, would leave float64's range.
MAX_MAGNITUDE = 1e60

#: `reduce_batch`, or what a noise has in its place.
type Reduce = Callable[[Batch, int | None], Statistics]


class NotFiniteError(ValueError):
    """The rows hold NaN or infinity, or values whose squares overflow."""


def reduce_batch(batch: Batch, absorbed: int | None) -> Statistics:
    """Of a batch that is not empty. Groupings are sparse unless one is `absorbed`."""
    if batch.groups and absorbed is None:
        return _reduce_sparse(batch)
    return _reduce_dense(batch, absorbed)


def reduce_pairs(earlier: Batch, later: Batch) -> Iterator[Statistics]:
    """Of (later + earlier)/2 and of (later − earlier)/2, each row weighted first.

    Each counts as half of the pairs' observations.
    """
    return _reduce_combined(earlier, later, (1, -1), len(later) / 2)


def reduce_differences(earlier: Batch, later: Batch) -> Statistics:
    """Of (later − earlier)/2 alone, as no observations: for rows that other parts count."""
    return next(_reduce_combined(earlier, later, (-1,), 0.0))


def _reduce_combined(
    earlier: Batch, later: Batch, signs: tuple[int, ...], n: float
) -> Iterator[Statistics]:
    shift, count = _centre(later)[0], len(later)
    first, second = _shifted_rows(earlier, shift), _shifted_rows(later, shift)
    indicators = [_weighted_indicators(each) for each in (earlier, later) if each.groups]
    for sign in signs:
        rows = (second + sign * first) / 2
        if not indicators:
            yield QRFactor.of_root(_root(rows), shift, n, count)
            continue
        from linbayes.models.statistics.sparse import CrossProducts

        Z = (indicators[1] + sign * indicators[0]) / 2
        sizes, border = tuple(group.size for group in later.groups), Z.T @ rows
        factor = QRFactor.of_root(_root(rows), shift, n, count)
        yield CrossProducts(factor, sizes, np.zeros((len(sizes), 2)), (Z.T @ Z).tocsr(), border)


def merged(first: Statistics | None, second: Statistics) -> Statistics:
    """The statistics of both sets of rows; sparse ones if either's are."""
    if first is None:
        return second
    if type(first) is type(second):
        return first.merge(second)
    from linbayes.models.statistics.sparse import CrossProducts

    return CrossProducts.of(first).merge(CrossProducts.of(second))


def _reduce_sparse(batch: Batch) -> Statistics:
    from scipy import sparse

    from linbayes.models.statistics.sparse import CrossProducts

    factor, Z = _reduce_dense(replace(batch, groups=()), None), _weighted_indicators(batch)
    values, columns = (each.reshape(len(batch), -1, 1) for each in (Z.data, Z.indices))
    if not np.abs(Z.data).max() < MAX_MAGNITUDE:
        raise _not_finite()
    # Entry by entry, since a product of sparse arrays would not store a sum of zero.
    i, j = (each.ravel() for each in np.broadcast_arrays(columns, columns.mT))
    among = sparse.csr_array(((values * values.mT).ravel(), (i, j)), (Z.shape[1],) * 2)
    sizes = tuple(group.size for group in batch.groups)
    border = Z.T @ _shifted_rows(batch, factor.shift)
    return CrossProducts(factor, sizes, _slope_moments(batch), among, border)


def _weighted_indicators(batch: Batch) -> "sparse.csr_array":
    Z = batch.indicators()
    if batch.precisions is not None:
        Z.data *= np.sqrt(batch.precisions).repeat(len(batch.groups))
    return Z


def _reduce_dense(batch: Batch, absorbed: int | None) -> QRFactor:
    width = batch.X.shape[1] + 2 + sum(g.size for i, g in enumerate(batch.groups) if i != absorbed)
    if min(len(batch), width) * (width - 2) > MAX_DENSE_ENTRIES:
        raise ValueError(
            f"{len(batch):,} rows by {width - 2:,} columns need a factor with more than the limit "
            f"of {MAX_DENSE_ENTRIES:,} entries. Use fewer columns."
        )
    with np.errstate(all="ignore"):
        if absorbed is None:
            return _reduce_plain(batch)
        step = max(16 * BLOCK_ENTRIES // width, 4 * width)
        return functools.reduce(
            QRFactor.merge, (_reduce_grouped(part, absorbed) for part in _parts(batch, step))
        )


def _parts(batch: Batch, step: int) -> Iterator[Batch]:
    if len(batch) <= step:
        return iter([batch])
    return (batch.take(slice(start, start + step)) for start in range(0, len(batch), step))


def _centre(batch: Batch) -> tuple[Array, Array]:
    """Rough means and spreads of [X y], from a sample of rows; exact for a constant column."""
    assert batch.y is not None
    sample = slice(None, None, max(1, len(batch) // 64))
    rows = np.column_stack([batch.X[sample], batch.y[sample]])
    first = rows[0].copy()
    rows -= first
    if (precisions := batch.precisions) is None:
        offset = rows.sum(axis=0) / len(rows)
    else:  # a few heavy rows, which a sample would miss, can decide the mean
        offset = np.append(precisions @ batch.X, precisions @ batch.y) / precisions.sum() - first
        offset[~rows.any(axis=0)] = 0.0
    return first + offset, np.abs(rows).max(axis=0)


def _shifted_rows(batch: Batch, shift: Array) -> Array:
    """A weighted copy of [1, X − shift, y − shift]."""
    assert batch.y is not None
    rows = np.empty((len(batch), len(shift) + 1), order="F" if batch.X.flags.f_contiguous else "C")
    rows[:, 0] = 1.0
    np.subtract(batch.X, shift[:-1], out=rows[:, 1:-1])
    np.subtract(batch.y, shift[-1], out=rows[:, -1])
    if (precisions := batch.precisions) is not None:
        rows *= np.sqrt(precisions)[:, None]
    return rows


def _reduce_plain(batch: Batch) -> QRFactor:
    shift, spread = _centre(batch)
    width = len(shift) + 1
    step = max(BLOCK_ENTRIES // width, 8 * width)
    R = None
    if len(batch) >= width and len(batch) * width > SMALL_ENTRIES:
        R = _cholesky_in_place(batch, shift, spread, step)
        if R is not None:
            shift[:-1] = np.where((spread == 0) & (shift == 1), 1.0, 0.0)[:-1]
        else:
            blocks = (_shifted_rows(part, shift) for part in _parts(batch, step))
            R = _cholesky(sum((rows.T @ rows for rows in blocks), np.zeros((width, width))))
    if R is None:
        for part in _parts(batch, step):
            rows = _shifted_rows(part, shift)
            R = triangle(rows if R is None else np.vstack([R, rows]))
    assert R is not None
    return _factor(batch, R, shift, None, np.empty(0), np.empty((0, width)))


def _cholesky_in_place(batch: Batch, shift: Array, spread: Array, step: int) -> Array | None:
    """R with no copy of X, where no column but the intercept needs a shift."""
    assert batch.y is not None
    ones = ((spread == 0) & (shift == 1))[:-1]
    if batch.precisions is not None or np.any(~ones & (np.abs(shift) > 4 * spread)[:-1]):
        return None
    gram = np.zeros((len(shift) + 1, len(shift) + 1))
    ends, columns = slice(None, None, len(shift)), ones.nonzero()[0]
    border = np.ones((2, min(step, len(batch))))
    for start in range(0, len(batch), step):
        X = batch.X[start : start + step]
        border = border[:, : len(X)]
        np.subtract(batch.y[start : start + step], shift[-1], out=border[1])
        gram[1:-1, 1:-1] += X.T @ X
        gram[ends, 1:-1] += np.vecmat(border, X)  # BLAS is slow at a product of only two rows
        gram[ends, ends] += border @ border.T
        if any((X[:, j] != 1).any() for j in columns):  # after the products, which cache the block
            return None
    gram[1:-1, ends] = gram[ends, 1:-1].T
    gram[1:-1][ones] = gram[:, 1:-1][:, ones] = 0.0
    return _cholesky(gram)


def _cholesky(gram: Array) -> Array | None:
    """R from the Gram matrix, or None if that would cost digits."""
    norms = np.sqrt(gram.diagonal())
    if not np.isfinite(norms).all():
        raise _not_finite()
    empty = (norms == 0).nonzero()[0]
    divisor = np.where(norms > 0, norms, 1.0)
    scaled = gram / divisor / divisor[:, None]
    scaled[empty, empty] = 1.0
    try:  # NumPy's, since SciPy's threads would fight with those that made the Gram matrix
        R = np.linalg.cholesky(scaled).T
    except np.linalg.LinAlgError:
        return None
    if lapack.dpocon(R, 1.0)[0] * MAX_GRAM_INVERSE < 1:
        return None
    return np.asarray(R * norms)


def _reduce_grouped(batch: Batch, absorbed: int) -> QRFactor:
    fixed = batch.X.shape[1]
    indicators = [_weighted_indicators(replace(batch, groups=(g,))) for g in batch.groups]
    Z: Any = indicators.pop(absorbed)
    shift, _ = _centre(batch)
    rows = _shifted_rows(batch, shift)
    if indicators:
        rows = np.hstack([rows[:, :-1], *(z.toarray() for z in indicators), rows[:, -1:]])
        shift = np.insert(shift, [fixed] * (rows.shape[1] - fixed - 2), 0.0)

    norms: Array = np.sqrt(np.bincount(Z.indices, Z.data**2, Z.shape[1]))
    Z.data /= np.where(norms > 0, norms, 1.0)[Z.indices]
    between = Z.T @ rows
    rows -= Z @ between
    # A second sweep leaves a column that is constant within levels at the rounding of its entries.
    correction = Z.T @ rows
    rows -= Z @ correction
    if batch.groups[absorbed].values is None:
        rows[:, 0] = 0.0
    return _factor(batch, _root(rows), shift, absorbed, norms, between + correction)


def _root(rows: Array) -> Array:
    """R of some rows, which it may overwrite."""
    large = len(rows) >= rows.shape[1] and rows.size > SMALL_ENTRIES
    R = _cholesky(rows.T @ rows) if large else None
    return triangle(rows) if R is None else R


def _factor(
    batch: Batch, R: Array, shift: Array, absorbed: int | None, level_norms: Array, between: Array
) -> QRFactor:
    sizes = np.maximum(np.abs(R).max(axis=0)[1:], np.abs(shift))
    if not (sizes.max() < MAX_MAGNITUDE and np.abs(between).max(initial=0.0) < MAX_MAGNITUDE):
        raise _not_finite()
    if sizes.min(initial=1.0, where=sizes > 0) < 1 / MAX_MAGNITUDE:
        raise ValueError(f"A column is below {1 / MAX_MAGNITUDE:g} throughout. Change its units.")
    n = len(batch) if batch.counts is None else batch.counts.sum()
    log_precision, response = 0.0, None
    if batch.weights is not None:
        logs = np.log(batch.weights)
        log_precision = float(logs.sum() if batch.counts is None else logs @ batch.counts)
        assert batch.y is not None
        mean, squares = _mean_and_squares(batch.y, batch.counts)
        response = mean, math.sqrt(squares / n)
    group_sizes = tuple(group.size for group in batch.groups)
    return QRFactor(
        R, shift, float(n), len(batch), log_precision, group_sizes, absorbed, level_norms, between,
        _slope_moments(batch), response,
    )  # fmt: skip


def _slope_moments(batch: Batch) -> Array:
    moments = np.zeros((len(batch.groups), 2))
    for own, group in zip(moments, batch.groups, strict=True):
        own[:] = (
            (1, 0) if group.values is None else _mean_and_squares(group.values, batch.precisions)
        )
    return moments


def _mean_and_squares(values: Array, weights: Array | None) -> tuple[float, float]:
    """Measured from the first value, so that a constant has a sum of squares of exactly zero."""
    mean = float(values[0] + np.average(values - values[0], weights=weights))
    return mean, float(np.sum((values - mean) ** 2 * (1 if weights is None else weights)))


def _not_finite() -> NotFiniteError:
    return NotFiniteError(f"A column holds values beyond {MAX_MAGNITUDE:g}. Change its units.")
