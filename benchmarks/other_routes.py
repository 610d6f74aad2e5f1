"""Weighted draws, estimates of the evidence, approximations and calibrations, for `error_rates.py`.

Each scenario returns a function that takes a random generator, and gives a report or a calibration.
The methods are written apart from the library, on the textbook formulae.
"""

from functools import partial
from itertools import pairwise

import numpy as np
from known_draws import Classical
from scipy import special

import linbayes as lb
from linbayes.checking.calibrate import MIN_KEPT, Calibration
from linbayes.inference.validation.calibration import Simulation, rank


class Conjugate:
    """Three weights under N(0, 1), and noise of sd 1."""

    def __init__(self, rows=12):
        rng = np.random.default_rng(0)
        self.X = rng.normal(size=(rows, 3))
        self.y = self.X @ [1.0, -0.5, 0.2] + rng.normal(size=rows)
        self.model = lb.Regression.from_arrays(self.X, self.y, prior=lb.Isotropic(1), sigma=1)
        self.posterior = self.model.exact()
        self.cov = np.linalg.inv(self.X.T @ self.X + np.eye(3))
        self.mean, self.root = self.cov @ self.X.T @ self.y, np.linalg.cholesky(self.cov)

    def log_prior(self, w):
        return -(w**2 + np.log(2 * np.pi)).sum(axis=-1) / 2

    def log_likelihood(self, w):
        return -((self.y - w @ self.X.T) ** 2 + np.log(2 * np.pi)).sum(axis=-1) / 2

    def importance(self, rng, width, shape=(1, 4000), prior=1.0):
        """Draws from a normal `width` times too wide, and their log weights."""
        z = rng.standard_normal((*shape, 3))
        w = self.mean + width * z @ self.root.T
        proposal = self.log_prior(z) - np.log(width * self.root.diagonal()).sum()
        return w, self.log_likelihood(w) + prior * self.log_prior(w) - proposal

    def smc(self, rng, runs, particles, moves=10, last=1.0):
        """Tempered from the prior, with each run's particles, last weights and log evidence."""
        w, evidence = rng.standard_normal((runs, particles, 3)), np.zeros(runs)
        powers = np.array([0, 0.03, 0.1, 0.25, 0.55, last])
        for old, new in pairwise(powers):
            logs = (new - old) * self.log_likelihood(w)
            evidence += special.logsumexp(logs, axis=1, b=1 / particles)
            if new == last:
                return w, logs - special.logsumexp(logs, axis=1, keepdims=True), evidence
            shares = special.softmax(logs, axis=1)
            w = np.array([rng.choice(x, particles, p=p) for x, p in zip(w, shares, strict=True)])
            current = self.log_prior(w) + new * self.log_likelihood(w)
            for _ in range(moves):
                proposal = w + 1.2 * w.std(axis=1, keepdims=True) * rng.standard_normal(w.shape)
                value = self.log_prior(proposal) + new * self.log_likelihood(proposal)
                accept = rng.exponential(size=value.shape) > current - value
                w[accept], current[accept] = proposal[accept], value[accept]


def importance(width, prior=1.0):
    problem = Conjugate()

    def run(rng):
        w, logs = problem.importance(rng, width, prior=prior)
        return lb.validate({"w": w}, problem.posterior, log_weights=logs)

    return run


def smc(**options):
    problem = Conjugate()

    def run(rng):
        w, logs, _ = problem.smc(rng, 4, 1000, **options)
        return lb.validate({"w": w}, problem.posterior, log_weights=logs)

    return run


def evidence(method, bias=0.0):
    """Twenty estimates, beside draws that are right."""
    problem = Conjugate()

    def run(rng):
        if method == "smc":
            estimates = problem.smc(rng, 20, 200, moves=3)[2]
        elif method == "prior":
            logs = problem.log_likelihood(rng.standard_normal((20, 200, 3)))
            estimates = special.logsumexp(logs, axis=1, b=1 / 200)
        else:
            w = problem.importance(rng, 1.0, (20, 1000))[0]
            estimates = -special.logsumexp(-problem.log_likelihood(w), axis=1, b=1 / 1000)
        draws = {"w": problem.importance(rng, 1.0, (1, 1000))[0]}
        return lb.validate(draws, problem.posterior, log_evidence=estimates + bias)

    return run


