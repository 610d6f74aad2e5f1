"""What a model or a result hands to the rest of the library."""

from dataclasses import dataclass
from functools import cached_property

from linbayes.analytic.choice import TOLERANCE
from linbayes.analytic.exact import Exact, exact_posterior
from linbayes.models.data.columns import counted
from linbayes.models.data.progress import announced
from linbayes.models.model import Model
from linbayes.results.labels import Labels


@dataclass(frozen=True, eq=False)
class Internals:
    """A model, its labels and its exact posterior, each worked out when first needed.

    A `Regression` and each of its results hold one as `internals`, which is not for users.
    """

    model: Model
    tolerance: float = TOLERANCE

    @cached_property
    def labels(self) -> Labels:
        return Labels(self.model)

    @cached_property
    def exact(self) -> Exact:
        problem = self.model.problem
        advice = problem.noise.slow_to_integrate.removesuffix(".")
        with announced(advice, wanted=bool(advice)):
            return exact_posterior(problem, self.tolerance)

    @property
    def title(self) -> str:
        design, n, n_rows = self.model.design, self.model.statistics.n, self.model.statistics.n_rows
        name = design.formula or f"{design.response} ~ X ({design.width:,} columns)"
        repeats = f", {n:,.0f} with repeats" if n != n_rows else ""
        return f"{name}, on {counted(n_rows, 'row')}{repeats}"
