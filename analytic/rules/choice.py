"""The posterior of the unknown scales, with the weights integrated out."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from linbayes.analytic.gaussian.spectral.chain import Conditional, Given
from linbayes.analytic.quadrature.chebyshev_cdf import Marginals
from linbayes.analytic.quadrature.grid import Grid
from linbayes.analytic.quadrature.grid_search import find_grid
from linbayes.analytic.quadrature.nested import Nested
from linbayes.analytic.quadrature.short_rules import alternate_rule, gauss_rule
from linbayes.analytic.rules.density import ScaleDensity, Tilt
from linbayes.analytic.rules.rule import Rule
from linbayes.models.data.batch import Array
from linbayes.models.priors.terms import Blocks

#: Besides σ. Each further one multiplies the nodes by about a hundred.
MAX_SCALES = 2

#: A grid ends where the tails hold about 1e-14, so rarer quantiles than this integrate anew.
GRID_TAIL = 1e-6

GAUSS_ORDERS = (4, 12, 20)


def within_quadrature(prior: Blocks) -> bool:
    """Whether the exact posterior can be had."""
    counts = [len(block.scales) for block in prior.blocks]
    return sum(counts) <= MAX_SCALES and max(counts) <= 1


class ScalePosterior:
    """With `at`, the logs of the scales, all the mass is put on that point."""

    def __init__(self, conditional: Conditional, at: Array | None = None) -> None:
        self.conditional, self.density = conditional, ScaleDensity(conditional)
        self.grid: Grid | None = None
        self._marginals: dict[tuple[int, bool], Marginals] = {}
        self._short_rules: dict[int, Rule] = {}
        self._givens: dict[Rule, list[Given]] = {}
        if at is not None or not self.density.scales:
            x = np.empty(0) if at is None else conditional.shear(at)
            self.density.slow_rays = []
            self.rule = Rule.point(x, float(conditional.log_evidence(x[None])[0]))
        elif not within_quadrature(conditional.prior):
            count = len(self.density.scales) - conditional.sigma_unknown
            raise ValueError(
                f"This model has {count} unknown scales besides sigma, which is beyond quadrature: "
                f"exact() takes at most {MAX_SCALES}, and not ARD. Use draws = model.sample(), and "
                "model.from_draws(draws) to summarise and predict."
            )
        else:
            self.rule = self._integrate()

    def _integrate(self) -> Rule:
        _ = self.density.slow_rays  # an improper posterior raises here
        if (found := find_grid(self.density)) is not None:
            self.grid, rule = found
            return rule
        return Nested(self.density).rule_for_moments()

    def tilted(self, tilt: Tilt) -> Rule:
        """A rule whose nodes suit exp(tilt), which is at least 1, as an integrand."""
        return Nested(ScaleDensity(self.conditional, tilt)).rule()

    def log_expectation(self, term: Tilt) -> float:
        """log E exp(term), integrated anew."""
        density = ScaleDensity(self.conditional, term)
        found = find_grid(density)
        return (found[1].log_mass if found else Nested(density).log_integral()) - self.rule.log_mass

    def short_rules(self, longest: Rule) -> Iterator[Rule]:
        """Rules with far fewer nodes than `longest`, to try first for many integrands."""
        if (grid := self.grid) is None:
            return
        dimensions = len(grid.axes)
        sizes = {order: 1.5 * order**dimensions for order in GAUSS_ORDERS}
        for order, size in (sizes | {0: 2 * len(self.rule.thinned.x)}).items():
            if 3 * size < len(longest.x):
                if order not in self._short_rules:
                    made = (
                        gauss_rule(grid, self.rule, order)
                        if order
                        else alternate_rule(grid, self.rule)
                    )
                    self._short_rules[order] = made
                yield self._short_rules[order]

    def givens(self, rule: Rule) -> list[Given]:
        """The stages at the nodes of `rule`, kept for the next caller."""
        if rule not in self._givens:
            self._givens[rule] = [given for _, given in self.conditional.chunks(rule.x)]
        return self._givens[rule]

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        """The mean and the sd of each scale; inf where it does not exist."""
        means, sds = np.full((2, len(self.density.scales)), np.inf)
        for k, order in enumerate(self.density.orders):
            t = self.density.log_scale(self.rule.x, k)
            typical = t[self.rule.weights.argmax()]
            if order > 0:
                excess = np.expm1(t - typical)
                mean = self.rule.weights @ excess
                means[k] = math.exp(typical) * (1 + mean)
            if order > 1:
                sds[k] = math.exp(typical) * math.sqrt(self.rule.weights @ (excess - mean) ** 2)
        return means, sds

    def marginal(self, k: int, tail: float = GRID_TAIL) -> Marginals:
        """The distribution of the log of scale number `k`, accurate down to probability `tail`."""
        grid = self.grid if tail >= 0.99 * GRID_TAIL else None
        key = k, grid is None
        if key not in self._marginals:
            found = grid.marginal(k) if grid else self._nested(k).marginal()
            self._marginals[key] = found
        return self._marginals[key]

    def quantile(self, q: Array) -> Array:
        """Of the scales themselves, shaped (probability, scale)."""
        if len(self.rule.x) == 1:
            return np.exp(self.conditional.unshear(self.rule.x)).repeat(len(q), axis=0)
        inner = (q > 0) & (q < 1)
        tail = float(np.minimum(q, 1 - q).min(initial=0.5, where=inner))
        result = np.empty((len(q), len(self.density.scales)))
        for k, scale in enumerate(self.density.scales):
            ends = np.array(scale.hyperprior.support) ** (1 / scale.power)
            result[:, k] = ends[(q == 1).astype(int)]
            with np.errstate(over="ignore"):
                result[inner, k] = np.exp(self.marginal(k, tail).quantile(q[inner]))
        return result

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """Independent nodes, which are continuous and not those of the rule."""
        if len(self.rule.x) == 1:
            return self.rule.x.repeat(n, axis=0)
        return self.grid.draw(n, rng) if self.grid else self._nested(None).draw(n, rng)

    def _nested(self, outer: int | None) -> Nested:
        # A grid stops short of the farthest tails, so it is no guide to them.
        return Nested(self.density, outer=outer, guide=None if self.grid else self.rule)
