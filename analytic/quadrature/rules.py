"""The grid and the nested panels behind the `Rule` seam."""

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from linbayes.analytic.quadrature.chebyshev_cdf import Marginals
from linbayes.analytic.quadrature.grid import Grid
from linbayes.analytic.quadrature.nested import Nested
from linbayes.analytic.quadrature.panels import Integral
from linbayes.analytic.quadrature.short_rules import NEGLIGIBLE, alternate_nodes, gauss_nodes
from linbayes.analytic.quadrature.trapezoid import find_grid, powers_for
from linbayes.analytic.rules.density import Density, Tilt
from linbayes.analytic.rules.rule import USUAL_RAREST, DensityRule, Need, Nodes
from linbayes.analytic.rules.tails import Tails
from linbayes.models.types import Array

#: Gauss's rules of these orders serve fits of about a million rows, a thousand and a hundred.
GAUSS_ORDERS = (4, 12, 20)

#: Short nodes cost about as much to make as this many (node, integrand) pairs.
MANY_PAIRS = 100_000

#: They are tried if they are this many times as short, so that all tries cost less than the whole.
MIN_SAVING = 3


class PanelRule(DensityRule):
    def __init__(self, density: Density, tails: Tails, integral: Integral | None = None) -> None:
        super().__init__(density, tails)
        found = integral or Nested(density).integral_for_moments(powers_for(density, tails.orders))
        self._nodes, self.log_mass, self.error = found
        # A grid's nodes end too soon to guide the panels, which serve what lies beyond it.
        self._guide = None if integral else self._nodes
        self._marginals: dict[int, Marginals] = {}

    def nodes(self, need: Need = Need.ANYTHING) -> Nodes:
        """A CDF is bounded and smooth, so the coarse rule is enough for it."""
        return self._coarse if need in (Need.QUANTILES, Need.PROBABILITIES) else self._nodes

    @cached_property
    def _coarse(self) -> Nodes:
        used = (check := self._nodes.check) > NEGLIGIBLE
        return Nodes.trusted(self._nodes.theta[used], check[used] / check[used].sum())

    def marginal(self, k: int, rarest: float = USUAL_RAREST) -> Marginals:
        if k not in self._marginals:
            self._marginals[k] = Nested(self.density, k, self._guide).marginal()
        return self._marginals[k]

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        return Nested(self.density, None, self._guide).draw(n, rng)

    def tilted(self, tilt: Tilt) -> Nodes:
        return Nested(self.density.tilted(tilt)).integral().nodes

    def log_expectation(self, term: Tilt) -> float:
        density = self.density.tilted(term)
        found = find_grid(density, self.tails.orders)
        return (found[1].log_mass if found else Nested(density).log_integral()) - self.log_mass


class GridRule(PanelRule):
    regular = True

    def __init__(self, density: Density, tails: Tails, grid: Grid, integral: Integral) -> None:
        super().__init__(density, tails, integral)
        self.grid = grid
        self._grid_marginals: dict[int, Marginals] = {}
        self._short: dict[int, Nodes] = {}

    def marginal(self, k: int, rarest: float = USUAL_RAREST) -> Marginals:
        if rarest < 0.99 * self.grid.rarest(k):  # 1 − q is rounded
            return super().marginal(k)
        if k not in self._grid_marginals:
            self._grid_marginals[k] = self.grid.marginal(k)
        return self._grid_marginals[k]

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        return self.grid.draw(n, rng, self.scattered)

    def shorter(self, longest: Nodes, count: int) -> Iterator[Nodes]:
        if count * len(longest) <= MANY_PAIRS:
            return
        grid = self.grid  # each size counts the lesser rule's nodes too
        ladder = [(1.5 * n ** len(grid.axes), partial(gauss_nodes, grid, n)) for n in GAUSS_ORDERS]
        ladder.append((2 * len(self._coarse), partial(alternate_nodes, grid)))
        for rung, (size, make) in enumerate(ladder):
            if MIN_SAVING * size < len(longest):
                if rung not in self._short:
                    self._short[rung] = make()
                yield self._short[rung]
