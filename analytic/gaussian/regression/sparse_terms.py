"""The terms that go into the sparse factor, and its matrix.

With their weights as Λξ, their columns as Z, and an orthonormal basis Q of the other columns and y,

    G = [ZΛ Q]ᵀ · Ω⁻¹ · [ZΛ Q] / σ² + diag(K, 0),

where K is the prior precision of ξ: that among the levels, or I, or 0 for a flat weight. Nothing is
divided by Λ, so an sd of 0 or a correlation of 1 does no harm. Q is the factor's border. Levels
with no sparse precision go through `dense_roots`, and those with an intrinsic one `constraints`.

Source: Bates, Mächler, Bolker and Walker, "Fitting Linear Mixed-Effects Models Using lme4" (2015).
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from itertools import accumulate, pairwise

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from linbayes.analytic.gaussian.functions import Combinations
from linbayes.analytic.gaussian.regression.columns import Columns
from linbayes.analytic.gaussian.regression.constraints import Constrained
from linbayes.analytic.gaussian.regression.dense_roots import DenseRoots, Roots
from linbayes.models.cholesky import Bilinear, Cholesky
from linbayes.models.priors.groups import means_and_spreads
from linbayes.models.priors.structured import StructuredTerm
from linbayes.models.priors.terms import Root, Term
from linbayes.models.related.kernel import Kernel
from linbayes.models.related.markov import Markov
from linbayes.models.statistics.collinearity import orthonormal_basis
from linbayes.models.statistics.sparse import CrossProducts
from linbayes.models.types import EPS, Array, Indices

#: Each column is given rows of its own with this share of its squared norm. That is the size of
#: the products' rounding, so G stays positive definite, and that can only lower the evidence.
JITTER = 16 * EPS

#: A smaller product of two columns, relative to the largest in their terms, is a rounded zero.
MAX_ZERO = 64 * EPS

#: Below this share of the largest, a singular value of a smooth's products with the rest is zero.
MIN_SINGULAR_VALUE = 1e-10


class SparseTerms:
    def __init__(self, columns: Columns, terms: Sequence[Term], others: Indices) -> None:
        """`terms` has any of fixed weights first, with constant matrices in their roots.

        `others` are the remaining fixed weights.
        """
        self.problem, self.terms = columns.problem, terms
        self.index = np.concatenate([term.index for term in terms])
        ends = pairwise(accumulate((len(term.index) for term in terms), initial=0))
        self._places = [slice(*pair) for pair in ends]
        roots = [self.problem.root(term, self.problem.arbitrary_theta) for term in terms]
        #: The constant matrices, which are multiplied into Z once. The rest of Λ is then diagonal.
        self._matrices = {
            term: _constant_matrix(columns, term, root)
            for term, root in zip(terms, roots, strict=True)
            if not term.groupings
        }
        #: R of [X y] = Q·R, for the other columns.
        to_basis, self.in_basis = orthonormal_basis(columns.rows[:, np.append(others, -1)])
        #: Zᵀy is rounded before X's part cancels, and the effects multiply that in the misfit.
        self._of_residual = EPS * np.linalg.norm(columns.rows[:, -1]) * columns.least_residual
        #: About how far rounding moves the misfit, times σ².
        self.misfit_rounding = JITTER * columns.least_residual**2
        products, self._jitter = self._products(columns, others, to_basis)
        #: The squared norm of each column of Z.
        self.squares = np.sum([part.diagonal()[: len(self.index)] for part in products], axis=0)

        self._root_entries = [
            root.dense.any(axis=0).nonzero() if term.groupings else np.diag_indices(term.width)
            for term, root in zip(terms, roots, strict=True)
        ]
        self.root, self.unknown, self.which = self._lay_out_roots()
        pairs = list(zip(terms, self._places, strict=True))
        self._markov = [
            (t, t.among_levels, own) for t, own in pairs if isinstance(t.among_levels, Markov)
        ]
        self._kernels = [
            (t, t.among, own)
            for t, own in pairs
            if isinstance(t, StructuredTerm) and isinstance(t.among, Kernel)
        ]
        self._constraints, self._pins = self._lay_out_constraints()
        border = len(self.in_basis) + 2 * len(self._pins)
        self.dense_roots = DenseRoots(self.problem, self._kernels, len(self.index) + border)
        #: log|K|.
        self.log_determinant = sum(t.width * among.log_determinant for t, among, _ in self._markov)
        i, j, entries = self._lay_out_matrix(products)
        self.pattern = self.dense_roots.pattern(i, j, len(self.index), border)
        self._matrix = entries._replace(into=self.pattern.position(i, j))
        #: How many functions of θ the matrix is made from.
        self.coefficients = int(entries.first.max(initial=0) + entries.second.max(initial=0))
        self.operations = self.pattern.operations + len(i) + self.dense_roots.operations
        #: How many numbers a node holds.
        self.entries = self.pattern.entries + 3 * self.dense_roots.entries

    def roots(self, theta: Array) -> Array:
        """The distinct entries of Λ, and then 1 for the border; shaped (entry, node)."""
        found = []
        for term, (a, b) in zip(self.terms, self._root_entries, strict=True):
            root = self.problem.root(term, theta)
            found.append(root.dense[:, a, b].T if term.groupings else root.sds.T)
        return np.vstack([*found, np.ones(len(theta))])

    def on_columns(self, functions: Combinations) -> sparse.csr_array:
        """Loadings on u, as loadings on the weights of Z's columns."""
        matrices = {t: None if M is None else np.abs(M) for t, M in self._matrices.items()}
        mixed, sizes = (
            _mixed(functions.fixed, self._matrices),
            _mixed(np.abs(functions.fixed), matrices),
        )
        found = sparse.csr_array(mixed * ~(np.abs(mixed) < MAX_ZERO * sizes))
        if functions.effects is not None:
            effects = self.index[found.shape[1] :] - functions.fixed.shape[1]
            found = sparse.hstack([found, functions.effects[:, effects]], format="csr")
        shape = len(functions), len(self.index)
        return sparse.csr_array((found.data, found.indices, found.indptr), shape)

    def factors(
        self, theta: Array, roots: Array, step: int
    ) -> Iterator[tuple[Cholesky | Constrained, Roots]]:
        """Of G, with the dense roots that it took, for `step` nodes at a time."""
        problem, nodes = self.problem, len(theta)
        relative, ones = roots * np.exp(-problem.log_sigma(theta)), np.ones((1, nodes))
        weighted = (problem.precisions(theta).T[:, None] * relative).reshape(-1, nodes)
        first, second = np.vstack([weighted, ones]), np.vstack([relative, ones])
        for own in (slice(start, start + step) for start in range(0, nodes, step)):
            values = np.zeros((self.pattern.entries, len(theta[own])))
            self._matrix.add(values, first[:, own], second[:, own])
            self.dense_roots.transform(values, dense := self.dense_roots.at(theta[own]))
            factor = Cholesky.of_matrix(self.pattern, values)
            if len(self._pins):
                yield Constrained(factor, self._constraints, self._pins), dense
            else:
                yield factor, dense

    def by_roots(self, apply: Callable[[Root, Array], Array], theta: Array, rows: Array) -> Array:
        """A method of `Root`, level by level, on a row of these weights for each node."""
        result = np.empty(rows.shape)
        for term, own in zip(self.terms, self._places, strict=True):
            levels = rows[:, own].reshape(len(rows), term.width, -1).mT
            sds, matrix = self.problem.root(term, theta)
            done = apply(Root(sds, self._matrices.get(term, matrix)), levels)
            result[:, own] = done.mT.reshape(len(rows), -1)
        return result

    @cached_property
    def prior_rounding(self) -> float:
        """What `rounding` finds in the precisions where the data leave the prior as it is."""
        sums = (t.width * A.pinned_precision.diagonal() @ A.variances for t, A, _ in self._markov)
        return 4 * EPS * float(sum(sums))

    def product_rounding(self, theta: Array) -> Array:
        """About how far it moves the evidence, times σ²: in the misfit, and in each kernel."""
        found = np.full(len(theta), self.misfit_rounding)
        for term, kernel, own in self._kernels:
            sizes = self.squares[own].reshape(term.width, -1) @ kernel.variances
            found += JITTER * self.problem.root(term, theta).variances @ sizes
        return found

    def rounding(self, theta: Array, squares: Array, border: float) -> Array:
        """Bounds on its effect at one node: in the data's products, and in the priors' precisions.

        From E[weight²] for each column, and E‖v‖².
        """
        problem = self.problem
        precisions, (on_columns, on_border) = np.abs(problem.precisions(theta)[0]), self._jitter
        of_data = precisions @ (on_columns @ squares + on_border * border)
        of_data += self._of_residual * precisions.max() / 4
        of_priors, total = 0.0, of_data * np.exp(-2 * problem.log_sigma(theta)[0])
        for term, markov, own in self._markov:
            diagonal = markov.pinned_precision.diagonal()
            variances = problem.root(term, theta).variances[0].clip(1e-300)
            of_priors += EPS * squares[own].reshape(term.width, -1) @ diagonal @ (1 / variances)
        # A quadratic form's sd is up to √2 times its mean, and the rounding may double the jitter.
        return np.array([4 * total, 4 * of_priors])

    def of_nuggets(self, typical: Array, nodes: Array) -> Array:
        """A bound on the effect of the kernels' nuggets, at each node.

        It is what they add, over a level's variance given all else, which is at least the noise's
        plus the kernel's own. The data fix the latter as τ and the length grow together, so it is
        taken at one `typical` node.
        """
        problem, found = self.problem, np.zeros(len(nodes))
        noise = np.exp(2 * problem.log_sigma(nodes)) / np.abs(problem.precisions(typical)).max()
        for term, kernel, own in self._kernels:
            D = kernel.whitening(term.log_length(typical[:, problem.places[term]])[0])
            of_noise = self.squares[own].reshape(term.width, -1) @ kernel.nugget
            of_kernel = problem.root(term, typical).variances / (D**2 @ kernel.nugget).sum()
            given_all = noise[:, None] / of_noise.clip(1e-100) + of_kernel
            found += (problem.root(term, nodes).variances / given_all).sum(axis=1)
        return found

    def _products(
        self, columns: Columns, others: Indices, to_basis: Array
    ) -> tuple[list[sparse.csr_array], tuple[Array, Array]]:
        """[Z Q]ᵀ[Z Q] of each part; and each part's jitter in Z's diagonal, and its most in Q's."""
        statistics, widths = self.problem.statistics, [term.width for term in self._matrices]
        effects = self.index[sum(widths) :] - statistics.n_fixed
        products, jitters = [], []

        def arranged(rows: Array) -> Array:
            return np.hstack(
                [_mixed(rows, self._matrices), rows[:, np.append(others, -1)] @ to_basis]
            )

        norms = np.linalg.norm(arranged(columns.rows), axis=0).clip(1e-150)
        # Effects cancel where a slope's variable lies far from zero.
        means, spreads = means_and_spreads(statistics).T
        inflation = 1 + np.max((means[spreads > 0] / spreads[spreads > 0]) ** 2, initial=0.0)
        for part, rows in zip(statistics.parts, columns.parts, strict=True):
            whole, jitter = _gram(arranged(rows), [*widths, *[1] * to_basis.shape[1]])
            if len(effects):
                own = CrossProducts.of(part)
                among = own.among_groups * float(columns.observed)
                edge = arranged(columns.less_prior_mean(own.border(columns.origin)))
                of_effects = of_others = 0.0
                if part.n_rows < np.count_nonzero(among.diagonal()) + len(jitter):
                    of_effects, of_others = _repair(among, edge, whole.toarray(), norms, inflation)
                sides = sparse.csr_array(edge)
                whole = sparse.block_array([[among, sides], [sides.T, whole]], format="csr")
                order = np.insert(len(effects) + np.arange(edge.shape[1]), sum(widths), effects)
                whole = whole[order][:, order]
                jitter += of_others * norms**2
                jitter = np.insert(jitter, sum(widths), of_effects * among.diagonal())
            jitters.append(jitter + JITTER * whole.diagonal())
            products.append(sparse.csr_array(whole + sparse.diags_array(jitters[-1])))
        on_columns, on_border = np.hsplit(np.array(jitters), [len(self.index)])
        return products, (on_columns, on_border.max(axis=1, initial=0.0))

    def _lay_out_roots(self) -> tuple[sparse.csr_array, Indices, Indices]:
        """[u; v] = matrix · (roots[which] · [ξ; v][unknown]). Returns matrix, unknown and which."""
        found, count = [], 0
        for term, own, (a, b) in zip(self.terms, self._places, self._root_entries, strict=True):
            at = np.arange(own.start, own.stop).reshape(term.width, -1)
            found.append(
                [at[a].ravel(), at[b].ravel(), count + np.arange(len(a)).repeat(at.shape[1])]
            )
            count += len(a)
        border = len(self.index) + np.arange(len(self.in_basis))
        weight, unknown, which = np.hstack([*found, [border, border, np.full(len(border), count)]])
        entries = np.ones(len(weight)), (weight, np.arange(len(weight)))
        return (
            sparse.csr_array(entries, (len(self.index) + len(border), len(weight))),
            unknown,
            which,
        )

    def _lay_out_matrix(
        self, products: list[sparse.csr_array]
    ) -> tuple[Indices, Indices, Bilinear]:
        """The terms of G's lower triangle, of the two arrays that `factors` stacks."""
        count = sum(len(a) for a, _ in self._root_entries) + 1
        places, data, root = [], [], self.root
        for p, part in enumerate(products):
            cross = (root.T @ part @ root).tocoo()
            lower = self.unknown[cross.row] >= self.unknown[cross.col]
            pairs = np.array([cross.row[lower], cross.col[lower]])
            places.append(np.vstack([self.unknown[pairs], self.which[pairs] + [[p * count], [0]]]))
            data.append(cross.data[lower])
        prior = self._lay_out_prior().tocoo()
        constant = np.full((2, prior.nnz), [[len(products) * count], [count]])
        i, j, first, second = np.hstack([*places, np.vstack([prior.coords, constant])])
        return i, j, Bilinear(i, np.concatenate([*data, prior.data]), first, second)

    def _lay_out_prior(self) -> sparse.coo_array:
        """The lower triangle of what does not depend on θ: K, and the rows of λ and μ."""
        blocks = []
        for term in self.terms:
            if isinstance(among := term.among_levels, Markov):
                blocks += [sparse.tril(among.pinned_precision)] * term.width
            else:
                unit = not term.flat and among is None
                blocks.append(sparse.eye_array(len(term.index)) * float(unit))
        count, before = len(self._pins), len(self.index) + len(self.in_basis)
        blocks += [sparse.coo_array((len(self.in_basis) + count,) * 2), sparse.eye_array(count)]
        on_unknowns = sparse.eye_array(len(self.index), before + 2 * count, format="csr")
        above = sparse.csr_array((before, on_unknowns.shape[1]))
        border = sparse.vstack([above, self._constraints @ on_unknowns, on_unknowns[self._pins]])
        return sparse.coo_array(sparse.block_diag(blocks) + border)

    def _lay_out_constraints(self) -> tuple[sparse.csr_array, Indices]:
        """B and the pins, for each column of each intrinsic term."""
        levels = sparse.eye_array(len(self.index), format="csr")
        rows, pins = [levels[:0]], [np.arange(0)]
        for _, among, own in self._markov:
            for start in range(own.start, own.stop, among.size):
                rows.append(among.null.constraints @ levels[start : start + among.size])
                pins.append(start + among.null.pins)
        return sparse.csr_array(sparse.vstack(rows)), np.concatenate(pins)


