"""The exact posterior of a `Reading`, as arrays.

1. Remove any funnel among the hyperparameters (`recentring`). Find their modes (`region`), and lay
   coordinates θ about them (`peaks`).
2. Measure the tails (`rays`), and the mass past where the model can be evaluated (`confirmation`).
3. Integrate by a product rule if one proves cheap, and else by Sobol points.
4. Hold the density and every variable against PyTensor's own, where the posterior lies.

The error is the rule's, plus that lost mass and the mismatch of step 4.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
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
from linbayes.analytic.rules.rule import DensityRule, Need
from linbayes.analytic.user_model import confirmation, marginals, peaks, rays
from linbayes.analytic.user_model.density import ModelDensity
from linbayes.analytic.user_model.drawing import Drawing
from linbayes.analytic.user_model.recentring import without_funnels
from linbayes.analytic.user_model.region import modes_of
from linbayes.models.data.progress import working
from linbayes.models.types import Array, Indices, Mask

if TYPE_CHECKING:
    from linbayes.models.pymc.reading.model import Reading

#: By the number of hyperparameters, the operations for which a product rule is worth its accuracy.
#: They keep an answer faster than sampling the model.
PRODUCT_OPERATIONS = {1: 3.3e10, 2: 5e9, 3: 2.5e8}

#: Panels that have taken this many nodes, 16 times their usual number, are chasing kinks or steps.
MAX_PANEL_NODES = 1_000_000

#: Beside a step or a kink, the panels' own estimate of their error can fall short of the truth.
#: In benchmarks/random_pymc.py 3 of 140 such models miss by more than this, at most by 4e-8.
MIN_PANEL_ERROR = 5e-9

#: How many entries of each variable a rule watches to judge its shorter nodes.
WATCHED = 12

#: An entry follows from earlier ones if they leave it less than this share of its sd. Whitening
#: by a smaller one would lose the digits of float32 draws.
MIN_OWN_SHARE = 1e-5

#: The tolerance for the quantiles of a function of several hyperparameters, beside a product rule:
#: a tenth of the default, and about the least that Sobol points reach quickly.
SCATTERED_TOLERANCE = 1e-3

WAY_OUT = "Sample the model, and check the draws with lb.validate(draws, model)."


class ModelExact(Integrated):
    """Its weights are the entries of each variable that is Gaussian, or constant, given θ."""

    def __init__(self, reading: "Reading", tolerance: float, modes: Modes | None = None) -> None:
        """`modes` are those of the unconstrained v, if they are known."""
        self.tolerance = tolerance
        variables = [each for each in reading.variables if each.depends != "otherwise"]
        ends = pairwise(accumulate((each.size for each in variables), initial=0))
        self.places = {v: np.arange(*pair) for v, pair in zip(variables, ends, strict=True)}
        entries = reading.affine(variables)
        every = Coefficients(np.arange(entries.size), entries.size, entries.size)
        with working("Integrating"), advising(lambda: WAY_OUT), np.errstate(all="ignore"):
            self.reading = reading = reading if modes else without_funnels(reading)
            solver = QuadraticSolver.of(reading, entries)
            self._modes = modes or modes_of(reading, solver.log_density)
            chart = peaks.chart_about(solver.problem, self._modes.peaks)
            self._charted = peaks.in_chart(chart, self._modes)
            solver = self._solver = replace(solver, problem=chart)
            self._tails = rays.measure(solver, lambda theta: solver.at(theta).project(every))
            confirmation.density_mismatch(solver, solver.problem.peaks[:1], np.ones(1))
            self._lost = confirmation.lost_mass(solver, tolerance)
            self._effects = every.take(np.concatenate([np.arange(0), *self._recentred_entries()]))
            self._watched = every.take(np.concatenate([np.arange(0), *self._spread_entries()]))
            super().__init__(self._product_rule() or self._sobol_rule(tolerance), every)
        require_accurate(self, tolerance)
        nodes = self.rule.nodes(Need.THETA)
        self._mismatch = confirmation.density_mismatch(solver, nodes.theta, nodes.weights)
        confirmation.require_same_variables(solver, self.places, nodes.theta, nodes.weights)

    @property
    def rounding(self) -> float:
        return self._mismatch + self._lost + super().rounding

    @property
    def error(self) -> float:
        rough = self.reading.n_others and not self.rule.regular
        return max(super().error, MIN_PANEL_ERROR if rough else 0.0)

    def moments(self, index: Indices) -> tuple[Array, Array]:
        """Some entries' means and sds. NaN where the nodes do not serve a deterministic of θ."""
        result, varies = np.empty((2, len(index))), self.varies[index]
        deterministic = np.repeat([not v.free for v in self.places], [v.size for v in self.places])
        judged = deterministic[index] & (~varies | choice.is_product(self.rule))
        with working("Averaging"):
            for rows, need in ((varies, Need.MOMENTS), (~varies, Need.THETA)):
                functions, nodes = self.weights.take(index[rows]), self.rule.nodes(need)
                result[:, rows] = marginals.moments(self.rule, functions, nodes, judged[rows])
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

    def solver_of(self, shown: "Reading") -> QuadraticSolver:
        """With all its digits, and the variables of a `Reading.showing` as its weights."""
        return replace(self._solver, reading=shown, entries=shown.affine(shown.variables))

    @cached_property
    def drawing(self) -> Drawing:
        return Drawing(self)

    @property
    def centre(self) -> Array:
        """A point in the bulk: a typical θ, and the block's mean given that."""
        scores = np.zeros((1, self.reading.block_size))
        return np.asarray(self._points(self.rule.typical[None], scores)[0])

    @cached_property
    def varies(self) -> Mask:
        """Whether each entry has any spread given θ."""
        theta = self.rule.typical + np.array([[0.0], [0.01]])  # the first may be a scale's zero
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
        return index[_independent_rows(rest)]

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

    def _product_rule(self) -> DensityRule | None:
        """If one is needed, or proves cheap: what panels will take is not known beforehand."""
        density, budget = Density(self._solver), PRODUCT_OPERATIONS
        arguments = density, self._tails, self.tolerance, budget, self._charted
        if self.tolerance < choice.SOBOL_LIMIT or self.reading.n_others not in budget:
            return choice.product_rule(*arguments)
        affordable = budget[self.reading.n_others] / self._solver.operations
        limit = self._solver.factoriser.limited(min(2 * affordable, MAX_PANEL_NODES))
        with suppress(OutOfNodesError, NotConvergedError), limit:
            return choice.product_rule(*arguments)
        return None

    def _sobol_rule(self, tolerance: float) -> DensityRule:
        density = ModelDensity(self._solver.for_scattered_nodes(), self._tails, self._effects)
        return choice.sobol_rule(density, self._tails, self._charted, self._watched, tolerance)

    @cached_property
    def _scattered(self) -> DensityRule:
        """A rule whose nodes serve a quantile of any function, as a product's do not."""
        return self._sobol_rule(SCATTERED_TOLERANCE) if choice.is_product(self.rule) else self.rule

    def _points(self, theta: Array, scores: Array) -> Array:
        v = self._solver.problem.unconstrained(theta)[0]
        w = [factor.colour(scores[nodes]) for nodes, factor in self._solver.factors(v)]
        return self.reading.join(np.vstack(w), v)

    def _recentred_entries(self) -> Iterator[Indices]:
        names = {self.reading.other_owners[k] for k in self.reading.recentred_entries}
        return (index for variable, index in self.places.items() if variable.name in names)

    def _spread_entries(self) -> Iterator[Indices]:
        for variable, index in self.places.items():
            if variable.depends == "affinely" and not variable.hidden:
                yield index[:: max(len(index) // WATCHED, 1)]


def _independent_rows(rows: Array) -> list[int]:
    """Those that earlier ones do not span, by Gram-Schmidt."""
    rows = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-300)
    basis, chosen = np.empty((min(rows.shape), rows.shape[1])), list[int]()
    for j, row in enumerate(rows):
        for _ in range(2):  # a second pass keeps the basis orthogonal
            row = row - basis[: len(chosen)] @ row @ basis[: len(chosen)]
        if (share := np.linalg.norm(row)) > MIN_OWN_SHARE:
            basis[len(chosen)] = row / share
            chosen.append(j)
            if len(chosen) == len(basis):
                break
    return chosen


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
