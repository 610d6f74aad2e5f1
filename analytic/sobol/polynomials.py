"""Polynomials in the hyperparameters' smooth forms."""

import math
from itertools import combinations_with_replacement

import numpy as np

from linbayes.models.types import Array

#: In one coordinate alone the degree is higher by this, since a density's skew is mostly marginal.
AXIS_DEGREES = 3

Monomials = list[tuple[int, ...]]
"""The coordinates that each multiplies. A monomial's leading part comes before it."""


def of_degree(size: int, degree: int) -> Monomials:
    """All up to a total degree, and higher powers of each coordinate alone."""
    mixed = (t for d in range(degree + 1) for t in combinations_with_replacement(range(size), d))
    alone = ((k,) * d for d in range(degree + 1, degree + AXIS_DEGREES + 1) for k in range(size))
    return [*mixed, *alone]


def count_of_degree(size: int, degree: int) -> int:
    """How many those are, which can be too many to list."""
    return math.comb(size + degree, degree) + AXIS_DEGREES * size


def monomials(x: Array, terms: Monomials) -> Array:
    """Shaped (term, point)."""
    values, rows = np.ones((len(terms), len(x))), x.T.copy()
    place = {term: i for i, term in enumerate(terms)}
    for i, term in enumerate(terms[1:], 1):
        np.multiply(values[place[term[:-1]]], rows[term[-1]], out=values[i])
    return values
