"""The posterior of linear functions of the weights: coefficients, contrasts and predictions.

    p(f | y) = Σ weightᵢ · N(f; mean(θᵢ), variance(θᵢ) + added(θᵢ))

over a rule's nodes θᵢ. Means and variances are the rule's pooled moments. Anything else:

1. Mix over the rule's shortest nodes, whose lesser rule gives each function's relative error.
2. Take the functions whose error is too large on to longer nodes, up to the longest.
3. For a far quantile or an outlier's density that even those do not reach, integrate anew.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
from scipy.special import log_ndtr

from linbayes.analytic.gaussian.functions import Functions, Selection, of_rows
from linbayes.analytic.mixture.distributions import Matrix, check_probabilities
from linbayes.analytic.mixture.gaussians import Mixture
from linbayes.analytic.rules.rule import Need, Nodes, Rule, nodes_toward, relative_error
from linbayes.models.data.batch import Batch
from linbayes.models.data.progress import working
from linbayes.models.problem import Problem
from linbayes.models.scatter import Scatter
from linbayes.models.types import Array, Indices, Mask
from linbayes.models.unseen import new_sites, unseen_effects

#: Down to this probability, a quantile is a bounded and smooth enough integrand for shorter nodes.
CENTRAL = 1e-3

#: Takes some nodes, the numbers of some functions, and their mixtures there. Returns their errors.
Integrand = Callable[[Nodes, Indices, Mixture], Array]

#: Takes some nodes, the mixtures there, and a value for each. Returns averages, and their errors.
Average = Callable[[Nodes, Mixture, Array], tuple[Array, Array]]


@dataclass(frozen=True, eq=False)
class Linear:
    """As a `Multivariate`."""

    rule: Rule
    functions: Functions
    added: tuple[Scatter, ...] = ()

    @classmethod
    def of_rows(
        cls, rule: Rule, problem: Problem, batch: Batch, noise: bool, observed: bool = True
    ) -> "Linear":
        """Each row's response, or its mean. Unless `observed`, no fitted row is known."""
        unseen, elsewhere = unseen_effects(problem, batch), new_sites(problem, batch)
        added = [*chain.from_iterable(unseen.values()), *(e.residual for e in elsewhere.values())]
        conditional_mean = None
        if noise:
            scatter, conditional_mean = problem.noise.errors(
                batch, problem.statistics if observed else None
            )
            added.insert(0, scatter)
        return cls(rule, of_rows(batch, conditional_mean, elsewhere), tuple(added))

    def __len__(self) -> int:
        return len(self.functions)

    def take(self, rows: Selection) -> "Linear":
        added = tuple(each.take(rows) for each in self.added)
        return Linear(self.rule, self.functions.take(rows), added)

    def combine(self, matrix: Matrix) -> "Linear":
        added = tuple(each.combine(matrix) for each in self.added)
        return Linear(self.rule, self.functions.combine(matrix), added)

    def covariance(self) -> Array:
        with working("Averaging"):
            cov = self.rule.covariance_of(self.functions)
        for each in self.added:
            nodes = self._nodes_for(each)
            cov += each.between(nodes.theta, nodes.weights)
        heavy = np.isinf(self.sd)
        cov[np.ix_(heavy, heavy)] = np.inf
        np.fill_diagonal(cov, self.sd**2)
        return cov

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        own = self.functions
        with working("Drawing"):
            weights, theta = self.rule.draw_jointly(n, own.n_coef, rng)
        return sum((each.draw(theta, rng) for each in self.added), own.at(weights, theta))

    @property
    def mean(self) -> Array:
        return self._moments[0]

    @property
    def sd(self) -> Array:
        return self._moments[1]

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        with working("Averaging"):
            mean, variance = self.rule.moments_of(self.functions)
        for each in self.added:
            nodes = self._nodes_for(each)
            variance += each.averaged(nodes.theta, nodes.weights)
        self.rule.tails.mark_missing(self.given, mean, variance)
        return mean, np.sqrt(variance)

    def _nodes_for(self, scatter: Scatter) -> Nodes:
        return self.rule.nodes(Need.MOMENTS if scatter.costly else Need.THETA)

    def mixtures(self, nodes: Nodes) -> Iterator[tuple[slice, Mixture]]:
        """Blocks of the functions, each as its mixtures over the nodes."""
        gaussians = self.rule.gaussians(nodes)
        added = [each.by_rows(nodes.theta) for each in self.added]
        for start in range(0, len(self), gaussians.block):
            rows = slice(start, min(start + gaussians.block, len(self)))
            means, variances = gaussians.project(self.functions.take(rows))
            for variances_of in added:
                variances += variances_of(rows)
            yield rows, Mixture(nodes.weights, means, variances)

    def at(self, theta: Array) -> Mixture:
        """All the functions, given each of some θ."""
        nodes = Nodes.equal(theta)
        means, variances = np.empty((2, len(theta), len(self)))
        for rows, mixture in self.mixtures(nodes):
            means[:, rows], variances[:, rows] = mixture.means, mixture.variances
        return Mixture(nodes.weights, means, variances)

    def given(self, theta: Array) -> tuple[Array, Array]:
        """The means and the variances of `at`."""
        mixture = self.at(theta)
        return mixture.means, mixture.variances

    def integrate(self, integrand: Integrand, longest: Nodes) -> Indices:
        """Call `integrand` on ever longer nodes until it is sure; return the functions left."""
        pending, functions = np.arange(len(self)), self
        with working("Integrating"), np.errstate(all="ignore"):
            for nodes in chain(self.rule.shorter(longest, len(self)), [longest]):
                parts = [
                    integrand(nodes, pending[at], each) for at, each in functions.mixtures(nodes)
                ]
                sure = np.concatenate([np.empty(0), *parts]) <= nodes.tolerance
                if sure.all():
                    return pending[:0]
                # Where most disagree, the few that agree do so by chance.
                if nodes is longest or sure.mean() >= 0.5:
                    pending = pending[~sure]
                    functions = self.take(pending)
        return pending

    def quantile(self, q: Array) -> Array:
        rarities = check_probabilities(q)
        central = rarities.min(initial=0.5, where=rarities > 0) >= CENTRAL
        longest = self.rule.nodes(Need.QUANTILES if central else Need.ANYTHING)

        def average(nodes: Nodes, mixture: Mixture, same: Array) -> tuple[Array, Array]:
            """The error is that of the smaller probability beyond the quantile."""
            x = mixture.quantile(p := same[0])
            if p in (0, 1) or (central and nodes is longest):
                return x, np.zeros(len(x))
            return x, relative_error(nodes.estimators @ mixture.cdfs(x, upper=p >= 0.5))

        result, unsure = self._averages(average, np.broadcast_to(q, (len(self), len(q))).T, longest)
        for i, row in np.argwhere(unsure):
            result[i, row] = self.take(slice(row, row + 1))._far_quantile(q[i], result[i, row])
        return result

    def cdf(self, values: Array, upper: bool = False) -> Array:
        def average(nodes: Nodes, mixture: Mixture, x: Array) -> tuple[Array, Array]:
            sums = nodes.estimators @ mixture.cdfs(x, upper)
            return sums[0], relative_error(sums)

        return self._averages(average, values, self.rule.nodes())[0].clip(0, 1)

    def logpdf(self, values: Array) -> Array:
        def average(nodes: Nodes, mixture: Mixture, x: Array) -> tuple[Array, Array]:
            if not (self.rule.continuous or mixture.variances.all()):
                raise ValueError(
                    "Without noise, a point estimate or a set of draws has no density. Predict "
                    "with noise=True, or use quantile or cdf."
                )
            return log_expectation(nodes, mixture.log_densities(x))

        result, unsure = self._averages(average, values, self.rule.nodes())
        for *at, row in np.argwhere(unsure & np.isfinite(values)):
            result[*at, row] = self.take(slice(row, row + 1))._far_logpdf(values[*at, row])
        return np.where(np.isinf(values), -np.inf, result)

    def bulk_logpdf(self, values: Array) -> Array:
        """`logpdf` on the rule's own nodes: good where there is mass, and never integrated anew."""
        result, nodes = np.empty(values.shape), self.rule.nodes()
        for rows, mixture in self.mixtures(nodes):
            for at in np.ndindex(values.shape[:-1]):
                logs = mixture.log_densities(values[*at, rows])
                result[*at, rows] = log_expectation(nodes, logs)[0]
        return result

    def _averages(self, average: Average, values: Array, longest: Nodes) -> tuple[Array, Mask]:
        """At `values` whose last axis runs over the functions; and those that no nodes served."""
        result, unsure = np.empty(values.shape), np.empty(values.shape, dtype=bool)

        def integrand(nodes: Nodes, rows: Indices, mixture: Mixture) -> Array:
            worst = np.zeros(len(rows))
            for at in np.ndindex(values.shape[:-1]):
                result[*at, rows], errors = average(nodes, mixture, values[*at, rows])
                unsure[*at, rows], worst = errors > nodes.tolerance, np.maximum(worst, errors)
            return worst

        self.integrate(integrand, longest)
        return result, unsure

    def _far_logpdf(self, value: float) -> float:
        """Of one function. An outlier is likeliest under scales that the rule does not reach."""
        return self.rule.tilted(lambda theta: self.at(theta).log_densities(value)[:, 0])[1]

    def _far_quantile(self, q: float, start: float) -> float:
        """Of one function, from a first estimate."""

        def tilt(theta: Array) -> Array:
            """Half of the tilted mass lies where the tail comes from."""
            z = self.at(theta).scores(start)[:, 0] * (1 if q < 0.5 else -1)
            return np.asarray(np.logaddexp(0, log_ndtr(z) - np.log(min(q, 1 - q))))

        ((_, mixture),) = self.mixtures(nodes_toward(self.rule, tilt))
        return float(mixture.quantile(q)[0])


def log_expectation(nodes: Nodes, logs: Array) -> tuple[Array, Array]:
    """log E exp(logs) for each column, and its error."""
    top = logs.max(axis=0)
    sums = nodes.estimators @ np.exp(logs - top)
    return top + np.log(sums[0]), relative_error(sums)
