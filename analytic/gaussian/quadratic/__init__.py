"""The solver of any log density that is quadratic in a block, such as a PyMC model's.

`layout` finds the block's structure, `gram` forms its precision, and `factor` completes the square.
"""

from linbayes.analytic.gaussian.quadratic.factor import OutOfNodesError
from linbayes.analytic.gaussian.quadratic.solver import QuadraticSolver

__all__ = ["OutOfNodesError", "QuadraticSolver"]
