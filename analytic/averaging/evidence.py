"""Each subset's evidence, and its expectations over θ, from the nodes of a few.

Under `GPrior` or `Whitened` the k slopes of a subset are N(0, g·σ²·(XᵀX)⁻¹) for some g(θ). With
s = g / (1 + g), they are N(s·ŵ, s·σ²·(XᵀX)⁻¹) given y and θ, and

    log p(y | θ, subset) = −k/2 · log(1 + g) − s · RSS / (2σ²) + what all subsets share.

So one subset, an anchor, is integrated as any model is, and its nodes are weighted anew for its
neighbours in RSS. Those that the nodes do not serve get another anchor. Source: Liang, Paulo,
Molina, Clyde and Berger (2008), "Mixtures of g Priors for Bayesian Variable Selection".
"""

from collections.abc import Callable

import numpy as np

from linbayes.analytic.averaging.subsets import Subsets
from linbayes.analytic.exact import exact_posterior
from linbayes.analytic.rules.rule import relative_error
from linbayes.models.problem import Problem
from linbayes.models.types import Array, Indices

#: A block of (node, subset) pairs that stays in the processor's cache.
BLOCK_ENTRIES = 2**17

#: The most relative error that is accepted in a subset's evidence.
MAX_GAP = 1e-6


class Anchor:
    """A subset's posterior, with what the others need of it at each node."""

    def __init__(self, problem: Problem, subsets: Subsets, subset: int) -> None:
        exact, factor = exact_posterior(problem), problem.statistics.fixed
        if np.isinf(exact.weights.sd).any():
            raise ValueError("There are too few rows for the weights to have sds. Drop some terms.")
        self._subsets, self._subset = subsets, subset
        self.nodes, self.log_evidence, self.error = (
            exact.rule.nodes(),
            exact.log_evidence,
            exact.error,
        )
        theta = self.nodes.theta
        self.noise = np.exp(2 * problem.log_sigma(theta))
        g = _slope_variance(problem, theta) / self.noise
        self.shrinkage, self._rest, self._log_volume = g / (1 + g), 1 / (1 + g), np.log1p(g)
        # The intercept at the column means is independent of the slopes, and of the subset.
        self.level, self.level_variance = (
            each[:, 0] for each in exact.contrasts(factor.mean[None, :-1]).given(theta)
        )
        self._excess = self.level - factor.mean[-1]

    def ratios(self, others: Indices) -> tuple[Array, Array]:
        """Their likelihoods over this one's, shaped (subset, node); and the log of their units."""
        sizes, rss = self._subsets.sizes, self._subsets.rss
        gaps = np.column_stack([own[self._subset] - own[others] for own in (sizes, rss)])
        logs = gaps @ (np.array([self._log_volume, self.shrinkage / self.noise]) / 2)
        top = logs.max(axis=1)
        logs -= top[:, None]
        return np.exp(logs, out=logs), top

    def integrate(self, others: Indices) -> tuple[Array, Array, Array]:
        """Their log evidence, its error, and the expectations that `Evidence` lists."""
        (ratios, top), rest, excess = self.ratios(others), self._rest, self._excess
        integrands = [
            rest, rest**2, self.shrinkage * self.noise, self.noise,
            excess, excess**2 + self.level_variance, excess * rest,
        ]  # fmt: skip
        sums = (
            np.vstack([self.nodes.estimators, self.nodes.weights * np.array(integrands)]) @ ratios.T
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            logs, means = self.log_evidence + top + np.log(sums[0]), sums[3:] / sums[0]
        return logs, np.where(sums[0] > 1e-200, relative_error(sums), np.inf), means


class Evidence:
    """For each subset. With r = 1 − s, and u the intercept at the column means less ȳ,
    `expectations` has rows for r, r², s·σ², σ², u, u² and u·r.
    """

    def __init__(self, subsets: Subsets, problem_of: Callable[[int], Problem]) -> None:
        self.anchors: list[Anchor] = []
        self.anchor_of = np.full(len(subsets), -1)
        self.logs, self.expectations = np.empty(len(subsets)), np.empty((7, len(subsets)))
        self.error = 0.0
        # The empty subset has no g, so its nodes serve no other.
        order = subsets.rss.argsort()
        for pending in (order[subsets.sizes[order] > 0], order[subsets.sizes[order] == 0]):
            while len(pending):
                self._cover(Anchor(problem_of(pending[0]), subsets, pending[0]), pending)
                pending = pending[self.anchor_of[pending] < 0]

    def _cover(self, anchor: Anchor, pending: Indices) -> None:
        """The anchor itself, which is the first, and onward until a whole block is inaccurate."""
        step = max(BLOCK_ENTRIES // len(anchor.nodes), 16)
        for start in range(0, len(pending), step):
            block = pending[start : start + step]
            logs, errors, expectations = anchor.integrate(block)
            if not start:
                errors[0] = 0.0
            if not (sure := errors <= MAX_GAP).any():
                break
            done = block[sure]
            self.logs[done], self.expectations[:, done] = logs[sure], expectations[:, sure]
            self.anchor_of[done] = len(self.anchors)
            self.error = max(self.error, anchor.error + errors[sure].max())
        self.anchors.append(anchor)


def _slope_variance(problem: Problem, theta: Array) -> Array:
    """g·σ²: the prior variance of the centred X·w along any unit vector that X spans."""
    factor = problem.statistics.fixed
    slopes = np.delete(np.arange(factor.n_fixed), problem.intercept or 0)
    if not len(slopes):
        return np.zeros(len(theta))
    X = factor.rows_about(factor.mean)[:, :-1]
    row = X[:, slopes[0]] @ X / np.linalg.norm(X[:, slopes[0]])
    (term,) = (term for term in problem.terms if slopes[0] in term.index)
    return np.asarray((problem.root(term, theta).load(row[None, term.index]) ** 2).sum(axis=(1, 2)))
