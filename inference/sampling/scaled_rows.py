"""A model as the compiled densities see it: rows over weights ξ with independent, centred priors.

    y = [X Z]·Λ·ξ + σ·noise,    ξⱼ ~ N(0, sⱼ²),

on the factor's rows, with y shaped (row,) and each term's columns (row, weight).

This is read straight from the factor and the prior. It takes nothing from the closed form, which
could otherwise bias the draws that are meant to check it.
"""

from collections.abc import Sequence

import numpy as np

from linbayes.models.priors.terms import ScaledTerm
from linbayes.models.problem import Problem
from linbayes.models.statistics.factor import QRFactor
from linbayes.models.types import Array, Indices


class ScaledRows:
    """y = [diag(`level_norms`), `columns`]·ξ + σ·noise on the factor's rows, the levels' first.

    Each ξ belongs to a class, whose sd is σ·e^ρ. Class 0 is for the noise, and for flat weights.
    """

    def __init__(self, problem: Problem) -> None:
        assert isinstance(problem.statistics, QRFactor)
        self.problem, self.factor = problem, (factor := problem.statistics)
        self.terms = [term for term in problem.terms if isinstance(term, ScaledTerm)]
        raw = factor.rows_about(problem.origin(len(factor.shift)))
        self.y: Array = (
            raw[:, -1] - raw[:, :-1] @ problem.remaining_location[factor.dense_positions]
        )
        self.level_norms = factor.level_norms
        if factor.absorbed is not None:
            self.level_norms = factor.level_norms * self.terms[0].root.sds
        #: For each term but a grouping that is kept by level.
        self.columns = [
            term.root.load(raw[:, np.searchsorted(factor.dense_positions, term.index)])
            for term in self.terms[factor.absorbed is not None :]
        ]
        self.powers, self.classes = self._classes()

    @staticmethod
    def accepts(problem: Problem) -> bool:
        """Whether the compiled densities can state the problem."""
        scaled = all(isinstance(term, ScaledTerm) for term in problem.terms)
        return scaled and isinstance(problem.statistics, QRFactor) and problem.noise.one_variance

    def weights(self, xi: Sequence[Array]) -> Array:
        """w from each term's ξ, a row for each draw."""
        u = np.empty((len(xi[0]), self.factor.n_coef))
        for term, values in zip(self.terms, xi, strict=True):
            u[:, term.index] = term.root.colour(values)
        return self.problem.to_weights(u + self.problem.location)

    def _classes(self) -> tuple[Array, list[Indices]]:
        """log σ and each ρ as multiples of [θ, 1]; and the classes of each term's weights."""
        problem, count = self.problem, len(self.problem.hyperparameters)
        unit, known = np.eye(count + 1), not problem.noise.hyperparameters
        log_sigma = problem.log_sigma(np.zeros((1, count))) * unit[-1] if known else unit[-2]
        powers, classes = [log_sigma], []
        for term in self.terms:
            if term.flat:
                classes.append(np.zeros(len(term.index), dtype=np.intp))
                continue
            own = term.exponent * unit[problem.places[term]] if term.scales else 0 * unit[:1]
            classes.append(np.broadcast_to(len(powers) + np.arange(len(own)), len(term.index)))
            powers.extend(own - log_sigma * (not term.times_sigma))
        return np.array(powers), classes
