"""Weights that follow from the others, exactly by a constraint or nearly under a smooth kernel.

Draws must keep the constraints. But the spread that is left in such a direction is only rounding,
theirs or ours, so no test may measure it.
"""

from collections.abc import Iterator

import numpy as np

from linbayes.analytic.gaussian.solver import Unknowns
from linbayes.inference.draws import Draws
from linbayes.inference.validation.scores import Scores
from linbayes.models.free_weights import FreeWeights, constraints
from linbayes.models.priors.structured import StructuredTerm
from linbayes.models.problem import Problem
from linbayes.models.types import Indices

#: A constrained sum may be this share of its terms' sizes, as in draws saved with five digits.
CONSTRAINT_SLACK = 1e-4

#: Given the others, a level must keep this share of its sd. Then the jitter of 1e-6 that PyMC adds
#: to a kernel changes that variance by 1%, and a draw's sixth digit by far less.
MIN_SD_SHARE = 1e-2


def broken_constraints(draws: Draws, problem: Unknowns | None) -> Iterator[tuple[int, int]]:
    """For each column of effects that breaks one: an effect in it, and the number of such draws."""
    if not isinstance(problem, Problem):
        return
    for index, B in constraints(problem):
        if np.isin(index, draws.weight_index).all():
            places = draws.weight_index.searchsorted(index)
            effects = draws.weights[..., places].reshape(-1, len(index))
            sizes = np.abs(effects) @ np.abs(B.T)
            # Rounding to a fixed number of decimals is as large where the effects are small.
            broken = np.abs(effects @ B.T) > CONSTRAINT_SLACK * (sizes + sizes.mean(axis=0))
            if broken.any():
                worst = np.abs(B[broken.sum(axis=0).argmax()])
                yield int(places[worst.argmax()]), int(broken.any(axis=1).sum())


def resolved(whitened: Scores, draws: Draws, problem: Unknowns | None) -> Scores:
    """The scores of all the weights, but for those that are only rounding."""
    if not isinstance(problem, Problem) or not len(fixed := _nearly_fixed(draws, problem)):
        return whitened
    return whitened.take(np.delete(np.arange(len(whitened)), fixed))


def independent(draws: Draws, problem: Unknowns) -> Indices:
    """The places in the draws of weights among which no combination is constant."""
    if not isinstance(problem, Problem):
        return np.arange(len(draws.weight_index))
    fixed = np.append(_nearly_fixed(draws, problem), FreeWeights(problem).dependent)
    return np.flatnonzero(~np.isin(draws.weight_index, fixed))


def _nearly_fixed(draws: Draws, problem: Problem) -> Indices:
    found = [np.arange(0)]
    for term in problem.terms:
        if isinstance(term, StructuredTerm):
            fixed = term.among.nearly_fixed(_longest(draws, problem, term), MIN_SD_SHARE)
            found.append(term.index[np.tile(fixed, term.width)])
    return np.concatenate(found)


def _longest(draws: Draws, problem: Problem, term: StructuredTerm) -> float:
    """The log length at which the term is smoothest: among the draws, or else the sites' span."""
    if term.length not in term.hyperparameters:
        return float(term.log_length(np.empty((1, 0)))[0])
    k = problem.places[term].stop - 1
    if (drawn := draws.scales[..., draws.scale_index == k]).size:
        return float(np.log(drawn.max()))
    assert term.among.distances is not None
    return float(np.log(term.among.distances[1]))
