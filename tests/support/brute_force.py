"""Slow, obvious twins of the library's numerics. Nothing here imports it."""

import itertools

import numpy as np
from scipy import optimize, special, stats


class Dense:
    """y ~ N(X·mean, X·cov·Xᵀ + σ²/weights), on a product rule over the logs of the scales.

    `cov_and_sigma` takes the scales; `rules` holds each one's (values, weights times density).
    """

    def __init__(self, X, y, cov_and_sigma, rules=(), mean=0.0, weights=1.0):
        X, y = np.asarray(X, float), np.asarray(y, float)
        mean, weights = np.broadcast_to(mean, X.shape[1]), np.broadcast_to(weights, len(y))
        self.scales = np.array(list(itertools.product(*(values for values, _ in rules))))
        prior = np.array([np.prod(w) for w in itertools.product(*(w for _, w in rules))])
        covs, sigmas = zip(*(cov_and_sigma(*scales) for scales in self.scales), strict=True)
        covs, self.sigmas = np.array(covs), np.array(sigmas)
        if len(y) <= X.shape[1]:
            marginal = X @ covs @ X.T + self.sigmas[:, None, None] ** 2 * np.diag(1 / weights)
            gain = np.linalg.solve(marginal, X @ covs).mT
            self.covs, residual = covs - gain @ X @ covs, y - X @ mean
            self.means = mean + gain @ residual
            logdet = np.linalg.slogdet(marginal)[1]
            squares = np.linalg.solve(marginal, residual) @ residual
        else:
            precisions, noise = np.linalg.inv(covs), self.sigmas**2
            self.covs = np.linalg.inv(precisions + (X.T * weights) @ X / noise[:, None, None])
            moved = self.covs @ ((X.T * weights) @ (y - X @ mean)) / noise[:, None]
            self.means = mean + moved
            logdet = np.linalg.slogdet(covs)[1] - np.linalg.slogdet(self.covs)[1]
            logdet += len(y) * np.log(noise) - np.log(weights).sum()
            squares = (y - self.means @ X.T) ** 2 @ weights / noise
            squares += np.einsum("ni,nij,nj->n", moved, precisions, moved)
        logs = -(len(y) * np.log(2 * np.pi) + logdet + squares) / 2
        logs += np.log(prior + 1e-300)
        self.log_evidence, self.p = special.logsumexp(logs), special.softmax(logs)
        self.mean = self.p @ self.means
        spread = self.means - self.mean
        self.cov = np.einsum("n,nij->ij", self.p, self.covs) + (spread.T * self.p) @ spread
        self.sd = np.sqrt(self.cov.diagonal())
        self.scale_mean = self.p @ self.scales
        self.scale_sd = np.sqrt(self.p @ (self.scales - self.scale_mean) ** 2)

    def components(self, x, noise=0.0):
        """Of x·w, with `noise` added to each node's variance."""
        return self.means @ x, np.sqrt(self.covs @ x @ x + noise)

    def moments(self, x, noise=0.0):
        means, sds = self.components(x, noise)
        mean = self.p @ means
        return mean, np.sqrt(self.p @ (sds**2 + (means - mean) ** 2))

    def quantile(self, x, q, noise=0.0):
        means, sds = self.components(x, noise)
        sign, tail = (1, q) if q < 0.5 else (-1, 1 - q)
        ends = means + stats.norm.ppf(q) * sds

        def excess(value):
            return self.p @ special.ndtr(sign * (value - means) / sds) - tail

        return optimize.brentq(excess, ends.min() - 1, ends.max() + 1, xtol=1e-14, maxiter=500)

    def logpdf(self, x, value, noise=0.0):
        return np.log(self.p @ stats.norm.pdf(value, *self.components(x, noise)))


def rule(distribution, low, high, nodes=100, on_square=False):
    """Gauss-Legendre in the log of a scale between `low` and `high`, under a SciPy distribution."""
    t, weights = np.polynomial.legendre.leggauss(nodes)
    half = np.log(high / low) / 2
    s = low * np.exp(half * (t + 1))
    density = 2 * s * distribution.pdf(s**2) if on_square else distribution.pdf(s)
    return s, weights * half * s * density


def standardized(X, y, alpha=2.5):
    """That prior's mean and covariance, for X with the intercept first."""
    centre, y_mean, x_sd, y_sd = X.mean(axis=0), y.mean(), X.std(axis=0), y.std()
    root = np.diag(np.append(2.5 * y_sd, alpha * y_sd / x_sd[1:]))
    root[0, 1:] = -centre[1:] * root.diagonal()[1:]
    return np.append(y_mean, np.zeros(X.shape[1] - 1)), root @ root.T


def whitened(X, y, weights=None, alpha=2.5):
    """The default prior's mean and covariance, and s, for X with the intercept first."""
    centre, y_mean = np.average(X, 0, weights)[1:], np.average(y, 0, weights)
    s = np.sqrt(np.mean((y - y_mean) ** 2))
    C = np.atleast_2d(np.cov(X[:, 1:].T, ddof=0, aweights=weights))
    cov = np.zeros((X.shape[1],) * 2)
    cov[0, 0] = (2.5 * s) ** 2
    cov[1:, 1:] = (alpha * s) ** 2 * np.linalg.inv(C)
    uncentre = np.eye(X.shape[1])
    uncentre[0, 1:] = -centre
    return np.append(y_mean, 0 * centre), uncentre @ cov @ uncentre.T, s


def regression(n, m, seed=0, noise=0.5, intercept=True):
    """Correlated, uncentred columns and a response."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, m)) + 0.5 * rng.normal(size=(n, 1)) + rng.normal(size=m)
    if intercept:
        X[:, 0] = 1.0
    return X, X @ rng.normal(size=m) + noise * rng.normal(size=n)
