"""Linear functions of the weights, carried forward through the stages.

A function with the loading a on a stage's η gains the variance σ²·Σ a²·v, and passes the loading
−(d·v·a)ᵀ[C c] on to the later weights and y. What reaches y, whose weight is −1, is the mean.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from linbayes.analytic.gaussian.functions import Coefficients, Combinations, Functions, Selection
from linbayes.analytic.gaussian.spectral.chain import Chain, Elimination
from linbayes.models.priors.terms import Root
from linbayes.models.types import EPS, Array

if TYPE_CHECKING:
    from scipy import sparse

#: A loading below this share of the function's norm is only the rounding of a rotation.
ROUNDING = 64 * EPS

#: What V lacks of a weight is found by subtraction, unless less than this share would be left.
MIN_OUTSIDE_SHARE = 1e-3

#: A block of this many functions is taken as one of many.
MIN_TURNED = 128


@dataclass(frozen=True)
class Loadings:
    """Linear functions of the weights, a row for each, in the coordinates of the stages."""

    first: "Array | sparse.csr_array"
    """On the first stage's η. Sparse if each function loads on at most one level of a grouping."""
    outside: Array
    """The squared norm of what the first stage's V does not span."""
    later: Array
    """On the later stages' ξ."""
    constant: Array

    def take(self, rows: Selection) -> "Loadings":
        return Loadings(self.first[rows], self.outside[rows], self.later[rows], self.constant[rows])


class Loader:
    """Turns functions into loadings."""

    def __init__(self, chain: Chain) -> None:
        self.chain = chain

    def __call__(self, functions: Functions) -> Loadings:
        if isinstance(functions, Coefficients):
            return self._of_weights.take(functions.index)
        chain, V, functions = self.chain, self.chain.first.V, functions.combinations()
        turned = self._turned if len(functions) >= MIN_TURNED else None
        (first, *later), constant = self.whitened(functions, turned)
        outside = np.zeros(len(functions))
        if V is not None and turned is None:
            first, outside = _rotate(first, V[0], chain.first.d[0])
        return Loadings(first, outside, np.hstack([functions.fixed[:, :0], *later]), constant)

    def whitened(
        self, functions: Combinations, first: Root | None = None
    ) -> tuple[list[Array], Array]:
        """The loadings on each stage's ξ, and each function's value at the prior's location.

        `first` stands in for the first stage's root.
        """
        problem, n_fixed = self.chain.problem, self.chain.factor.n_fixed
        fixed = problem.centred(functions.fixed)
        loadings: list[Array] = []
        for stage in self.chain.stages:
            if not stage.term.groupings:
                root = stage.root if loadings or first is None else first
                loadings.append(root.load(fixed.take(stage.term.index, axis=1)))
                continue
            assert functions.effects is not None
            start = stage.term.index[0] - n_fixed
            own = functions.effects[:, start : start + stage.width] * stage.root.sds[0]
            single = not loadings and np.diff(own.indptr).max(initial=0) <= 1
            loadings.append(own if single else own.toarray())
        return loadings, fixed @ problem.location[:n_fixed]

    @cached_property
    def _turned(self) -> Root | None:
        """Λ·V, which saves many functions a product; None if `_rotate` has more to do than that."""
        root, (V, d) = self.chain.stages[0].root, (self.chain.first.V, self.chain.first.d)
        plain = V is not None and V.shape[1] == V.shape[2] and d.all()
        return (
            Root.of(root.dense @ V[0])
            if V is not None and plain and root.matrix is not None
            else None
        )

    @cached_property
    def _of_weights(self) -> Loadings:
        """Of every weight, with no matrix as large as their number squared."""
        chain, problem = self.chain, self.chain.problem
        stage, V, n = chain.stages[0], chain.first.V, len(problem.location)
        index = stage.term.index
        later, outside, start = np.zeros((n, chain.first.C.shape[2] - 1)), np.zeros(n), 0
        for other in chain.stages[1:]:
            later[other.term.index, start : start + other.width] = other.root.dense
            start += other.width
        redone = [] if problem.centre is None or problem.intercept is None else [problem.intercept]
        if chain.factor.absorbed is not None:
            from scipy import sparse

            first: Array | sparse.csr_array = sparse.csr_array(
                (stage.root.sds, (index, np.arange(stage.width))), (n, stage.width)
            )
        else:
            basis = np.eye(stage.width) if V is None else V[0]
            first = np.zeros((n, basis.shape[1]))
            first[index] = stage.root.colour(basis.T).T
            if basis.shape[1] < stage.width:
                whole = stage.root.variances
                outside[index] = whole - np.einsum("ij,ij->i", first, first)[index]
                redone += list(index[outside[index] < MIN_OUTSIDE_SHARE * whole])
        constant = problem.location.copy()
        if redone:
            own = self(Coefficients(np.array(redone), chain.factor.n_fixed, n).combinations())
            later[redone], outside[redone], constant[redone] = own.later, own.outside, own.constant
            if isinstance(first, np.ndarray) and isinstance(own.first, np.ndarray):
                first[redone] = own.first
        return Loadings(first, outside, later, constant)


def _rotate(loadings: Array, V: Array, d: Array) -> tuple[Array, Array]:
    """Loadings on V's columns, and the squared norm of the rest.

    Where the data say nothing, a vague prior would magnify a loading that is only rounding.
    """
    rotated, outside = loadings @ V, np.zeros(loadings.shape[:-1])
    if not d.all():
        noise = ROUNDING * np.abs(loadings) @ np.abs(V)
        rotated[(np.abs(rotated) < noise) & (d[..., None, :] == 0)] = 0.0
    if V.shape[-1] < V.shape[-2]:
        left = loadings - rotated @ V.mT
        outside = np.einsum("...i,...i->...", left, left)
        outside *= outside > ROUNDING**2 * np.einsum("...i,...i->...", rotated, rotated)
    return rotated, outside


def project(elimination: Elimination, loadings: Loadings) -> tuple[Array, Array]:
    """Means and variances, shaped (node, function)."""
    n, step = len(loadings.constant), elimination.steps[0]
    # `onward` is shaped (branch, later ξ and y, function).
    shifts = (step.slope[:, :, None] * step.parts.C).mT
    shifts = shifts.reshape(len(shifts) * shifts.shape[1], shifts.shape[2])
    onward = np.vstack([loadings.later.T, -loadings.constant])
    onward = onward - (shifts @ loadings.first.T).reshape(len(step.branches), -1, n)
    variance = step.variance @ (loadings.first**2).T
    if step.thin:
        variance += step.prior_variance[:, None] * loadings.outside
    for step in elimination.steps[1:]:
        branches = step.branches
        own, onward = onward[:, : step.stage.width], onward[:, step.stage.width :]
        variance = variance[branches.parent]
        if step.parts.V is not None:
            rotated, outside = _rotate(own.mT, step.parts.V, step.parts.d)
            own = rotated.mT
            if step.thin:
                variance += step.prior_variance[:, None] * outside[branches.parent]
        variance += branches.times_parent(step.variance[:, None], own**2)[:, 0]
        shifts = (step.slope[:, :, None] * branches.inherit(step.parts.C)).mT
        moved = branches.times_parent(shifts, own)
        onward = np.subtract(branches.inherit(onward), moved, out=moved)
    mean, branch = -onward[:, 0], step.branches.of_node
    if len(mean) < len(branch):
        mean, variance = mean[branch], variance[branch]
    variance *= elimination.noise_variance[:, None]
    return mean, variance
