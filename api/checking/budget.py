"""Whether an exact posterior is worth its cost, beside that of the sampling.

Costs are counted in nodes and operations, so the choice is the same on every machine.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from linbayes.analytic import choice
from linbayes.analytic.rules.failure import NotConvergedError
from linbayes.models.data.progress import OverBudgetError, at_most
from linbayes.models.problem import Problem

#: An integral may cost as much as so many gradients for each draw: about three times what NUTS
#: takes, with its warm-up.
GRADIENTS_PER_DRAW = 64

#: A shorter run is allowed as much as one of this many draws, the usual number.
USUAL_DRAWS = 4000

#: Sampling a PyMC model costs no less than this, which is about what compiling it takes.
COMPILING = 5e9

#: Besides its density, a node takes about so many operations for each hyperparameter.
COORDINATE_OPERATIONS = 600


@contextmanager
def within(nodes: float) -> Iterator[None]:
    """Gives up an integral that fails, or takes more nodes than this."""
    with suppress(NotConvergedError, OverBudgetError), at_most(nodes):
        yield


def regression_nodes(problem: Problem, draws: int = USUAL_DRAWS) -> float:
    """A node counts as a gradient, since a move takes nodes too. The product rules, for few
    hyperparameters, have budgets of their own."""
    if len(problem.hyperparameters) <= choice.MAX_PRODUCT:
        return math.inf
    return GRADIENTS_PER_DRAW * max(draws, USUAL_DRAWS)


def own_model_nodes(hyperparameters: int, node: float, gradient: float, draws: int) -> float:
    """From the operations of a node and of a gradient. Judging takes a node for each draw."""
    if not hyperparameters:
        return math.inf
    sampling = max(COMPILING, GRADIENTS_PER_DRAW * max(draws, USUAL_DRAWS) * gradient)
    return max(sampling / (node + COORDINATE_OPERATIONS * hyperparameters) - draws, 0)