def _constant_matrix(columns: Columns, term: Term, root: Root) -> Array | None:
    """The root's own; or for a smooth, whose prior no rotation changes, the one with most zeros.

    Centring ties a smooth of one level to every other column, but through only one or two
    combinations of its own. The rest are then orthogonal to all else, and can be to each other.
    """
    if not term.penalty or root.matrix is not None or np.ptp(root.sds, axis=1).any():
        return root.matrix
    others = np.delete(np.arange(columns.rows.shape[1] - 1), term.index)
    products = np.hstack([rows[:, term.index].T @ rows[:, others] for rows in columns.parts])
    norms = np.tile(np.linalg.norm(columns.rows[:, others], axis=0), len(columns.parts))
    axes, sizes, _ = np.linalg.svd(np.linalg.qr((products / norms.clip(1e-300)).T, mode="r").T)
    own = columns.rows[:, term.index]
    tied, free = np.hsplit(axes, [(sizes > MIN_SINGULAR_VALUE * np.linalg.norm(own)).sum()])
    return np.hstack([tied, free @ np.linalg.eigh((own @ free).T @ (own @ free))[1]])


def _mixed(X: Array, matrices: dict[Term, Array | None]) -> Array:
    """Z's columns of fixed weights, from those of X."""
    parts = (X[:, t.index] if M is None else X[:, t.index] @ M for t, M in matrices.items())
    return np.hstack([X[:, :0], *parts])


