"""Small awkward regressions from a seed, and what the library's answers to them are held to."""

from awkward.generator import Problem, problem

__all__ = ["Problem", "problem"]
