"""Coordinates y in which to lay a grid over θ: a shear, and then each support stretched or not."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from linbayes.analytic.rules.density import Density, RegressionDensity
from linbayes.analytic.rules.rule import USUAL_RAREST
from linbayes.models.priors.support import WHOLE_LINE, Support, constrained
from linbayes.models.shear import Shear
from linbayes.models.types import Array

#: Panels over two hyperparameters share work. They are quicker than a grid that cannot, if that
#: costs it this many more operations for each node.
MAX_UNSHARED = 1.7e5


@dataclass(frozen=True, eq=False)
class Chart:
    density: Density
    shear: Shear
    supports: list[Support]
    rarest: float = 1e-6
    """The least probability that a marginal of a grid in this chart gives to six digits."""

    def __call__(self, y: Array) -> Array:
        """The log density in these coordinates."""
        theta, log_jacobian = self.placed(y)
        return self.density(theta) + log_jacobian

    def placed(self, y: Array) -> tuple[Array, Array]:
        """θ, and the log Jacobian."""
        return constrained(self.supports, self.shear(y))

    def theta(self, y: Array) -> Array:
        return self.placed(y)[0]

    def edges(self, k: int) -> list[float]:
        """The ends of θₖ's support that the chart has sent to infinity."""
        return [end for end in self.supports[k].ends if math.isfinite(end)]

    def is_smooth_over(self, theta: Array) -> bool:
        """Whether the nodes lie on one side of every other knot of the hyperpriors."""
        return not any(
            theta[:, k].min() <= knot <= theta[:, k].max()
            for k, each in enumerate(self.density.hyperparameters)
            for knot in each.knots
            if not any(math.isclose(knot, edge, abs_tol=1e-12) for edge in self.edges(k))
        )


def charts_for(density: Density) -> Iterator[tuple[Chart, float]]:
    """The quickest first, each with the operations of a node in it."""
    count, operations = len(density.hyperparameters), density.solver.operations
    if not isinstance(density, RegressionDensity):
        yield Chart(density, density.relative, density.supports), operations
        return
    # Nodes share work in the ratios to σ. But there an edge of a hyperprior runs along a diagonal,
    # and so does σ's plateau toward zero if there is no residual.
    if density.relative.moved.any() and not density.solver.landscape.may_fit_exactly:
        yield Chart(density, density.relative, [WHOLE_LINE] * count), density.grid_operations
    cost = operations if density.relative.moved.any() else density.grid_operations
    if count != 2 or cost - density.grid_operations < MAX_UNSHARED:
        chart = Chart(density, density.problem.ridge, density.supports)
        # Such a plateau now runs along an axis, where the nodes spread; and an edge takes digits.
        on_plateau = density.relative.moved.any() and not chart.shear.moved.any()
        rough = on_plateau or any(map(chart.edges, range(count)))
        yield replace(chart, rarest=USUAL_RAREST) if rough else chart, cost
