"""The weights' Gaussian and the evidence, given the hyperparameters.

`solver_for` gives a `Solver` for any `Problem`. `solver` holds the seam, and `functions` the linear
functions of the weights that it projects. The kinds `spectral` and `regression` are private, and
`quadratic` serves a user's PyMC model. The last two assemble a matrix for `models.cholesky`
to factor, and `sweeps` holds what they share.
"""

from linbayes.analytic.gaussian import spectral
from linbayes.analytic.gaussian.solver import Solver
from linbayes.models.problem import Problem


def solver_for(problem: Problem, observed: bool = True, precise: bool = False) -> Solver:
    """The fastest solver that takes the problem. Unless `observed`, it gives the prior alone.

    Unless `precise`, it may give up digits that no rule would keep.
    """
    if spectral.accepts(problem):
        return spectral.SpectralSolver(problem, observed)
    from linbayes.analytic.gaussian.regression import RegressionSolver  # spares scipy.sparse

    return RegressionSolver(problem, observed, precise)
