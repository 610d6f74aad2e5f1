"""What a rule is told of a density before it integrates."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from linbayes.analytic.gaussian.functions import Coefficients
from linbayes.analytic.rules.density import Density
from linbayes.analytic.rules.modes import Modes
from linbayes.analytic.rules.region import modes_of
from linbayes.analytic.rules.tails import Tails, require_proper
from linbayes.models.problem import Problem

#: How many weights of each term are watched to judge a rule's short nodes.
WATCHED = 8

#: So many at either end are watched too, since a printed summary will ask for them anyway.
PRINTED = 30


class Survey(NamedTuple):
    tails: Tails
    modes: Modes
    """In the coordinates v."""
    watched: Coefficients
    """A few weights that stand for all."""


#: Only scattered nodes need a survey, and they may take another solver than a product rule.
Surveyor = Callable[[Density], Survey]


def of_regression(density: Density) -> Survey:
    return Survey(require_proper(density), modes_of(density), _watched(density.solver.problem))


def _watched(problem: Problem) -> Coefficients:
    statistics = problem.statistics
    picks = [
        term.index[np.linspace(0, len(term.index) - 1, WATCHED).astype(np.intp)]
        for term in problem.terms
    ]
    index = np.union1d(picks, np.arange(-PRINTED, PRINTED) % statistics.n_coef)
    return Coefficients(index, statistics.n_fixed, statistics.n_coef)
