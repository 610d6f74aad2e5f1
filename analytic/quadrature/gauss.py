"""Nodes far fewer than a grid's. They hold a second rule, of lower order, to check them.

Gauss's rule for a measure has as its nodes the eigenvalues of the measure's Jacobi matrix, and as
its weights the squared first entries of the eigenvectors (Golub and Welsch, 1969).
"""

import numpy as np

from linbayes.analytic.quadrature.grid import Grid, mesh, volumes
from linbayes.analytic.rules.rule import Nodes
from linbayes.models.types import Array

#: The two rules are close in order, so their gap is hardly more than the better one's error.
MAX_GAP = 1e-8


def gauss_nodes(grid: Grid, order: int) -> Nodes:
    """Gauss's rule for the posterior itself, for an integrand that barely varies."""
    (theta, main), (others, lesser) = _by_axes(grid, order), _by_axes(grid, order * 3 // 4)
    weights, check = np.append(main, 0 * lesser), np.append(0 * main, lesser)
    return Nodes(np.vstack([theta, others]), weights, check, 0 * weights, MAX_GAP)


def _by_axes(grid: Grid, order: int) -> tuple[Array, Array]:
    """For each axis in turn, a rule for its distribution given each node of the earlier ones."""
    y, weights, logs = np.empty((1, 0)), np.ones(1), grid.logs.reshape(1, -1)
    for k, axis in enumerate(grid.axes):
        if k:
            rest = mesh([each.nodes[0] for each in grid.axes[k:]])
            nodes = np.hstack([y.repeat(len(rest), axis=0), np.tile(rest, (len(y), 1))])
            logs = grid.chart(nodes).reshape(len(y), -1)
        masses = np.exp(logs - logs.max(axis=1, keepdims=True)) * volumes(grid.axes[k:]).ravel()
        masses = masses.reshape(len(y), axis.size, -1).sum(axis=2)
        # Toward zero an integrand is smooth in the scale itself, and far above it, in its log.
        threshold = axis.centre + 1
        points, shares = _gauss(np.logaddexp(0, axis.nodes[0] - threshold), masses, order)
        points = threshold + np.log(np.expm1(np.maximum(points, 1e-300)))
        y = np.column_stack([y.repeat(order, axis=0), points.ravel()])
        weights = (weights[:, None] * shares).ravel()
    return grid.chart.theta(y), weights


def _gauss(points: Array, masses: Array, order: int) -> tuple[Array, Array]:
    """For each row of masses on the points, by Lanczos and the eigenvalues of its Jacobi matrix."""
    centre = points[masses.sum(axis=0).argmax()]
    jacobi = np.zeros((len(masses), order + 1, order + 1))
    current, before = np.sqrt(masses / masses.sum(axis=1, keepdims=True)), np.zeros(masses.shape)
    for j in range(order):
        following = (points - centre) * current - before
        jacobi[:, j, j] = np.einsum("ij,ij->i", following, current)
        following -= jacobi[:, j, j, None] * current
        jacobi[:, j + 1, j] = norms = np.linalg.norm(following, axis=1)
        current, before = following / norms[:, None], current * norms[:, None]
    values, vectors = np.linalg.eigh(jacobi[:, :-1, :-1])
    return centre + values, vectors[:, 0] ** 2
