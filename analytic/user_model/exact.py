"""The exact posterior of a `Reading`, as arrays."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

import numpy as np

from linbayes.analytic import choice
from linbayes.analytic.exact import Integrated, require_accurate
from linbayes.analytic.gaussian.functions import Coefficients, Combinations
from linbayes.analytic.gaussian.quadratic import OutOfNodesError, QuadraticSolver
from linbayes.analytic.mixture.linear import Linear
from linbayes.analytic.rules.density import Density
from linbayes.analytic.rules.failure import NotConvergedError, advising
from linbayes.analytic.rules.modes import Modes
from linbayes.analytic.rules.rule import DensityRule, Need, Nodes
from linbayes.analytic.rules.survey import Survey
from linbayes.analytic.user_model import confirmation, marginals, peaks, rays
from linbayes.analytic.user_model.region import modes_of
from linbayes.models.data.progress import working
from linbayes.models.types import EPS, Array, Indices, Mask

if TYPE_CHECKING:
    from linbayes.models.pymc.reading.model import Reading

#: By the number of hyperparameters, the seconds for which a product rule is worth its accuracy.
#: They keep an answer faster than sampling the model.
PRODUCT_SECONDS = {1: 20.0, 2: 3.0, 3: 0.15}

#: A grid has about this many nodes along each axis, or more.
MIN_AXIS_NODES = 50

#: Panels that have taken this many nodes are chasing kinks or steps.
MAX_PANEL_NODES = 1_000_000

#: Beside a step or a kink, the panels' own estimate of their error can fall short of the truth.
#: In benchmarks/random_pymc.py they miss by up to about this.
MIN_PANEL_ERROR = 5e-9

#: How many entries of each variable a rule watches to judge its shorter nodes.
WATCHED = 12

#: An entry follows from earlier ones if they leave it less than this share of its sd.
MIN_OWN_SHARE = 1e-5

#: The tolerance for the quantiles of a function of several hyperparameters, beside a product rule.
SCATTERED_TOLERANCE = 1e-3

WAY_OUT = "Without an exact posterior, lb.calibrate(model) can still check a sampler."


class ModelExact(Integrated):
    """Its weights are the entries of each variable that is Gaussian, or constant, given θ."""

    def __init__(self, reading: "Reading", tolerance: float, modes: Modes | None = None) -> None:
        """`modes` are those of the unconstrained v, if they are known."""
        self.reading, self.tolerance = reading, tolerance
        variables = [each for each in reading.variables if each.depends != "otherwise"]
        ends = pairwise(accumulate((each.size for each in variables), initial=0))
        self.places = {v: np.arange(*pair) for v, pair in zip(variables, ends, strict=True)}
        entries = reading.affine(variables)
        every = Coefficients(np.arange(entries.size), entries.size, entries.size)
        with working("Integrating"), advising(lambda: WAY_OUT), np.errstate(all="ignore"):
            solver = QuadraticSolver.of(reading, entries)
            self._modes = modes or modes_of(reading, solver.log_density)
            chart = peaks.chart_about(solver.problem, self._modes.peaks)
            solver = self._solver = replace(solver, problem=chart)
            tails = rays.measure(solver, lambda theta: solver.at(theta).project(every))
            confirmation.density_mismatch(solver, solver.problem.peaks[:1], np.ones(1))
            self._lost = confirmation.lost_mass(solver, tolerance)
            watched = every.take(np.concatenate([np.arange(0), *self._watched()]))
            self._survey = Survey(tails, peaks.in_chart(chart, self._modes), watched)
            super().__init__(self._rule(), every)
        require_accurate(self, tolerance)
        self._mismatch = confirmation.density_mismatch(solver, *self.rule.weighted_theta)
        confirmation.require_same_variables(solver, self.places, *self.rule.weighted_theta)

    @property
    def rounding(self) -> float:
        return self._mismatch + self._lost + 8 * EPS * abs(self.log_evidence)

    @property
    def error(self) -> float:
        rough = self.reading.n_others and not self.rule.regular
        return max(super().error, MIN_PANEL_ERROR if rough else 0.0)

    def moments(self, index: Indices) -> tuple[Array, Array]:
        """Some entries' means and sds."""
        rule, result = self.rule, np.empty((2, len(index)))
        own = rule.weighted_theta
        of_theta = rule.nodes if own[0] is rule.nodes.theta else Nodes.trusted(*own)
        with working("Averaging"):
            for rows, nodes in (
                (self.varies[index], rule.nodes_for(Need.MOMENTS)),
                (~self.varies[index], of_theta),
            ):
                result[:, rows] = marginals.moments(rule, self.weights.take(index[rows]), nodes)
        return result[0], result[1]

    def quantile(self, index: Indices, q: Array) -> Array:
        """Of some entries, shaped (probability, entry)."""
        result, varies = np.empty((len(q), len(index))), self.varies[index]
        result[:, varies] = self.weights.take(index[varies]).quantile(q)
        with working("Integrating"):
            result[:, ~varies] = marginals.quantiles_of_theta(
                self.rule, self.weights.take(index[~varies]), q, lambda: self._scattered
            )
        return result

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """Independent points, with all the free variables in the model's order."""
        with working("Drawing"):
            theta = self.rule.draw(n, rng)
            return self._points(theta, rng.standard_normal((n, self.reading.block_size)))

    @property
    def centre(self) -> Array:
        """A point in the bulk: a typical θ, and the block's mean given that."""
        scores = np.zeros((1, self.reading.block_size))
        return np.asarray(self._points(self.rule.typical[None], scores)[0])

    @cached_property
    def varies(self) -> Mask:
        """Whether each entry has any spread given θ."""
        theta = self.rule.typical + np.array([[0.0], [0.01]])
        return np.asarray((self.weights.given(theta)[1] > 0).any(axis=0))

    def independent(self, index: Indices) -> Indices:
        """Of some entries, those that do not follow from θ and earlier ones."""
        index = index[self.varies[index]]
        if not len(index):
            return index
        if self._solver.is_block(first := index[: self.reading.block_size]):
            return first
        gaussian = self._solver.at(self.rule.typical[None])
        ((_, _, (rest,)),) = gaussian.roots(self.coefficients.take(index))
        rest = rest / np.linalg.norm(rest, axis=1, keepdims=True).clip(1e-300)
        basis, chosen = np.empty((min(rest.shape), rest.shape[1])), list[int]()
        for j, row in enumerate(rest):
            for _ in range(2):  # Gram-Schmidt needs a second pass to stay orthogonal
                row = row - basis[: len(chosen)] @ row @ basis[: len(chosen)]
            if (share := np.linalg.norm(row)) > MIN_OWN_SHARE:
                basis[len(chosen)] = row / share
                chosen.append(j)
                if len(chosen) == len(basis):
                    break
        return index[chosen]

    def showing(self, independent: Indices, others: Indices) -> Integrated:
        """The same posterior, with only these entries as its weights."""
        index = np.append(independent, others)
        return _Part(self, index, self._solver.showing(index, len(independent)))

    def including(self, values: Array, index: Indices) -> "ModelExact | None":
        """Integrated again, if a search from draws of some hyperparameters finds another mode."""
        if not len(index):
            return None
        hints = peaks.hints_among(self._solver.problem, values.reshape(-1, len(index)), index)
        known = self._modes.peaks
        hints = np.vstack([*(mode.position for mode in known), hints])
        with working("Searching"), np.errstate(all="ignore"):
            found = modes_of(self.reading, self._solver.log_density, hints)
        if len(found.peaks) > len(known) or found.peaks[0].height > known[0].height + 1:
            return ModelExact(self.reading, self.tolerance, found)
        return None

    def _rule(self) -> DensityRule:
        """A product rule if that proves cheap or is needed, and otherwise scattered nodes."""
        density, count = Density(self._solver), self.reading.n_others
        choose = partial(
            choice.rule_for, density, self._survey.tails, lambda _: self._survey, self.tolerance
        )
        if count not in (1, 2) or self.tolerance < choice.SOBOL_LIMIT:
            return choose(PRODUCT_SECONDS)
        affordable = PRODUCT_SECONDS[count] / density.landscape.node_seconds
        if affordable > MIN_AXIS_NODES**count:
            limit = self._solver.factoriser.limited(min(2 * affordable, MAX_PANEL_NODES))
            with suppress(OutOfNodesError, NotConvergedError), limit:
                return choose(PRODUCT_SECONDS)
        return choose(dict.fromkeys(PRODUCT_SECONDS, 0.0))

    @cached_property
    def _scattered(self) -> DensityRule:
        return choice.scattered(self.rule, lambda _: self._survey, SCATTERED_TOLERANCE)

    def _points(self, theta: Array, scores: Array) -> Array:
        v = self._solver.problem.unconstrained(theta)[0]
        w = [factor.colour(scores[nodes]) for nodes, factor in self._solver.factors(v)]
        return self.reading.join(np.vstack(w), v)

    def _watched(self) -> Iterator[Indices]:
        for variable, index in self.places.items():
            if variable.depends == "affinely" and not variable.hidden:
                yield index[:: max(len(index) // WATCHED, 1)]


class _Part(Integrated):
    def __init__(self, whole: ModelExact, index: Indices, solver: QuadraticSolver) -> None:
        super().__init__(whole.rule, whole.coefficients.take(index))
        self._whole, self._index, self.solver = whole, index, solver
        self.n_independent = solver.independent

    @property
    def rounding(self) -> float:
        return self._whole.rounding

    def contrasts(self, matrix: Array) -> Linear:
        whole = np.zeros((len(matrix), len(self._whole.weights)))
        whole[:, self._index] = matrix
        return Linear(self.rule, Combinations(whole))
