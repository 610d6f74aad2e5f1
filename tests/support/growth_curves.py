"""`y ~ x + (x|g)` on a balanced table, with its posterior from a dense grid and 2 × 2 algebra.

Each group's own least-squares line, about the mean of x, is N(β, V) with V = Σ + σ²·(XᵀX)⁻¹. With a
flat β, the lines' scatter S and the residual sum of squares say all that there is to say about θ.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import betaln, logsumexp, ndtr

import linbayes as lb

KINDS = ["plain", "few groups", "correlation near 1", "tau near 0", "uncentred year", "two modes"]

#: The weights that the grid knows, and then the hyperparameters.
ROWS = ["w[Intercept]", "w[x]", "w[x|g[0]]", "sigma", "tau[1|g]", "tau[x|g]", "corr[1|g, x|g]"]


@dataclass
class Case:
    x: np.ndarray
    y: np.ndarray
    """Shaped (group, x)."""
    eta: float
    group_sd: lb.HalfNormal | lb.HalfCauchy | None

    @classmethod
    def random(cls, kind, seed):
        rng = np.random.default_rng([KINDS.index(kind), seed])
        groups = rng.integers(3, 6) if kind == "few groups" else rng.integers(8, 60)
        x = np.linspace(-1, 1, rng.integers(3, 9))
        sds, rho = np.exp(rng.uniform(-1, 1, 2)), rng.uniform(-0.8, 0.8)
        group_sd = [None, lb.HalfNormal(2.0)][rng.integers(2)]
        if kind == "correlation near 1":
            rho = rng.choice([-0.999, 0.999])
        if kind == "tau near 0":
            sds[rng.integers(2)] = 0.0
        if kind == "two modes":  # the prior's, and the data's
            sds[:], group_sd = 1.6 * (groups * len(x)) ** -0.25, lb.HalfCauchy(0.01)
        a, b = rng.normal(size=(2, groups, 1))
        y = sds[0] * a + sds[1] * (rho * a + np.sqrt(1 - rho**2) * b) * x
        y += rng.normal(size=y.shape)
        if kind == "uncentred year":
            x, group_sd = 2000 + 5 * x, None
        return cls(x + rng.uniform(0, 1), y, rng.choice([1.0, 2.0]), group_sd)

    def table(self):
        groups, each = self.y.shape
        return pd.DataFrame(
            {"y": self.y.ravel(), "x": np.tile(self.x, groups), "g": np.arange(groups).repeat(each)}
        )

    def model(self):
        return lb.Regression(
            "y ~ x + (x|g)",
            self.table(),
            prior=lb.Flat(),
            sigma=lb.HalfNormal(3.0),
            group_sd=self.group_sd,
            group_corr=lb.LKJ(self.eta),
        )

    def on_grid(self, points=44):
        """The log evidence; the means and sds of `ROWS`; and the CDFs of its weights."""
        residuals = np.polyfit(self.x - self.x.mean(), self.y.T, 1, full=True)[1]
        log_sigma = np.log(residuals.mean() / (len(self.x) - 2)) / 2
        centres, widths = np.array([log_sigma, 0, 0, 0]), np.array([0.3, 1, 1, 1])
        finer = np.array([1, 3, 3, 1]) if isinstance(self.group_sd, lb.HalfCauchy) else 1
        for count in (20, 20, points):
            u = [np.linspace(-3.3, 3.3, n) for n in finer * np.full(4, count)]
            t = np.ix_(*(centres[k] + widths[k] * np.sinh(u[k]) for k in range(4)))
            steps = np.ix_(
                *(np.log(widths[k] * np.cosh(u[k]) * (u[k][1] - u[k][0])) for k in range(4))
            )
            with np.errstate(all="ignore"):
                logs, means, variances = self._at(*t)
            logs = np.nan_to_num(logs, nan=-np.inf) + sum(steps)
            log_evidence = logsumexp(logs)
            weights = np.exp(logs - log_evidence)
            centres = np.array([(weights * each).sum() for each in t])
            widths = np.sqrt([(weights * each**2).sum() for each in t] - centres**2).clip(0.05)
        used = weights > 1e-18
        means, variances = (
            np.array([np.broadcast_to(each, used.shape)[used] for each in part])
            for part in (means, variances)
        )
        weights = weights[used]
        mean = means @ weights
        sd = np.sqrt((variances + (means - mean[:, None]) ** 2) @ weights)
        return (
            log_evidence,
            mean,
            sd,
            lambda w: ndtr((w[:, None] - means[:3]) / np.sqrt(variances[:3])) @ weights,
        )

    def _at(self, log_sigma, log_first, log_second, angle):
        (groups, each), centre = self.y.shape, self.x.mean()
        x = self.x - centre
        lines = np.array([self.y.mean(axis=1), self.y @ x / (x @ x)])
        rss = ((self.y - lines[0][:, None] - lines[1][:, None] * x) ** 2).sum()
        S, beta = np.cov(lines) * (groups - 1), lines.mean(axis=1)
        sigma, first, second = np.exp(log_sigma), np.exp(log_first), np.exp(log_second)
        rho = np.tanh(angle)
        logs = stats.halfnorm.logpdf(sigma, scale=3) + log_sigma + log_first + log_second
        logs = logs + self._log_prior(first, 0) + self._log_prior(second, 1)
        logs = logs - 2 * self.eta * np.log(2 * np.cosh(angle)) + np.log(2)
        logs -= betaln(self.eta, self.eta)

        def moved(by):
            """Σ's first row, with the intercept taken that much farther along x."""
            along = rho * first + by * second
            return along**2 + (first / np.cosh(angle)) ** 2, along * second

        # The default priors are on the intercept at the mean of x, and given ones on that at 0.
        at_mean, at_zero = (0, -centre) if self.group_sd is None else (centre, 0)
        (a, b), c, written = moved(at_mean), second**2, moved(at_zero)
        noise = sigma**2 / each, sigma**2 / (x @ x)
        A, C = a + noise[0], c + noise[1]
        det = c * (first / np.cosh(angle)) ** 2 + a * noise[1] + noise[0] * C
        logs = logs - groups * (each - 2) * log_sigma - rss / (2 * sigma**2)
        logs = logs - (groups - 1) / 2 * np.log(det)
        logs = logs - (C * S[0, 0] - 2 * b * S[0, 1] + A * S[1, 1]) / (2 * det)
        logs -= (self.y.size - 2) / 2 * np.log(2 * np.pi) + np.log(groups)
        logs -= groups / 2 * np.log(each * (x @ x))

        gain = (b * C - c * b) / det, (c * A - b * b) / det
        own = lines[:, 0] - beta
        means = [beta[0] - centre * beta[1], beta[1], gain[0] * own[0] + gain[1] * own[1]]
        means += [sigma, np.sqrt(written[0]), second, written[1] / np.sqrt(written[0] * c)]
        variances = [(A - 2 * centre * b + centre**2 * C) / groups, C / groups]
        variances += [c - (gain[0] * b + gain[1] * c) * (1 - 1 / groups), 0, 0, 0, 0]
        return logs, means, variances

    def _log_prior(self, tau, column):
        if isinstance(self.group_sd, lb.HalfNormal):
            return stats.halfnorm.logpdf(tau, scale=2)
        if isinstance(self.group_sd, lb.HalfCauchy):
            return stats.halfcauchy.logpdf(tau, scale=0.01)
        return stats.expon.logpdf(tau, scale=self.y.std() / [1, self.x.std()][column])


def errors(posterior, grid):
    """The worst in the log evidence and, in sds, in the means and sds; and that in a quantile."""
    log_evidence, mean, sd, cdf = grid
    ours = posterior.summary(ci_prob=0.9).loc[ROWS].to_numpy().T
    units = np.append(sd[:-1], max(sd[-1], 0.1))
    worst = np.abs([(ours[0] - mean) / units, (ours[1] ** 2 - sd**2) / (2 * units**2)]).max()
    ends = [cdf(ours[2, :3]) - 0.05, cdf(ours[3, :3]) - 0.95]
    in_quantile = np.abs(ends).max() / stats.norm.pdf(stats.norm.ppf(0.05))
    return max(worst, abs(posterior._exact.log_evidence - log_evidence)), in_quantile
