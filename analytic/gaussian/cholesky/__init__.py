"""The blocked Cholesky solver, which takes any problem. It offers `CholeskySolver` alone."""

from linbayes.analytic.gaussian.cholesky.solver import CholeskySolver

__all__ = ["CholeskySolver"]
