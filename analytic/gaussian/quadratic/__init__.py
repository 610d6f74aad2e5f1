"""The solver of any log density that is quadratic in a block, such as a PyMC model's."""

from linbayes.analytic.gaussian.quadratic.solver import QuadraticSolver

__all__ = ["QuadraticSolver"]
