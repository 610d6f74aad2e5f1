"""A problem's Gaussian at one θ by N × N algebra, from its rows and each term's covariance."""

import numpy as np
from scipy import stats


def design_matrix(model):
    """[X Z], y and each row's precision, with repeats written out."""
    rows = []
    for batch in model.batches("a test"):
        columns = [batch.X]
        for group in batch.groups:
            values = np.ones(len(batch)) if group.values is None else group.values
            columns.append(np.eye(group.size)[group.codes] * values[:, None])
        precisions = np.ones(len(batch)) if batch.weights is None else batch.weights
        repeats = 1 if batch.counts is None else batch.counts.astype(int)
        rows.append(np.column_stack([*columns, batch.y, precisions]).repeat(repeats, axis=0))
    rows = np.vstack(rows)
    return rows[:, :-2], rows[:, -2], rows[:, -1]


def prior(problem, theta):
    """The mean and covariance of w; a flat weight has the variance 0 here."""
    cov = np.zeros((len(problem.location),) * 2)
    for term in (term for term in problem.terms if not term.flat):
        root = problem.root(term, theta[None]).dense[0]
        levels = np.eye(len(term.index) // term.width)
        cov[np.ix_(term.index, term.index)] = np.kron(root @ root.T, levels)
    return problem.to_weights(problem.location), problem.to_weights(problem.to_weights(cov).T)


def posterior(problem, theta, X, y, noise):
    """The mean, the covariance and the log evidence. Flat weights go by least squares.

    `noise` holds the errors' variances, or their covariance.
    """
    (mean, cov), flat = prior(problem, theta), problem.flat_index
    marginal = X @ cov @ X.T + (np.diag(noise) if noise.ndim == 1 else noise)
    gain, residual = np.linalg.solve(marginal, X @ cov).T, y - X @ mean
    directions = problem.to_weights(np.eye(len(mean))[flat]).T
    A = X @ directions
    information = A.T @ np.linalg.solve(marginal, A)
    estimate = np.linalg.solve(information, A.T @ np.linalg.solve(marginal, residual))
    residual, moved = residual - A @ estimate, directions - gain @ A
    log_evidence = stats.multivariate_normal(cov=marginal).logpdf(residual)
    log_evidence -= np.linalg.slogdet(information / (2 * np.pi))[1] / 2
    cov = cov - gain @ X @ cov + moved @ np.linalg.solve(information, moved.T)
    return mean + directions @ estimate + gain @ residual, cov, log_evidence
