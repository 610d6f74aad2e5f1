"""The spectral solver: the fastest where few terms are shrunk. It offers `SpectralSolver` alone."""

from linbayes.analytic.gaussian.spectral.chain import accepts
from linbayes.analytic.gaussian.spectral.solver import SpectralSolver

__all__ = ["SpectralSolver", "accepts"]
