"""The isotropic model in mpmath and extended precision. Nothing here imports the library."""

import mpmath as mp
import numpy as np
from scipy import special, stats

LONG = np.longdouble

FAMILIES = {
    "HalfNormal": lambda sigma: stats.halfnorm(scale=sigma),
    "HalfCauchy": lambda beta: stats.halfcauchy(scale=beta),
    "Exponential": lambda lam: stats.expon(scale=1 / lam),
    "Gamma": lambda alpha, beta: stats.gamma(alpha, scale=1 / beta),
    "InverseGamma": lambda alpha, beta: stats.invgamma(alpha, scale=beta),
    "LogNormal": lambda mu, sigma: stats.lognorm(sigma, scale=np.exp(mu)),
    "Uniform": lambda lower, upper: stats.uniform(lower, upper - lower),
}


def scipy_twin(hyperprior):
    return FAMILIES[type(hyperprior).__name__](**hyperprior.parameters)


def long(matrix):
    return np.array([[LONG(mp.nstr(x, 25)) for x in row] for row in matrix.tolist()])


def gaussian_posterior(X, y, prior_sd, sigma):
    """The means, the sds and the log evidence under known scales, to 100 digits."""
    with mp.workdps(100):
        X, y, sigma = mp.matrix(X.tolist()), mp.matrix(y.tolist()), mp.mpf(sigma)
        precision = X.T * X / sigma**2 + mp.diag([mp.mpf(sd) ** -2 for sd in prior_sd])
        cov, score = precision**-1, X.T * y / sigma**2
        mean = cov * score
        logdet = mp.log(mp.det(precision)) + 2 * sum(mp.log(sd) for sd in prior_sd)
        squares = (y.T * y / sigma**2 - score.T * mean)[0]
        log_evidence = -(len(y) * mp.log(2 * mp.pi * sigma**2) + logdet + squares) / 2
        sd = [float(mp.sqrt(cov[j, j])) for j in range(len(mean))]
        return np.array([float(m) for m in mean]), np.array(sd), float(log_evidence)


class Oracle:
    """A dense Gauss-Legendre product rule over (log σ, log α), in the eigenvectors of XᵀX."""

    def __init__(self, problem):
        counts = np.ones(len(problem.y)) if problem.counts is None else problem.counts
        with mp.workdps(60):
            root = mp.diag([mp.sqrt(c) for c in counts])
            X, y = root * mp.matrix(problem.X.tolist()), root * mp.matrix(problem.y.tolist())
            wide = X.rows < X.cols
            squares, vectors = mp.eigsy(X * X.T if wide else X.T * X)
            inverse_d = mp.diag([1 / mp.sqrt(s) for s in squares])
            z = vectors.T * y if wide else inverse_d * vectors.T * (X.T * y)
            self.V = long(X.T * (vectors * inverse_d) if wide else vectors)
            self.rss = long(y.T * y - z.T * z)[0, 0].clip(0) * (not wide)
            self.squares, self.z = long(squares)[:, 0], long(z)[:, 0]
        self.n, self.power = LONG(counts.sum()), 1 + problem.on_variances
        self.priors = [scipy_twin(problem.sigma), scipy_twin(problem.alpha)]
        with np.errstate(divide="ignore"):
            self.box = [np.log(p.support()).clip(-60, 60) / self.power for p in self.priors]
        for _ in range(8):
            self._zoom()
        self.t, self.log_evidence, self.p = self._rule(self.box)

    def _log_density(self, t):
        noise, prior = np.exp(2 * LONG(t[0]))[:, None], np.exp(2 * LONG(t[1]))
        logs = -(self.n * np.log(2 * np.arccos(LONG(-1))) + self.rss / noise) / 2
        logs = logs - (self.n - len(self.z)) * np.log(noise) / 2
        determinant = 1
        for square, z in zip(self.squares, self.z, strict=True):
            variance = noise + square * prior
            logs, determinant = logs - z**2 / variance / 2, determinant * variance
        sigma, alpha = (
            p.logpdf(np.exp(self.power * own)) + self.power * own + np.log(self.power)
            for p, own in zip(self.priors, t, strict=True)
        )
        return logs - np.log(determinant) / 2 + sigma[:, None] + alpha

    def _zoom(self):
        t = [np.linspace(*ends, 121) for ends in self.box]
        logs = self._log_density([own.clip(own[0] + 1e-12, own[-1] - 1e-12) for own in t])
        for axis, own in enumerate(t):
            profile = logs.max(axis=1 - axis)
            leaning = profile + 2 * (own - own[profile.argmax()]).clip(0)
            live = np.flatnonzero(leaning > logs.max() - 50)
            self.box[axis] = own[[max(live[0] - 2, 0), min(live[-1] + 2, 120)]]

    def _rule(self, box):
        nodes, weights = np.polynomial.legendre.leggauss(16)
        t, widths = [], []
        for low, high in box:
            edges = np.linspace(low, high, max(12, int(1.5 * (high - low))))
            half = np.diff(edges)[:, None] / 2
            t.append((edges[:-1, None] + half * (nodes + 1)).ravel())
            widths.append((half * weights).ravel())
        logs = self._log_density(t)
        p = np.exp(logs - logs.max()) * np.outer(*widths)
        return t, logs.max() + np.log(p.sum()), p / p.sum()

    def scale_moments(self, axis):
        p, s = self.p.sum(axis=1 - axis), np.exp(LONG(self.t[axis]))
        return float(p @ s), float(np.sqrt(p @ (s - p @ s) ** 2))

    def scale_tail(self, axis, value, upper):
        box = [ends.copy() for ends in self.box]
        box[axis][int(not upper)] = np.log(value)
        return float(np.exp(self._rule(box)[1] - self.log_evidence))

    def weight(self, j):
        """Its mean, its sd, and a function that gives the mass of a tail."""
        noise, prior = np.exp(2 * LONG(self.t[0]))[:, None], np.exp(2 * LONG(self.t[1]))
        untouched = 1 - self.V[j] @ self.V[j] if len(self.V) > len(self.z) else 0
        means, variances = 0, untouched * prior
        for square, z, v in zip(self.squares, self.z, self.V[j], strict=True):
            precision = square + noise / prior
            means, variances = (
                means + v * np.sqrt(square) * z / precision,
                variances + v**2 * noise / precision,
            )
        mean = (self.p * means).sum()

        def tail(value, upper):
            scores = ((value - means) / np.sqrt(variances)).astype(float)
            return float((self.p * special.ndtr(-scores if upper else scores)).sum())

        return mean, np.sqrt((self.p * (variances + (means - mean) ** 2)).sum()), tail
