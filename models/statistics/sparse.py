"""Cross-products with ZᵀZ kept sparse, for groupings too many or too large to be dense columns."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from linbayes.models.statistics.factor import QRFactor, Statistics, pooled_slope_moments
from linbayes.models.types import Array, Indices

#: A factor's rotations leave products this small, relatively, between levels that never meet.
ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class CrossProducts(Statistics):
    factor: QRFactor
    """Of [1 X y]."""
    group_sizes: tuple[int, ...]
    slope_moments: Array
    among_groups: sparse.csr_array
    """ZᵀZ. It stores an entry, be it zero, for every two levels that share a row."""
    with_fixed: Array
    """Zᵀ[1, X − shift, y − shift], with the factor's shift."""

    def __post_init__(self) -> None:
        totals = {name: getattr(self.factor, name) for name in ("n", "n_rows", "log_precision")}
        vars(self).update(totals, absorbed=None)

    @classmethod
    def of(cls, statistics: Statistics) -> "CrossProducts":
        if isinstance(statistics := statistics.whole, CrossProducts):
            return statistics
        assert isinstance(statistics, QRFactor)
        Z, fixed = statistics.indicators(), statistics.fixed
        products = (Z.T @ Z).tocoo()
        norms, (i, j) = np.sqrt(products.diagonal()), products.coords
        real = np.abs(products.data) > ROUNDING * norms[i] * norms[j]
        among = sparse.csr_array((products.data[real], (i[real], j[real])), products.shape)
        border = Z.T @ statistics.fixed_columns()
        return cls(fixed, statistics.group_sizes, statistics.slope_moments, among, border)

    @property
    def n_fixed(self) -> int:
        return self.factor.n_fixed

    @property
    def fixed(self) -> QRFactor:
        return self.factor

    def border(self, origin: Array) -> Array:
        """Zᵀ([X y] − origin)."""
        return self.with_fixed[:, 1:] + self.with_fixed[:, :1] * (self.factor.shift - origin)

    def level_squares(self, grouping: int) -> Array:
        """For each of its levels, the sum of its variable's squares over the rows."""
        own = self.group_positions(grouping) - self.n_fixed
        return np.asarray(self.among_groups.diagonal()[own])

    def with_fixed_about(self, shift: Array) -> Array:
        """`with_fixed`, for another shift."""
        return np.hstack([self.with_fixed[:, :1], self.border(shift)])

    def squares(self, w: Array, origin: Array) -> Array:
        effects, among = w[:, self.n_fixed :], self.among_groups.tocoo()
        own = (effects[:, among.coords[0]] * effects[:, among.coords[1]]) @ among.data
        crossed = (effects * self._crossed(w, self.border(origin))).sum(axis=1)
        total: Array = self.factor.squares(w[:, : self.n_fixed], origin) + own + 2 * crossed
        return total

    def residual_squares(self, w: Array, origin: Array) -> tuple[Array, Array]:
        effects, border = w[:, self.n_fixed :], self.border(origin)
        squares, half_gradient = self.factor.residual_squares(w[:, : self.n_fixed], origin)
        crossed, own = self._crossed(w, border), effects @ self.among_groups
        squares = squares + np.vecdot(effects, own + 2 * crossed)
        return squares, np.hstack([half_gradient + effects @ border[:, :-1], own + crossed])

    def _crossed(self, w: Array, border: Array) -> Array:
        """Zᵀ(X·w[fixed] − y)."""
        return w[:, : self.n_fixed] @ border[:, :-1].T - border[:, -1]

    def merge(self, other: "CrossProducts") -> "CrossProducts":
        sizes = tuple(map(max, self.group_sizes, other.group_sizes))
        factor, both = self.factor.merge(other.factor), (self.widened(sizes), other.widened(sizes))
        a, b = (part.with_fixed_about(factor.shift) for part in both)
        # A sum of sparse arrays would drop the stored zeros.
        entries = [part.among_groups.tocoo() for part in both]
        values, where = np.hstack([e.data for e in entries]), np.hstack([e.coords for e in entries])
        among = sparse.csr_array((values, tuple(where)), entries[0].shape)
        weights = self.factor.total_weight, other.factor.total_weight
        moments = pooled_slope_moments(self.slope_moments, other.slope_moments, *weights)
        return replace(
            self, factor=factor, group_sizes=sizes, slope_moments=moments, among_groups=among,
            with_fixed=a + b,
        )  # fmt: skip

    def widened(self, sizes: tuple[int, ...]) -> "CrossProducts":
        if sizes == self.group_sizes:
            return self
        at, entries, total = self._positions_among(sizes), self.among_groups.tocoo(), sum(sizes)
        with_fixed = np.zeros((total, self.with_fixed.shape[1]))
        with_fixed[at] = self.with_fixed
        among = sparse.csr_array((entries.data, (at[entries.row], at[entries.col])), (total, total))
        return replace(self, group_sizes=sizes, among_groups=among, with_fixed=with_fixed)

    def _positions_among(self, sizes: tuple[int, ...]) -> Indices:
        starts = np.cumsum([0, *sizes[:-1]])
        pairs = zip(starts, self.group_sizes, strict=True)
        return np.concatenate([start + np.arange(size) for start, size in pairs])
