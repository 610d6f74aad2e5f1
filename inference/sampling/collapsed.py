"""The posterior of many scales with the weights integrated out, which leaves no funnel.

With g = s²/σ², a weight's prior is one more row, ξ = 0 with weight 1/g, and a level that is
integrated out leaves its row with weight 1/(1 + d²g). The evidence is that of weighted least
squares on these rows. With more weights than rows, the rows' covariance I + Σ g·x·xᵀ is the
smaller matrix to factorise. Either is shaped (width + 1, width + 1), with y as its border.

Source: Bates, Mächler, Bolker and Walker, "Fitting Linear Mixed-Effects Models Using lme4" (2015).
"""

from typing import cast

import numpy as np

from linbayes.analytic.rules.density import RegressionDensity
from linbayes.inference.sampling.native.kernels import (
    Collapsed,
    collapsed_density,
    collapsed_position,
)
from linbayes.inference.sampling.native.packing import Sparse, joined_tables, significant
from linbayes.inference.sampling.native.tables import ScaleTable
from linbayes.inference.sampling.scaled_rows import ScaledRows
from linbayes.inference.sampling.start import rough_theta
from linbayes.models.priors.hyperparameters import Scale
from linbayes.models.types import EPS, Array


class CollapsedDensity:
    kernels = collapsed_density, collapsed_position

    def __init__(self, density: RegressionDensity) -> None:
        self._solver, rows = density.solver, ScaledRows(density.solver.problem)
        scales, factor = cast("tuple[Scale, ...]", density.hyperparameters), rows.factor
        levels, classes = len(rows.level_norms), np.concatenate(rows.classes)
        dense = np.column_stack([*rows.columns, rows.y])
        n, width = len(dense), dense.shape[1] - 1
        proper = classes > 0
        floor, squared_norms = np.zeros(len(classes)), np.ones(len(classes))
        wide = bool(n < width and proper.all())
        if wide:
            width, fixed, base = n, np.eye(n), np.eye(n + 1)
            base[n, :n] = rows.y
            parts = [Sparse.diagonal(rows.level_norms), Sparse.of(dense[:, :-1].T)]
        else:
            fixed = dense[levels:]
            base = fixed.T @ fixed
            floor[:levels], squared_norms[:levels] = 1.0, rows.level_norms**2
            # Most levels of crossed groupings never meet, but for the rounding of the centring.
            parts = [
                significant(dense[:levels], 8 * EPS),
                Sparse.of(np.eye(width)[proper[levels:]]),
            ]

        keys = [(id(scale.hyperprior), scale.on_square) for scale in scales]
        tables = {key: ScaleTable.of(s) for key, s in dict(zip(keys, scales, strict=True)).items()}
        self.data = Collapsed(
            joined_tables([tables[key] for key in keys]), Sparse.of(rows.powers), int(wide), width,
            float(factor.n - np.count_nonzero(~proper)), base, Sparse.of(fixed),
            Sparse.stack(parts), classes[proper], floor[proper], squared_norms[proper],
        )  # fmt: skip
        self.start = density.stretch(rough_theta(density)[None])[0]

    def draws(self, positions: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Exact draws of the weights given the logs of the scales, and those logs."""
        scores = rng.standard_normal((len(positions), self._solver.problem.statistics.n_coef))
        return self._solver.at(positions).colour(scores), positions
