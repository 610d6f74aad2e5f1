"""Points, and a user's function that gives their log density and its gradient."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from linbayes.inference.validation.moves.movable import Movable
from linbayes.models.types import Array

type LogpAndGrad = Callable[[Any], tuple[Any, Any]]

#: What a density may raise at a proposal outside its support, as Stan's does.
REJECTIONS = (ArithmeticError, RuntimeError, ValueError)

#: A batch is computed as its points are one by one if they agree this well, as in float32.
AGREEMENT = 1e-4


@dataclass(frozen=True, eq=False)
class MovableFunction(Movable):
    function: LogpAndGrad
    batched: bool

    @classmethod
    def of(cls, points: Array, function: LogpAndGrad) -> "MovableFunction":
        """The function takes one point, or rows of points, or either. A trial shows which."""
        rows = points.reshape(-1, points.shape[2])
        # Never as many points as entries, where rows and columns could be taken for each other.
        trial = np.resize(np.nan_to_num(rows[-3:]), (3 + (rows.shape[1] == 3), rows.shape[1]))
        batched = _takes_batches(function, trial)
        return cls(np.empty((*points.shape[:2], 0)), points, function, batched)

    def log_density(self, x: Array) -> tuple[Array, Array]:
        if self.batched:
            try:
                return _call(self.function, x)
            except REJECTIONS:
                pass
        values, gradients = np.empty(len(x)), np.zeros(x.shape)
        for i in range(len(x)):
            at = slice(i, i + 1) if self.batched else i
            try:
                values[at], gradients[at] = _call(self.function, x[at])
            except REJECTIONS:
                values[at] = -np.inf
        return values, gradients


def _takes_batches(function: LogpAndGrad, trial: Array) -> bool:
    """Raises what the function does at a point, if it takes neither a point nor a batch."""
    try:
        together = _call(function, trial)[0]
    except Exception:  # whatever a function of one point makes of a matrix
        _call(function, trial[0])
        return False
    try:
        alone = np.array([_call(function, point)[0] for point in trial])
    except Exception:  # likewise
        return True
    return bool(np.allclose(together, alone, AGREEMENT, AGREEMENT, equal_nan=True))


def _call(function: LogpAndGrad, x: Array) -> tuple[Array, Array]:
    found = function(x.copy())
    pair = isinstance(found, tuple | list) and len(found) == 2
    if not pair or (np.shape(found[0]), np.shape(found[1])) != (x.shape[:-1], x.shape):
        given = [np.shape(each) for each in found] if pair else f"a {type(found).__name__}"
        raise TypeError(
            "The function must return the log density and its gradient, shaped "
            f"{[x.shape[:-1], x.shape]} for points shaped {x.shape}, not {given}."
        )
    return np.array(found[0], dtype=float), np.array(found[1], dtype=float)
