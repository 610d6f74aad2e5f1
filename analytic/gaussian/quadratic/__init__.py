"""The solver of any log density that is quadratic in a block, such as a PyMC model's.

`matrix` assembles the block's precision, `reduction` shortens the rows behind it, and `factor`
completes the square.
"""

from linbayes.analytic.gaussian.quadratic.factor import OutOfNodesError
from linbayes.analytic.gaussian.quadratic.solver import QuadraticSolver

__all__ = ["OutOfNodesError", "QuadraticSolver"]
