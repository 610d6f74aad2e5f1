"""The columns of ``te(x, z)``: products of the splines of its two margins.

A margin has the functions eᵢ: the constant, the line, and its spline's columns. They are
orthonormal over its knots, and orthogonal in their roughness λᵢ, which is 0 for the first two. So
f = Σ βᵢⱼ · eᵢ(x) · eⱼ(z) has

    ∫ (∂²f/∂x²)² dx ∝ Σ λᵢ · βᵢⱼ², on average over the knots of z; and likewise along z.

An average over the rows instead would leave the surface nearly free wherever z is sparse.

The products 1, x, z and x·z have no roughness, and make up the plane. Each other column is
eᵢ · eⱼ / √(λᵢ + λⱼ), less its projection on the plane over the rows. So independent weights with
one sd τ state the sum of the two penalties. Their mean squares sum to 1, as a curve's do.

Source: Wood, "Generalized Additive Models" (2017), on tensor product smooths.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from linbayes.models.design.formula.smooths.splines import Spline
from linbayes.models.design.smooth import Margin
from linbayes.models.types import Array

#: The margins whose lines multiply to each column of the plane, after the constant.
PLANE = ((0,), (1,), (0, 1))

#: The i and the j of all four columns of the plane.
_PLANE_I, _PLANE_J = np.array([0, 1, 0, 1]), np.array([0, 0, 1, 1])

#: The place of a spline's smoothest column among the eᵢ.
_FIRST_CURVE = 2

#: A share of a mean square that is less than this may be the rounding of the sums over the rows.
NEGLIGIBLE = 1e-10

#: The products of this many rows stay in the processor's cache.
BLOCK_ROWS = 4096


@dataclass(frozen=True, eq=False)
class Surface:
    """Its methods take points shaped (margin, row), and give columns shaped (column, row)."""

    splines: tuple[Spline, ...]
    projections: Array
    """Of each eᵢ · eⱼ on the plane, shaped (i, j, column of the plane)."""
    scale: float

    @classmethod
    def from_record(cls, splines: Sequence[Spline], record: dict[str, Any]) -> "Surface":
        return cls(tuple(splines), np.array(record["projections"], float), float(record["scale"]))

    def record(self) -> dict[str, Any]:
        return {"projections": self.projections.tolist(), "scale": self.scale}

    @cached_property
    def roughness(self) -> Array:
        """λᵢ and λⱼ, shaped (margin, i, j). A spline's own columns are equally rough."""
        each = (np.append([0.0, 0.0], _sizes(spline) ** -2.0) for spline in self.splines)
        return np.array(np.meshgrid(*each, indexing="ij"))

    @cached_property
    def factors(self) -> Array:
        """What multiplies each eᵢ · eⱼ in its column; 0 for those of the plane."""
        total = self.roughness.sum(axis=0)
        return np.asarray(self.scale / np.sqrt(np.where(total > 0, total, np.inf)))

    @property
    def width(self) -> int:
        return int(np.count_nonzero(self.factors))

    def line(self, margins: Sequence[int], points: Array) -> Array:
        """The product of these margins' columns, each standardised over the rows of the fit."""
        return np.asarray(np.prod([self.splines[m].line(points[m]) for m in margins], axis=0))

    def curves(self, points: Array) -> Array:
        """The penalised columns."""
        (i, j), columns = np.nonzero(self.factors), np.empty((self.width, points.shape[1]))
        for rows, x, z in _in_blocks(self.splines, points):
            products = x[i]
            products *= z[j]
            products -= self.projections[i, j] @ (x[_PLANE_I] * z[_PLANE_J])
            np.multiply(products, self.factors[i, j, None], out=columns[:, rows])
        return columns

    def margins(self, names: Sequence[str]) -> tuple[Margin, ...]:
        penalised = self.factors > 0
        shares = self.roughness[:, penalised] / self.roughness[:, penalised].sum(axis=0)
        places = (penalised.cumsum() - 1).reshape(penalised.shape)
        smoothest = places[_FIRST_CURVE], places[:, _FIRST_CURVE]
        return tuple(
            Margin(name, shares[m], smoothest[m], partial(self._profiles, m))
            for m, name in enumerate(names)
        )

    def _profiles(self, margin: int, points: Array) -> Array:
        """What multiplies that spline's first column, in each of the columns that hold it."""
        factors = self.factors.take(_FIRST_CURVE, axis=margin) / _sizes(self.splines[margin])[0]
        across = _functions(self.splines[1 - margin], points[1 - margin])
        return np.asarray(factors[:, None] * across)


@dataclass(frozen=True)
class SurfaceInput:
    """Sums over the rows, which centre and scale a surface once its splines are known."""

    text: str
    splines: tuple[Spline, ...]
    with_plane: Array
    """Of each eᵢ · eⱼ times each column of the plane, shaped (i, j, column of the plane)."""
    squares: Array
    """Of each eᵢ · eⱼ."""

    @classmethod
    def of(
        cls, text: str, splines: Sequence[Spline], points: Array, counts: Array | None
    ) -> "SurfaceInput":
        parts = []
        for rows, x, z in _in_blocks(splines, points):
            counted = x if counts is None else x * counts[rows]
            plane = zip(_PLANE_I, _PLANE_J, strict=True)
            with_plane = np.stack([(counted * x[i]) @ (z * z[j]).T for i, j in plane], axis=2)
            parts.append(cls(text, tuple(splines), with_plane, (counted * x) @ (z * z).T))
        return reduce(cls.merge, parts)

    def merge(self, other: "SurfaceInput") -> "SurfaceInput":
        with_plane, squares = self.with_plane + other.with_plane, self.squares + other.squares
        return replace(self, with_plane=with_plane, squares=squares)

    def result(self) -> dict[str, Any]:
        n = self.squares[0, 0]
        with_plane, squares = self.with_plane / n, self.squares / n
        gram = with_plane[_PLANE_I, _PLANE_J]
        if np.linalg.eigvalsh(gram[:3, :3])[0] < NEGLIGIBLE:
            raise ValueError(
                f"The two columns of {self.text} lie on one line, so the rows show no surface. "
                "Write s() of one of them."
            )
        # x·z adds nothing to the others where the rows form a cross.
        projections = with_plane @ np.linalg.pinv(gram, NEGLIGIBLE, hermitian=True)
        surface = Surface(self.splines, projections, 1.0)
        left = (surface.factors**2 * (squares - np.vecdot(projections, with_plane))).sum()
        if not left > NEGLIGIBLE * (surface.factors**2 * squares).sum():
            raise ValueError(
                f"{self.text} has too few distinct points to bend. Write a product, as in x * z."
            )
        return replace(surface, scale=float(left**-0.5)).record()


def _sizes(spline: Spline) -> Array:
    """The root mean square of each column over the knots."""
    return np.asarray(np.sqrt(np.mean(spline.values**2, axis=1)))


def _in_blocks(splines: Sequence[Spline], points: Array) -> Iterator[tuple[slice, Array, Array]]:
    """Some rows at a time, with both margins' eᵢ there."""
    for start in range(0, points.shape[1], BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        x, z = map(_functions, splines, points[:, rows])
        yield rows, x, z


def _functions(spline: Spline, x: Array) -> Array:
    """The eᵢ, shaped (i, row)."""
    line = ((x - spline.origin) / spline.unit - spline.knots.mean()) / spline.knots.std()
    curves = np.divide(spline.curves(x), _sizes(spline)[:, None], order="C")
    return np.vstack([np.ones(len(x)), line, curves])
