"""The posterior of the scales and the weights, in coordinates z that are close to standard normal.

The density is prior × likelihood × Jacobian, whatever the coordinates. The closed form only chooses
them: each scale's from its marginal, and for each term a basis, ξ = Vθ. The later θ are placed
first, and then, with λ = σ²/s²,

    θ = d·w·(c − C·later θ)/h + σ·z/√h,    h = d²·w + λ.

That is exact for the first term, where w = 1. A later term sees the data through what the earlier
ones leave of it. Its d and C hold at typical scales, and its weight w follows the scales.

In a good basis the rows are nearly diagonal, and are kept sparse. A bad one costs time, no more.
"""

import numpy as np
from scipy import linalg

from linbayes.analytic.gaussian.decompose import decompose
from linbayes.analytic.gaussian.solver import MAX_LOG_RATIO
from linbayes.analytic.rules.rule import DensityRule
from linbayes.inference.sampling.native.kernels import Joint, joint_density, joint_position
from linbayes.inference.sampling.native.packing import Sparse, joined_tables, significant
from linbayes.inference.sampling.native.tables import ScaleTable
from linbayes.inference.sampling.quantile_map import QuantileMap
from linbayes.inference.sampling.scaled_rows import ScaledRows
from linbayes.models.problem import Problem
from linbayes.models.types import Array

#: An entry this small beside its column is left by rounding where a rotation aimed for zero.
ROUNDING = 1e-12

#: A row's weight does not follow a source that gives less than this share of its information.
MIN_SHARE = 1e-3

#: A row's weight stays above this, since the gradient divides by it.
MIN_WEIGHT = 1e-12

#: The score of σ that counts as typical when the weights can fit every row.
LOW_SIGMA = -2.0


