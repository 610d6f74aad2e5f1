"""What a rule is told before it integrates, which a regression's structure settles."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from linbayes.analytic.gaussian.functions import Coefficients
from linbayes.analytic.rules import modes
from linbayes.analytic.rules.density import Density
from linbayes.analytic.rules.tails import Tails, require_proper
from linbayes.models.problem import Problem
from linbayes.models.types import Array

#: How many weights of each term are watched to judge a rule's short nodes.
WATCHED = 8

#: So many at either end are watched too, since a printed summary will ask for them anyway.
PRINTED = 30


class Survey(Protocol):
    @property
    def tails(self) -> Tails: ...

    def starts(self, density: Density) -> Array:
        """Values of θ from which a climb finds every mode."""

    def watched(self) -> Coefficients:
        """A few weights that stand for all."""

    def for_density(self, density: Density) -> "Survey":
        """For the same density by another solver."""


@dataclass(frozen=True)
class ProblemSurvey:
    problem: Problem
    tails: Tails

    def starts(self, density: Density) -> Array:
        return modes.starts(density)

    def for_density(self, density: Density) -> "ProblemSurvey":
        """The rays end where a solver still has its digits, which differs between solvers."""
        return replace(self, tails=require_proper(density)) if self.tails.slow_rays else self

    def watched(self) -> Coefficients:
        statistics = self.problem.statistics
        picks = [
            term.index[np.linspace(0, len(term.index) - 1, WATCHED).astype(np.intp)]
            for term in self.problem.terms
        ]
        index = np.union1d(picks, np.arange(-PRINTED, PRINTED) % statistics.n_coef)
        return Coefficients(index, statistics.n_fixed, statistics.n_coef)