def approximate(shift=0.0, stretch=0.0, phi=0.0):
    """One of ten weights is off, against a tolerance of 0.2."""
    problem = Classical(10)
    sd = problem.posterior.sd["w"].values[0]

    def run(rng):
        draws = problem.draws(rng, phi=phi)
        draws["w"][..., 0] += shift * sd + stretch * (draws["w"][..., 0] - problem.mean[0])
        return lb.validate(draws, problem.posterior, tolerance=0.2)

    return run


def calibration(shift=0.0, width=1.0, phi=0.0, prior_precision=1.0):
    """200 simulations of a sampler that solves the normal equations.

    They are made all at once, and go to `calibrate`'s own ranks and verdict.
    """
    problem, count = Conjugate(rows=6), 200
    X = problem.X
    cov = np.linalg.inv(X.T @ X + prior_precision * np.eye(3))

    def simulation(truth, y, draws):
        return Simulation(truth, draws, lambda w: -((y - w @ X.T) ** 2).sum(axis=1) / 2, None)

    def run(rng):
        truths = rng.standard_normal((count, 3))
        ys = truths @ X.T + rng.standard_normal((count, len(X)))
        z = rng.standard_normal((500 if phi else 100, count, 2, 3))
        for step in range(1, len(z) if phi else 0):
            z[step] = phi * z[step - 1] + np.sqrt(1 - phi**2) * z[step]
        centres = ys @ X @ cov + [shift * np.sqrt(cov[0, 0]), 0, 0]
        draws = (centres[:, None] + width * z @ np.linalg.cholesky(cov).T).transpose(1, 3, 2, 0)
        found = [rank(each, rng) for each in map(simulation, truths, ys, draws)]
        uniforms, kept = map(np.array, zip(*found, strict=True))
        return Calibration(["a", "b", "c", "log"], uniforms, sum(kept < MIN_KEPT), None, 0.01)

    return run


#: Each row's scenario and its number of runs.
ROUTES = {
    "weights, correct: proposal 1.5 times too wide": (partial(importance, 1.5), 300),
    "weights, correct: proposal 2.5 times too wide": (partial(importance, 2.5), 300),
    "weights, correct: proposal at 0.85 of the width": (partial(importance, 0.85), 300),
    "weights, correct: proposal at 0.7 of the width": (partial(importance, 0.7), 300),
    "weights, correct: proposal at 0.6 of the width": (partial(importance, 0.6), 300),
    "weights, correct: SMC, 4 × 1,000, 10 moves a stage": (smc, 180),
    "weights, correct: SMC, 4 × 1,000, 2 moves a stage": (partial(smc, moves=2), 180),
    "weights, wrong: the prior left out": (partial(importance, 1.5, prior=0.0), 60),
    "weights, wrong: SMC stops at the power 0.8": (partial(smc, last=0.8), 60),
    "evidence, correct: SMC, 200 particles": (partial(evidence, "smc"), 300),
    "evidence, correct: the mean of 200 prior draws": (partial(evidence, "prior"), 300),
    "evidence, wrong: SMC, less log 2": (partial(evidence, "smc", -np.log(2)), 60),
    "evidence, wrong: SMC, plus 0.25": (partial(evidence, "smc", 0.25), 60),
    "evidence, wrong: the harmonic mean": (partial(evidence, "harmonic"), 60),
    "tolerance 0.2: a mean off by 0.1 sd": (partial(approximate, 0.1), 60),
    "tolerance 0.2: a mean off by 0.2 sd": (partial(approximate, 0.2), 300),
    "tolerance 0.2: a mean off by 0.2 sd, φ = 0.6": (partial(approximate, 0.2, phi=0.6), 300),
    "tolerance 0.2: an sd 20% too narrow": (partial(approximate, stretch=-0.2), 300),
    "tolerance 0.2: a mean off by 0.3 sd": (partial(approximate, 0.3), 60),
    "tolerance 0.2: an sd 30% too narrow": (partial(approximate, stretch=-0.3), 60),
    "calibrate, correct: independent": (calibration, 600),
    "calibrate, correct: sticky (φ = 0.8)": (partial(calibration, phi=0.8), 300),
    "calibrate, wrong: one mean off by 0.2 sd": (partial(calibration, 0.2), 60),
    "calibrate, wrong: one mean off by 0.4 sd": (partial(calibration, 0.4), 60),
    "calibrate, wrong: sds 25% too narrow": (partial(calibration, width=0.75), 60),
    "calibrate, wrong: the prior's sd halved": (partial(calibration, prior_precision=4.0), 60),
}
