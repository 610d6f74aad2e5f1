"""The blocked Cholesky factor at some nodes of θ.

In units of σ, a level of the chain has the products D with itself and B with all that comes later,
v. With its relative root Λ and ΛᵀDΛ + I = L·Lᵀ, and with G = L⁻¹Λᵀ, its effects given v are

    b = −GᵀG·B·v + σ·Gᵀz,    z ~ N(0, I).

It adds −log|L| to the log evidence, and leaves the later products less (GB)ᵀ(GB). The crossed
effects are one large level of the same form. What is left of [X y] then meets the fixed weights'
prior in a plain least-squares problem, which is all that there is to a model with no groups.

Source: Bates, Alday and Kokandakar, "Mixed-model Log-likelihood Evaluation Via a Blocked Cholesky
Factorization" (2025).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from linbayes.analytic.gaussian.cholesky import stacks
from linbayes.analytic.gaussian.cholesky.structure import Link, Structure
from linbayes.models.priors.terms import Root, Term
from linbayes.models.types import Array, Mask

#: Coordinates are held to this, so that no product of four scales leaves float64's range.
MAX_COORDINATE = 160.0

#: The sparse update forms GᵀG, which loses the digits of this ratio of prior to noise variance.
MAX_SPARSE_GAIN = 1e6

#: From this many fixed weights on, their cross-products are factorised, and not their columns.
MIN_PRODUCTS_WIDTH = 32

#: But not with so few hyperparameters that a rule may reach an error of 1e-9.
FEW = 3

#: Nor if a pivot keeps less than this share of its column's squared norm, or if y's exceeds this
#: many times σ². Within both, the log evidence is good to about 1e-8.
MIN_PIVOT_SHARE, MAX_SIGNAL = 1e-6, 1e7


class Eliminated(NamedTuple):
    """A link of the chain, with small matrices shaped (row, column, node, level)."""

    link: Link
    root: Array
    """Λ, with one level."""
    L: Array
    G: Array
    B: Array


class Factorisation:
    def __init__(self, structure: Structure, theta: Array) -> None:
        self.structure, problem = structure, structure.problem
        self.theta = theta = theta.clip(-MAX_COORDINATE, MAX_COORDINATE)
        self.log_sigma = problem.log_sigma(theta)
        self.sigma = np.exp(self.log_sigma)
        #: log|L| over all the blocks.
        self.log_volume = np.zeros(len(theta))
        self.chain: list[Eliminated] = []
        rows, precisions = structure.rows, problem.precisions(theta)
        if structure.tail is None:
            rows = rows * np.sqrt(precisions)[:, structure.part_of_row, None]
        else:
            tail = self._eliminate_chain(structure.tail, precisions)
            #: The Cholesky factor of the tail, the crossed effects first.
            self.lower = self._eliminate_crossed(tail)
            crossed = len(structure.crossed_index)
            rows = self.lower[:, crossed:, crossed:].mT @ rows
        self._eliminate_fixed(rows)

    def relative_root(self, term: Term) -> Root:
        root = self.structure.problem.root(term, self.theta)
        return root._replace(sds=root.sds / self.sigma[:, None])

    def by_crossed_roots(self, apply: Callable[[Root, Array], Array], rows: Array) -> Array:
        """A method of `Root` on rows shaped (node, row, crossed effect), level by level."""
        result, start = np.empty((len(self.sigma), *rows.shape[1:])), 0
        for term in self.structure.crossed:
            own, start = slice(start, start + len(term.index)), start + len(term.index)
            levels = rows[:, :, own].reshape(*rows.shape[:2], term.width, -1).mT
            done = apply(self.relative_root(term), levels.reshape(len(rows), -1, term.width))
            done = done.reshape(len(done), *levels.shape[1:]).mT
            result[:, :, own] = done.reshape(*done.shape[:2], -1)
        return result

    def by_fixed_roots(self, apply: Callable[[Root, Array], Array], rows: Array) -> Array:
        """The same on rows shaped (node, row, fixed weight), in the order of the terms."""
        result, start = np.empty((len(self.sigma), *rows.shape[1:])), 0
        for term in self.structure.fixed_terms:
            own, start = slice(start, start + term.width), start + term.width
            root = self.structure.problem.root(term, self.theta)
            result[:, :, own] = apply(root, rows[:, :, own])
        return result

    def _eliminate_chain(self, tails: Array, precisions: Array) -> Array:
        """Returns what is left of the tail, shaped (node, column, column)."""
        links, width = self.structure.links, tails.shape[1]
        tail = tails if len(tails) == 1 else np.tensordot(precisions, tails, 1)
        products = [
            link.products if len(tails) == 1 else precisions @ link.products for link in links
        ]
        for position, link in enumerate(links):
            k = link.term.width
            root = np.moveaxis(self.relative_root(link.term).dense, 0, -1).copy()[..., None]
            D, B = products[position][:, :k], products[position][:, k:]
            K = stacks.times(stacks.transposed(root), stacks.times(D, root))
            K[range(k), range(k)] += 1.0
            L, G = stacks.eliminate(K, stacks.transposed(root))
            self.log_volume += np.log(L[range(k), range(k)].prod(axis=0)).sum(axis=1)
            self.chain.append(Eliminated(link, root, L, G, B))

            safe = position == 0 and (k == 1 or L[range(k), range(k)].max() ** 2 < MAX_SPARSE_GAIN)
            by_sparse_map = self.structure.sparse_update if safe else None
            W = stacks.times(G, B) if link.ancestors or by_sparse_map is None else B
            for later, sum_into in enumerate(link.sum_into, position + 1):
                own = W[:, : links[later].term.width]
                update = stacks.times(stacks.transposed(own), W)
                summed = (sum_into @ update.reshape(-1, link.levels).T).T
                products[later] = products[later] - summed.reshape(*update.shape[:3], -1)
                W = W[:, own.shape[1] :]
            if by_sparse_map is None:
                tail = tail - stacks.summed_squares(W)
            else:
                M = np.moveaxis(stacks.times(stacks.transposed(G), G), 2, 0)
                update = (M.reshape(len(M), -1) @ by_sparse_map).reshape(-1, width, width)
                tail = np.subtract(tail, update, out=update)
        return tail

    def _eliminate_crossed(self, tail: Array) -> Array:
        if crossed := len(self.structure.crossed_index):
            self._scale_crossed(tail)
            tail[:, range(crossed), range(crossed)] += 1.0
        lower = stacks.cholesky(tail)
        self.log_volume += np.log(lower.diagonal(axis1=1, axis2=2)[:, :crossed]).sum(axis=1)
        return lower

    def _scale_crossed(self, tail: Array) -> None:
        """Multiply the lower triangle's crossed rows and columns by Λ, in place."""
        crossed = len(self.structure.crossed_index)
        columns, rows = tail[:, :, :crossed], tail.mT[:, :crossed, :crossed]
        if all(term.width == 1 for term in self.structure.crossed):
            sds = self.by_crossed_roots(Root.load, np.ones((1, 1, crossed)))
            columns *= sds
            rows *= sds
        else:
            columns[:] = self.by_crossed_roots(Root.load, columns)
            rows[:] = self.by_crossed_roots(Root.load, rows)

    def _eliminate_fixed(self, rows: Array) -> None:
        """With w = Λξ, the QR factor of [[X·Λ, y], [I, 0]] gives ξ = R⁻¹(c + z), and the misfit.

        X and y count in units of σ. A flat weight has no row of I.
        """
        proper = ~np.isin(self.structure.fixed_index, self.structure.problem.flat_index)
        self.basis: Array | None = None
        if (R := self._by_products(rows, proper)) is None:
            R = self._by_reflections(rows / self.sigma[:, None, None], proper)
        width = R.shape[1] - 1
        self.R, self.c = R[:, :width, :width], R[:, :width, width]
        #: The penalised sum of squares at its minimum, over σ².
        self.misfit: Array = R[:, width, width] ** 2
        self.log_volume += np.log(self.R.diagonal(axis1=1, axis2=2)).sum(axis=1)

    def _by_reflections(self, rows: Array, proper: Mask) -> Array:
        """With more weights than rows, it is the factor of the combinations `basis`ᵀξ.

        Those are all that the rows touch, and the others keep their prior.
        """
        columns = self.by_fixed_roots(Root.load, rows[:, :, :-1])
        if columns.shape[1] < len(proper) and proper.all():
            self.basis, triangle = np.linalg.qr(columns.mT)
            columns, proper = triangle.mT, proper[: columns.shape[1]]
        height, width = columns.shape[1:]
        stacked = np.zeros((len(rows), height + width + 1, width + 1))
        stacked[:, :height, :width], stacked[:, :height, width] = columns, rows[:, :, -1]
        stacked[:, height + np.arange(width), range(width)] = proper
        R = np.linalg.qr(stacked, mode="r")
        R *= np.copysign(1.0, R.diagonal(axis1=1, axis2=2))[:, :, None]
        return np.asarray(R)

    def _by_products(self, rows: Array, proper: Mask) -> Array | None:
        """The same factor by Cholesky, in a quarter of the time; None where digits would matter."""
        width = len(proper)
        if not MIN_PRODUCTS_WIDTH <= width <= rows.shape[1] or self.theta.shape[1] <= FEW:
            return None
        roots = [self.relative_root(term) for term in self.structure.fixed_terms]
        if any(root.matrix is not None and root.matrix.ndim > 2 for root in roots):
            return None
        sds = np.hstack([*(root.sds for root in roots), 1 / self.sigma[:, None]])
        # The sds are left for last, so that nodes which share their rows share the products.
        columns, start = rows.copy(), 0
        for root in roots:
            own, start = slice(start, start + root.sds.shape[1]), start + root.sds.shape[1]
            if root.matrix is not None:
                columns[:, :, own] = rows[:, :, own] @ root.matrix
        products = np.empty((len(sds), width + 1, width + 1))
        products[:] = columns.mT @ columns
        products[:, range(width), range(width)] += proper / sds[:, :-1] ** 2
        squares = products.diagonal(axis1=1, axis2=2).copy()
        R = stacks.cholesky(products).mT
        kept = R.diagonal(axis1=1, axis2=2) ** 2 > MIN_PIVOT_SHARE * squares
        if not (kept.all() and (squares[:, -1] < MAX_SIGNAL * self.sigma**2).all()):
            return None
        R *= sds[:, None]
        return R
