"""A smooth along the rows of its fit, and whether it has left a pattern in their residuals."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from linbayes.analytic.exact import Exact
from linbayes.analytic.gaussian.functions import Combinations
from linbayes.models.data.batch import Batch
from linbayes.models.design.formula.design import FormulaDesign
from linbayes.models.design.formula.node import Node
from linbayes.models.design.formula.smooths.terms import smooth_name
from linbayes.models.design.formula.state import State, spline_of
from linbayes.models.design.smooth import Smooth
from linbayes.models.model import Model
from linbayes.models.types import Array, Indices

#: Of more rows than this, a curve is checked on a sample. It still shows thousands of waves.
SAMPLED_ROWS = 20_000

#: A larger share of the rows saves too little; and fewer rows would show only hundreds of waves.
MAX_SHARE, MIN_CLEARING_ROWS = 0.5, SAMPLED_ROWS // 4

#: Neighbours' residuals are alike past this correlation, if it is also so many standard errors.
MIN_CORRELATION, MIN_SCORE = 0.15, 3.5


def as_written(model: Model, smooth: Smooth) -> tuple[Node, State]:
    """The smooth in its formula, and what the formula has learned."""
    assert isinstance(model.design, FormulaDesign)
    encoder = model.design.encoder
    return next(n for n in encoder.formula.smooths if smooth_name(n) == smooth.term), encoder.state


def along(model: Model, smooth: Smooth, rows: Batch) -> tuple[Indices, Array]:
    """Which of some rows the smooth acts on, and their x, shaped (margin, row)."""
    assert rows.along is not None
    own = rows.along["curve"] == model.design.smooths.index(smooth)
    acts = own & (rows.along["multiplier"] != 0)
    return np.flatnonzero(acts.any(axis=1)), rows.along["x"][acts].reshape(-1, len(smooth.taus)).T


def like_neighbours(model: Model, exact: Exact) -> Mapping[str, float]:
    """For each smooth that leaves the residuals of neighbours along x alike, their correlation.

    Waves that are too short for its knots look like noise to a smooth, and only this shows them.
    Without the rows, what was saved stands.
    """
    smooths = [smooth for smooth in model.design.smooths if smooth.knots]
    if not smooths:
        return {}
    if _cleared_by_a_sample(model, exact, smooths):
        return {}
    samples = _sampled_residuals(model, exact, smooths)
    return model.design.like_neighbours if samples is None else _correlations(model, samples)


def _cleared_by_a_sample(model: Model, exact: Exact, smooths: list[Smooth]) -> bool:
    """Most fits need no note, and then only a sample of the rows needs its columns built.

    A note itself rests on a whole pass, which alone notices if the rows have changed.
    """
    levels = max(Counter(smooth.term for smooth in smooths).values())
    share = levels * SAMPLED_ROWS / model.statistics.n_rows
    if share > MAX_SHARE or model.problem.noise.correlated:  # an innovation needs its neighbour
        return False
    samples = _sampled_residuals(model, exact, smooths, share)
    if samples is None or min(own.shape[1] for own in samples.values()) < MIN_CLEARING_ROWS:
        return False
    return not _correlations(model, samples)


def _correlations(model: Model, samples: Mapping[Smooth, Array]) -> dict[str, float]:
    found = {}
    for smooth, (keys, x, *others, residuals) in samples.items():
        if not smooth.margins and (spline := spline_of(*as_written(model, smooth))).cyclic:
            x = x % spline.unit
        # Ties are shuffled, since the order of the table may follow something else.
        own = residuals[np.lexsort([keys, x, *map(_strips, others)])]
        if correlation := likeness(own[1:] * own[:-1], float(own @ own)):
            found[smooth.name] = correlation
    return found


def likeness(products: Array, squares: float) -> float:
    """The correlation of neighbours' residuals from their `products`; 0 unless they are alike."""
    least = max(MIN_CORRELATION * squares, MIN_SCORE * math.sqrt(products @ products))
    return float(products.sum() / squares) if products.sum() > least else 0.0


def typical_residuals(exact: Exact, rows: Batch) -> Array:
    """At a typical θ, and each times the root of its weight."""
    left = rows.observed - rows.with_offset(Combinations.of_rows(rows).at(exact.typical_weights))
    return left if rows.weights is None else left * np.sqrt(rows.weights)


def _independent_residuals(model: Model, exact: Exact, rows: Batch) -> Array:
    """Correlated errors are meant to be alike, so their innovations stand for them."""
    left, noise, theta = typical_residuals(exact, rows), model.problem.noise, exact.rule.typical
    if not (noise.correlated and len(rows)):
        return left
    variances = noise.errors(replace(rows, weights=None), None).scatter.at(theta[None])[0]
    return noise.innovations(rows, left / np.sqrt(variances), theta[None])


def _strips(z: Array) -> Indices:
    """Cut a surface into √N strips, so that neighbours within one are as near in z as in x."""
    return np.sort(z).searchsorted(z) // max(math.isqrt(len(z)), 1)


def _sampled_residuals(
    model: Model, exact: Exact, smooths: list[Smooth], share: float = 1.0
) -> dict[Smooth, Array] | None:
    """For each smooth, a random key, x and the residual of its rows with the least keys.

    One pass, in constant memory. None if the rows, or their x, are not to be had.
    """
    samples = {smooth: np.empty((2 + len(smooth.taus), 0)) for smooth in smooths}
    rng = np.random.default_rng(0)
    try:
        for rows in model.batches("A note", share):
            if rows.along is None:
                return None
            left, keys = _independent_residuals(model, exact, rows), rng.random(len(rows))
            for smooth in smooths:
                used, x = along(model, smooth, rows)
                multiplier = 1.0 if smooth.multiplier is None else rows.X[used, smooth.multiplier]
                sample = np.hstack([samples[smooth], [keys[used], *x, left[used] * multiplier]])
                if sample.shape[1] > SAMPLED_ROWS:
                    sample = sample[:, sample[0].argpartition(SAMPLED_ROWS)[:SAMPLED_ROWS]]
                samples[smooth] = sample
    except (ValueError, OSError):  # a fit prints without its rows
        return None
    return samples