def _repair(
    among: sparse.csr_array, edge: Array, gram: Array, norms: Array, inflation: float
) -> tuple[float, float]:
    """Shares of the squared norms that make [[among, edge], [edgeᵀ, gram]] semidefinite.

    Columns that cancel in `edge` leave it far more rounding than the jitter. In a part with fewer
    rows than columns, that would raise the evidence without bound as the part's σ vanishes. The
    first share is `among`'s, which does `inflation` times the harm of the second.
    """
    diagonal = among.diagonal()

    @cache  # the balanced share is often the first one
    def lacking(share: float) -> float:
        """What `gram` needs if `among` gets this share: at most in inverse proportion."""
        regular = among + sparse.diags_array(np.where(diagonal > 0, share * diagonal, 1.0))
        try:
            factor = splu(regular.tocsc())
        except RuntimeError:  # a pivot's rounding has cancelled the share exactly
            return 2 * lacking(2 * share)
        schur = gram - edge.T @ factor.solve(edge)
        return -float(np.linalg.eigvalsh(schur / np.outer(norms, norms)).min(initial=0.0))

    balanced = max(JITTER / 2, math.sqrt(lacking(JITTER / 2) * JITTER / 2 / inflation))
    return 2 * balanced - JITTER, 2 * lacking(balanced)


def _gram(columns: Array, widths: list[int]) -> tuple[sparse.csr_array, Array]:
    """With its exact zeros restored; and a diagonal that outweighs that, by Gershgorin's bound.

    The columns come in runs of these widths, each with the rounding of its largest.
    """
    gram = columns.T @ columns
    runs = np.split(np.sqrt(gram.diagonal()), np.cumsum(widths, dtype=int)[:-1])
    scales = np.concatenate([np.full(len(run), run.max(initial=1e-150)) for run in runs])
    sizes = np.abs(gram) / np.outer(scales, scales)
    zero = (sizes <= MAX_ZERO) & ~np.eye(len(gram), dtype=bool)
    return sparse.csr_array(gram * ~zero), sizes.sum(axis=1, where=zero) * scales**2
