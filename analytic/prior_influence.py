"""How much of the posterior is the prior's doing, at a typical θ."""

from dataclasses import replace

import numpy as np

from linbayes.analytic.exact import Exact
from linbayes.analytic.gaussian.functions import Combinations
from linbayes.analytic.mixture.linear import Linear
from linbayes.models.priors.structured import StructuredTerm
from linbayes.models.priors.terms import Root, ScaledTerm, Term
from linbayes.models.problem import Problem
from linbayes.models.types import Array

#: The stand-in for no prior is this many times as wide as y over the column. Unlike a flat one,
#: it leaves a posterior where columns are dependent.
VAGUE = 1e8


def prior_share(exact: Exact) -> Array:
    """For each fixed weight, its posterior variance over its prior's."""
    problem, theta = exact.problem, exact.rule.typical[None]
    before = np.full(problem.statistics.n_fixed, np.inf)
    for term in (term for term in problem.terms if not (term.flat or term.structural)):
        before[term.index] = problem.root(term, theta).variances[0]
    if problem.centre is not None:  # its prior is not on the intercept that is shown
        before[problem.intercept] = np.inf
    return np.asarray(exact.fixed_weights.at(theta).variances[0] / before)


def without_prior(exact: Exact) -> tuple[Array, Array]:
    """The fixed weights' estimates and standard errors, infinite where the data are silent."""
    problem, factor = exact.problem, exact.problem.statistics.fixed
    sizes = np.hypot(factor.sd, factor.mean)
    sizes = np.where(sizes > 0, sizes, 1.0)
    vague = VAGUE * sizes[-1] / sizes[:-1]
    kept = [term for term in problem.terms if term.structural]
    index = np.setdiff1d(np.arange(len(vague)), [j for t in kept if t.penalty for j in t.index])
    free = replace(problem, terms=(*kept, ScaledTerm.of(index, vague[index])))
    at = exact.rule.typical[[problem.hyperparameters.index(h) for h in free.hyperparameters]]
    weights = Exact(free, at=at).fixed_weights
    informed = np.isin(np.arange(len(vague)), index) & (weights.sd < vague / 100)
    return weights.mean, np.where(informed, weights.sd, np.inf)


def effective_parameters(exact: Exact) -> float:
    """The trace of the hat matrix at a single θ: Σ (1 − Var(ξ | y)), where ξ ~ N(0, I) before."""
    problem, total = exact.problem, float(len(exact.problem.flat_index))
    for term in (term for term in problem.terms if not term.flat):
        sds, matrix = problem.root(term, exact.rule.typical[None])
        root = Root(
            np.where(sds[0] > 0, sds[0], 1.0),
            None if matrix is None else matrix.reshape(term.width, -1),
        )
        centred = problem.centre is not None and problem.intercept in term.index
        if matrix is None and term.among_levels is None and not centred:
            spreads = exact.weights.take(term.index).sd.reshape(term.width, -1) / root.sds[:, None]
        else:
            spreads = Linear(exact.rule, whitened(problem, term, root, exact.rule.typical)).sd
        left = (spreads.reshape(term.width, -1) ** 2).sum(axis=1)
        total += float((term.free_levels - left) @ (sds[0] > 0))
    return total


def whitened(problem: Problem, term: Term, root: Root, theta: Array) -> Combinations:
    """A term's ξ = Λ⁻¹u, as functions of w. Related levels are whitened too, at `theta`."""
    from scipy import sparse

    n_fixed, n_coef = problem.statistics.n_fixed, problem.statistics.n_coef
    among = sparse.eye_array(len(term.index) // term.width, format="csr")
    if isinstance(term, StructuredTerm):
        among = term.among.whitening(term.log_length(theta[None, problem.places[term]])[0])
    inverse = sparse.kron(root.whiten(np.eye(term.width)).T, among)
    rows = sparse.csr_array(inverse) @ sparse.eye_array(n_coef, format="csr")[term.index]
    fixed = rows[:, :n_fixed].toarray()
    if problem.centre is not None:
        fixed += fixed[:, problem.intercept, None] * problem.centre[:n_fixed]
    return Combinations(fixed, rows[:, n_fixed:] if n_coef > n_fixed else None)