class JointDensity:
    kernels = joint_density, joint_position

    def __init__(self, problem: Problem, scales: DensityRule) -> None:
        self._rows = rows = ScaledRows(problem)
        factor = rows.factor
        maps, gaussian = _quantile_maps(scales)
        #: Otherwise the scales, or later terms, may keep a dependence that bends the density.
        self.nearly_standard = gaussian or len(maps) == len(problem.terms) == 1
        tables = [ScaleTable.of(*pair) for pair in zip(problem.hyperparameters, maps, strict=True)]
        #: For each term with more weights than rows, a basis of those that the rows touch.
        self._touched = [_row_space(columns) for columns in rows.columns]
        at = np.zeros(len(tables))
        if (
            problem.noise.hyperparameters
            and factor.absorbed is not None
            and factor.n <= factor.n_coef
        ):
            # σ may be near 0, where a basis has to part the rows within levels from those between.
            at[-1] = LOW_SIGMA
        logs = [table.log_scale_at(z) for table, z in zip(tables, at, strict=True)]
        precision = np.exp(-2 * (rows.powers @ [*logs, 1.0]).clip(-MAX_LOG_RATIO, MAX_LOG_RATIO))
        precision[0] = 0.0

        columns = [
            c if Q is None else c @ Q for c, Q in zip(rows.columns, self._touched, strict=True)
        ]
        levels = len(rows.level_norms)
        self._widths = [levels] * (levels > 0) + [c.shape[1] for c in columns]
        term_class = np.array([classes[0] for classes in rows.classes])
        theta_class = term_class.repeat(self._widths)

        stages = _Stages(rows.level_norms, columns, rows.y, precision[theta_class])
        self._bases = stages.bases
        parts = [_likelihood_rows(rows, columns, stages)]
        starts = np.cumsum([0, *self._widths])
        for V, start, width, c in zip(
            self._all_bases, starts, self._widths, term_class, strict=False
        ):
            if c > 0:  # |Vθ|, so that not even V's orthogonality is assumed
                own = (
                    Sparse.diagonal(np.ones(width))
                    if V is None
                    else significant(np.linalg.qr(V, "r"), ROUNDING)
                )
                parts.append(own.shifted(start))
        class_size = np.bincount(theta_class, minlength=len(precision)).astype(float)
        class_size[0] = factor.n
        self.data = Joint(
            joined_tables(tables), Sparse.of(rows.powers), Sparse.stack(parts),
            np.arange(len(parts)).repeat([part.n_rows for part in parts]), class_size,
            theta_class, stages.d, stages.couplings, stages.row_weight,
        )  # fmt: skip
        self.start = np.zeros(len(tables) + len(theta_class))

    @property
    def _all_bases(self) -> list[Array | None]:
        return [None] * (len(self._widths) - len(self._bases)) + list(self._bases)

    def draws(self, positions: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """The weights and the logs of the scales, a row for each of the sampler's positions."""
        rows = self._rows
        t, *thetas, _ = np.split(
            positions, np.cumsum([len(rows.problem.hyperparameters), *self._widths]), 1
        )
        xi = [
            theta if V is None else theta @ V.T
            for theta, V in zip(thetas, self._all_bases, strict=True)
        ]
        for b, Q in enumerate(self._touched, len(xi) - len(self._touched)):
            if Q is not None:  # the likelihood is flat in the other directions: draw their prior
                logs = (
                    np.column_stack([t, np.ones(len(t))]) @ rows.powers[[0, rows.classes[b][0]]].T
                )
                free = rng.standard_normal((len(t), len(Q)))
                free -= free @ Q @ Q.T
                xi[b] = xi[b] @ Q.T + np.exp(logs.sum(axis=1, keepdims=True)) * free
        return rows.weights(xi), t


class _Stages:
    """The change of variables at typical scales, where each θ's prior has λ = `precision`.

    It is block Gram–Schmidt on [levels, each term's columns, y]. In its basis V a term's columns
    are U·diag(d), and Uᵀ times the later columns is its [C c]. Integrating θⱼ out leaves that row
    for the later terms, with the weight λ/(λ + d²): θⱼ's shrinkage toward its prior.
    """

    def __init__(
        self, level_norms: Array, columns: list[Array], y: Array, precision: Array
    ) -> None:
        levels, size = len(level_norms), len(precision)
        later = np.column_stack([*columns, y])
        self._precision, self._levels = precision, levels
        self.d = np.append(level_norms, np.empty(size - levels))
        self.bases: list[Array] = []
        # Row j is θⱼ's [C c]. The levels' columns are diagonal, so their rows are the factor's.
        self._couplings = np.vstack([later[:levels], np.zeros((size - levels, later.shape[1]))])
        # The share of each later θ's d² that comes from the row that each earlier one leaves.
        self._sources = np.zeros((size - levels, size + 1))

        rows, start = np.vstack([self._left_by(slice(0, levels)), later[levels:]]), levels
        for term in columns:
            own = slice(start, start + term.shape[1])
            self._eliminate(rows, own)
            rows, start = np.vstack([rows[:start], self._left_by(own), rows[start:]]), own.stop
        self.couplings = Sparse.of(self._couplings).shifted(levels)
        self.row_weight = _row_weights(self._sources, self._shrinkage(slice(None)), levels)

        #: θ's mean at the typical scales, but for the levels, and then −1.
        self.mean = np.append(np.zeros(size - levels), -1.0)
        slope = self.d / (precision + self.d**2)
        for j in reversed(range(levels, size)):
            self.mean[j - levels] = -slope[j] * (self._couplings[j] @ self.mean)

    def _eliminate(self, rows: Array, own: slice) -> None:
        """Find the basis, d and [C c] of the θ at `own`, and take their columns out of `rows`."""
        at, earlier = slice(own.start - self._levels, own.stop - self._levels), slice(own.start)
        V = basis(rows[:, at])
        U, R = np.linalg.qr(rows[:, at] @ V)
        self.bases.append(V)
        self.d[own] = R.diagonal()
        self._couplings[earlier, at] = self._couplings[earlier, at] @ V
        self._couplings[own, at.stop :] = U.T @ rows[:, at.stop :]
        self._sources[at, earlier] = U[earlier].T ** 2
        rows[:, at.stop :] -= U @ self._couplings[own, at.stop :]

    def _shrinkage(self, own: slice) -> Array:
        return np.asarray(self._precision[own] / (self._precision[own] + self.d[own] ** 2))

    def _left_by(self, own: slice) -> Array:
        """The rows that remain when the θ at `own` are integrated out."""
        return np.asarray(self._couplings[own] * np.sqrt(self._shrinkage(own))[:, None])


def _quantile_maps(scales: DensityRule) -> tuple[list[QuantileMap], bool]:
    """One for each scale, and whether moments, which cost less than marginals, served for all."""
    maps, gaussian = [], True
    for k, scale in enumerate(scales.problem.hyperparameters):
        found = None
        if scales.regular and not scale.knots:
            found = QuantileMap.from_moments(scales.nodes().theta[:, k], scales.nodes().weights)
        gaussian &= found is not None
        maps.append(found or QuantileMap.from_marginal(scales.marginal(k), scale.support))
    return maps, gaussian


def basis(columns: Array) -> Array:
    """The right singular vectors, the largest first."""
    d, V, _, _ = decompose(columns[None].copy(), columns.shape[1])
    return np.ones((1, 1)) if V is None else V[0][:, np.argsort(-d[0])]


def _row_weights(shares: Array, shrinkage: Array, levels: int) -> Sparse:
    """Each θ's w from those of the rows left before it, scaled to be 1 at the typical scales."""
    followed = (shares.sum(axis=1, keepdims=True) > MIN_SHARE) & (np.append(shrinkage, 0.0) > 0)
    shares = shares * followed
    shares[:, -1] = np.maximum(1 - shares.sum(axis=1), MIN_WEIGHT)
    shares[:, :-1] /= np.where(shrinkage > 0, shrinkage, 1.0)
    constant = Sparse.of(np.ones((levels, 1))).shifted(len(shrinkage))
    return Sparse.stack([constant, Sparse.of(shares)])


def _likelihood_rows(rows: ScaledRows, columns: list[Array], stages: _Stages) -> Sparse:
    """Rows over [θ, −1] with the residual sum of squares of all the data."""
    levels = len(rows.level_norms)
    dense = np.column_stack([*(c @ V for c, V in zip(columns, stages.bases, strict=True)), rows.y])
    dense = np.vstack([dense[:levels], np.linalg.qr(dense[levels:], mode="r")])
    X = dense[:, :-1]
    dropped = X * (np.abs(X) <= ROUNDING * np.linalg.norm(X, axis=0))
    # Beside a tiny σ even these would count, so they are held at their typical value.
    dense[:, -1] -= dropped @ stages.mean[:-1]
    X -= dropped
    return Sparse.of(dense).after_diagonal(rows.level_norms)


def _row_space(columns: Array) -> Array | None:
    if columns.shape[1] <= len(columns):
        return None
    # Householder's method keeps the digits of small columns only if the large ones come first.
    order = np.argsort(-np.abs(columns).max(axis=0))
    Q = linalg.qr(columns.T[order], mode="economic", pivoting=True)[0]
    return np.asarray(Q[np.argsort(order)])
