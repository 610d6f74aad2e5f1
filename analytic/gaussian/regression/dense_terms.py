"""The fixed weights that stay out of the sparse factor, by least squares, which keeps their digits.

With u = Λξ, and X and y in units of σ, the QR factor of [[X·Λ, y], [I, 0]] gives

    ξ = R⁻¹(c + z),    z ~ N(0, I),

and the misfit. A flat weight has no row of I. With more weights than rows it is the factor of the
combinations `basis`ᵀξ: those are all that the rows touch, and the others keep their prior.
"""

from collections.abc import Callable, Sequence

import numpy as np

from linbayes.models.priors.terms import Root, Term
from linbayes.models.problem import Problem
from linbayes.models.stacks import solve_triangles
from linbayes.models.types import Array


class DenseTerms:
    """At some nodes, from rows [X y] shaped (node, row, column), with X in the terms' order."""

    def __init__(self, problem: Problem, terms: Sequence[Term], theta: Array, rows: Array) -> None:
        self._roots = [problem.root(term, theta) for term in terms]
        self.basis: Array | None = None
        proper = np.repeat([not term.flat for term in terms], [term.width for term in terms])
        columns = self._by_roots(Root.load, rows[:, :, :-1])
        if columns.shape[1] < len(proper) and proper.all():
            self.basis, triangle = np.linalg.qr(columns.mT)
            columns, proper = triangle.mT, proper[: columns.shape[1]]
        height, width = columns.shape[1:]
        stacked = np.zeros((len(rows), height + width + 1, width + 1))
        stacked[:, :height, :width], stacked[:, :height, width] = columns, rows[:, :, -1]
        stacked[:, height + np.arange(width), range(width)] = proper
        R = np.linalg.qr(stacked, mode="r") if width else np.linalg.norm(stacked, axis=1)[:, None]
        R *= np.copysign(1.0, R.diagonal(axis1=1, axis2=2))[:, :, None]
        self.R, self.c = R[:, :width, :width], R[:, :width, width]
        #: The penalised sum of squares at its minimum, over σ².
        self.misfit: Array = R[:, width, width] ** 2
        self.log_determinant: Array = np.log(self.R.diagonal(axis1=1, axis2=2)).sum(axis=1)

    def project(self, loadings: Array) -> tuple[Array, Array]:
        """From (node, function, weight): the means, and a root shaped (node, score, function)."""
        own = self._by_roots(Root.load, loadings).mT
        touched = own if self.basis is None else self.basis.mT @ own
        root = solve_triangles(self.R.mT, touched, lower=True)
        means = (self.c[:, None] @ root)[:, 0]
        return means, root if self.basis is None else np.hstack([root, own - self.basis @ touched])

    def colour(self, scores: Array) -> Array:
        xi = self._where_touched(
            scores, lambda z: solve_triangles(self.R, self.c[..., None] + z, False)
        )
        return self._by_roots(Root.colour, xi[:, None])[:, 0]

    def whiten(self, u: Array) -> Array:
        xi = self._by_roots(Root.whiten, u[:, None])[:, 0]
        return self._where_touched(xi, lambda x: self.R @ x - self.c[..., None])

    def _by_roots(self, apply: Callable[[Root, Array], Array], rows: Array) -> Array:
        """A method of `Root`, on rows shaped (node, row, weight)."""
        if not self._roots:
            return rows
        ends = np.cumsum([root.sds.shape[-1] for root in self._roots])
        return np.dstack(list(map(apply, self._roots, np.split(rows, ends[:-1], axis=2))))

    def _where_touched(self, values: Array, apply: Callable[[Array], Array]) -> Array:
        columns = values[..., None]
        if self.basis is None:
            return apply(columns)[..., 0]
        touched = self.basis.mT @ columns
        return np.asarray((columns + self.basis @ (apply(touched) - touched))[..., 0])
