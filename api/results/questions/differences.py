"""Where to take a difference, so that it gives the slope of every column of the design.

The step shrinks until each column is straight: its slopes to the left and to the right agree, over
this step and the last. At a bound, such as a spline's, the one side that exists is enough. At a
kink or a jump they never agree, and there is no slope.
"""

import numpy as np
import pandas as pd

from linbayes.models.design.base import Design
from linbayes.models.types import Array

#: In the column's sds. A logarithm near zero needs the smallest.
STEPS = 10.0 ** -np.arange(2, 32)

#: The relative gap at which slopes agree. It bounds the error of a difference to one side; that of
#: a central one is about its square.
STRAIGHT = 1e-5

#: In distances between neighbouring sites. The step is then under a thousandth of one of those.
WAVELENGTH = 100.0

DAY = np.timedelta64(1, "D")


def ends_of_differences(
    design: Design, rows: pd.DataFrame, name: str, sd: float
) -> tuple[pd.Series, pd.Series]:
    """For each row, a lower and a higher value of the column `name`."""
    for grouping in design.groupings:
        if name in grouping.along and not (grouping.among and grouping.among.differentiable):
            raise ValueError(
                f"{grouping.name} is rough, and has no slope along {name}. Compare two values "
                f"with means({name!r}, at={{{name!r}: [a, b]}}).pairs()."
            )
    x, own, middle = rows[name], rows, _numbers(design, rows)
    offsets, pending = np.zeros((2, len(rows))), np.arange(len(rows))
    last = widest = np.full((2, *middle.shape), np.nan)
    for step in sd * STEPS:
        sides = np.array([-step, step])
        slopes = np.array([_slopes(design, own, middle, name, side) for side in sides])
        # Near a turning point the slopes vanish, and would agree only over steps that rounding
        # spoils. So their size is at least their change over about an sd, by the widest step.
        change = np.abs(slopes[1] - slopes[0]) / STEPS[0]
        widest = np.where(np.isnan(widest), np.fmax(np.abs(slopes), change), widest)
        both = np.concatenate([slopes, last])
        size = np.fmax.reduce(np.concatenate([np.abs(both), widest]))
        straight = np.fmax.reduce(both) - np.fmin.reduce(both) <= STRAIGHT * size
        exists = ~np.isnan(slopes + last).any(axis=2)
        offsets[:, pending] = sides[:, None] * exists
        going = ~(straight.all(axis=1) & exists.any(axis=0))
        if not going.any():
            return _moved(x, offsets[0]), _moved(x, offsets[1])
        pending, last, widest = pending[going], slopes[:, going], widest[:, going]
        if not going.all():
            middle = _numbers(design, own := rows.iloc[pending])
    raise ValueError(
        f"The mean has no slope at {name} = {x.iloc[pending[0]]}: it jumps, has a corner or is "
        "vertical there. Give at= a value to one side."
    )


def distance(low: pd.Series, high: pd.Series) -> Array:
    """In days, between dates or durations."""
    gap = (high - low).to_numpy()
    return np.asarray(gap / DAY if gap.dtype.kind == "m" else gap, dtype=float)


def _moved(x: pd.Series, step: Array | float) -> pd.Series:
    if x.dtype.kind in "mM":
        return x + pd.to_timedelta(np.broadcast_to(step, len(x)), unit="D")
    return x.astype(float) + step


def _slopes(design: Design, rows: pd.DataFrame, middle: Array, name: str, step: float) -> Array:
    """Of each column, over a step; NaN in the rows that it takes out of bounds.

    `middle` must be encoded from just these rows, so that a column that does not move has the same
    rounding at both ends.
    """
    x = rows[name]
    moved = _moved(x, step)
    try:
        rises = _numbers(design, rows.assign(**{name: moved})) - middle
    except ValueError:
        slopes, (codes, values) = np.full(middle.shape, np.nan), x.factorize(sort=True)
        if len(values) > 1:  # the design refuses all the rows for one, so halve them
            for half in (lower := codes < len(values) // 2, ~lower):
                own = rows[half]
                slopes[half] = _slopes(design, own, _numbers(design, own), name, step)
        return slopes
    with np.errstate(invalid="ignore"):
        return rises / distance(x, moved)[:, None]


def _numbers(design: Design, rows: pd.DataFrame) -> Array:
    """All that the mean is linear in: the fixed columns, the offset and the groups' variables.

    Past a smooth's range its columns are straight and its new bends are not, so the square of the
    overhang stands for those. A wave stands for a Gaussian process.
    """
    batch = design.encode(rows)[0]
    bends = None if batch.along is None else batch.along["overhang"] ** 2
    parts: tuple[Array | None, ...] = (
        batch.X,
        batch.offset,
        bends,
        *(group.values for group in batch.groups),
    )
    waves = []
    for grouping, group in zip(design.groupings, batch.groups, strict=True):
        if group.sites is not None and grouping.among and grouping.among.distances:
            waves.append(group.sites["at"] / (WAVELENGTH * grouping.among.distances[0]))
    parts = *parts, *map(np.sin, waves), *map(np.cos, waves)
    return np.column_stack([part for part in parts if part is not None])
