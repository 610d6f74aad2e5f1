"""Errors with any correlations among two or three visits, under LKJ(1).

The coordinates are the arctanh of r₀₁, of r₀₂, and of the partial correlation r₁₂ given visit 0.
"""

import numpy as np

from awkward.oracle.priors import Correlation

NAMES = "corr[v00, v01]", "corr[v00, v02]", "corr[v01, v02]"


def correlations(count):
    shapes = [1.0] if count == 2 else [1.5, 1.5, 1.0]
    return {
        name: Correlation(eta, least_unit=0.0) for name, eta in zip(NAMES, shapes, strict=False)
    }


def reported(t):
    root = _root(t)
    return {NAMES[2]: np.vecdot(root[:, 1], root[:, 2])} if NAMES[2] in t else {}


def whiten(arrays, t, noise):
    """As `DenseModel._whiten`, by forward substitution for the subjects of each pattern."""
    root, log_determinant = _root(t), 0.0
    subjects = np.split(np.arange(len(noise.series)), np.flatnonzero(np.diff(noise.series)) + 1)
    for pattern in {tuple(noise.visits[rows]) for rows in subjects}:
        rows = np.array([own for own in subjects if tuple(noise.visits[own]) == pattern]).T
        R = np.linalg.qr(root[:, pattern].mT, mode="r")[..., None, None]
        for k, own in enumerate(rows):
            pivot = np.where(R[:, k, k] == 0, 1e-40, R[:, k, k])  # far from any mass
            for each in arrays:
                earlier = sum(R[:, j, k] * each[..., rows[j]] for j in range(k))
                each[..., own] = (each[..., own] - earlier) / pivot
            log_determinant += len(own) * np.log(np.abs(pivot.ravel()))
    return log_determinant


def _root(t):
    zero = np.zeros(len(t[NAMES[0]]))
    a, b, c = (t.get(name, zero) for name in NAMES)
    rows = [
        [zero + 1, zero, zero],
        [np.tanh(a), 1 / np.cosh(a), zero],
        [np.tanh(b), np.tanh(c) / np.cosh(b), 1 / np.cosh(c) / np.cosh(b)],
    ]
    return np.transpose(rows, (2, 0, 1))
