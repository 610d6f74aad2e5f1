"""The grid and the nested panels behind the `Rule` seam."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from linbayes.analytic.quadrature.chebyshev_cdf import Marginals
from linbayes.analytic.quadrature.gauss import gauss_nodes
from linbayes.analytic.quadrature.grid import Grid
from linbayes.analytic.quadrature.nested import Nested
from linbayes.analytic.quadrature.panels import Integral
from linbayes.analytic.quadrature.trapezoid import find_grid, powers_for
from linbayes.analytic.rules.density import Density, Tilt
from linbayes.analytic.rules.rule import USUAL_RAREST, DensityRule, Need, Nodes
from linbayes.analytic.rules.tails import Tails
from linbayes.models.types import Array

#: The orders of Gauss's rules. The more rows a fit has, the lower the order that serves it.
GAUSS_ORDERS = (4, 12, 20)

#: Short nodes cost about as much to make as this many (node, integrand) pairs.
MANY_PAIRS = 100_000

#: With their lesser rule they must be a third as many, so that all tries cost less than the whole.
MIN_SAVING = 4.5

#: The coarse rule drops its weights below this, which is about what a grid's ends hold.
NEGLIGIBLE = 1e-14


class PanelRule(DensityRule):
    """By nested panels, or on the nodes of a given `integral`."""

    def __init__(self, density: Density, tails: Tails, integral: Integral | None = None) -> None:
        super().__init__(density, tails)
        found = integral or Nested(density).integral_for_moments(powers_for(density, tails.orders))
        self._nodes, self.log_mass, self.error = found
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
            self._marginals[k] = Nested(self.density, k).marginal()
        return self._marginals[k]

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        return Nested(self.density).draw(n, rng)

    def tilted(self, tilt: Tilt) -> tuple[Nodes, float]:
        on_grid = find_grid(density := self.density.tilted(tilt), self.tails.orders)
        found = on_grid[1] if on_grid else Nested(density).integral()
        return found.nodes, found.log_mass - self.log_mass


class GridRule(PanelRule):
    """By the trapezoid rule. Panels still serve the far tails, which a grid does not reach."""

    regular = True

    def __init__(self, density: Density, tails: Tails, grid: Grid, integral: Integral) -> None:
        super().__init__(density, tails, integral)
        self.grid = grid
        self._grid_marginals: dict[int, Marginals] = {}
        self._short: dict[int, Nodes] = {}

    def marginal(self, k: int, rarest: float = USUAL_RAREST) -> Marginals:
        if rarest < 0.99 * self.grid.chart.rarest:  # 1 − q is rounded
            return super().marginal(k)
        if k not in self._grid_marginals:
            self._grid_marginals[k] = self.grid.marginal(k)
        return self._grid_marginals[k]

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        return self.grid.draw(n, rng, self.scattered)

    def shorter(self, longest: Nodes, count: int) -> Iterator[Nodes]:
        for order in GAUSS_ORDERS if count * len(longest) > MANY_PAIRS else ():
            if MIN_SAVING * order ** len(self.grid.axes) < len(longest):
                if order not in self._short:
                    self._short[order] = gauss_nodes(self.grid, order)
                yield self._short[order]
