"""The solver that takes any `Problem`. It offers `RegressionSolver` alone.

Group effects, and other weights that can spare the digits, go into a sparse factor: `sparse_terms`.
What they leave of the other columns is a least-squares problem: `dense_terms`.
"""

from linbayes.analytic.gaussian.regression.solver import RegressionSolver

__all__ = ["RegressionSolver"]
