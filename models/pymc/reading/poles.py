"""The entries of a variable that divide by zero within the posterior, and so have no mean.

Neither draws nor nodes need come near enough to the pole of a/b to show it. So find a divisor that
has both signs among some points, close in on its zero, and see what grows there. What stays finite,
as (exp(λ·x) − 1)/λ does, has no pole.
"""

from collections.abc import Callable

import numpy as np
from pytensor.graph.traversal import toposort

from linbayes.models.pymc.reading.graphs.graph import Variable, is_constant, is_ragged, kind
from linbayes.models.pymc.reading.model import Reading
from linbayes.models.pymc.reading.variables import Named
from linbayes.models.types import Array, Mask

#: So many halvings come 1e9 times as near to a zero, where 0/0 still has seven digits.
HALVINGS = 30

#: Beside a pole, a value is then some million times the largest at the points.
MIN_GROWTH = 100.0

#: Of more zeros than this, as with a divisor for each row, these speak for all the entries.
MAX_ZEROS = 200


def with_poles(reading: Reading, variable: Named, points: Callable[[], Array]) -> Mask:
    """For each entry. The joined `points` reach as far as a pole should count."""
    found = np.zeros(variable.size, dtype=bool)
    for divisor in _divisors(variable.copy):
        x, of_divisor = points(), _evaluator(reading, divisor)
        values = of_divisor(x)
        (zeros,) = ((values < 0).any(axis=0) & (values > 0).any(axis=0)).nonzero()
        if not len(tried := zeros[:MAX_ZEROS]):
            continue
        below, above = x[(values[:, tried] < 0).argmax(0)], x[(values[:, tried] > 0).argmax(0)]
        for _ in range(HALVINGS):
            middle = (below + above) / 2
            negative = of_divisor(middle)[np.arange(len(tried)), tried, None] < 0
            below, above = np.where(negative, middle, below), np.where(negative, above, middle)
        of_variable = _evaluator(reading, variable.copy)
        usual = np.fmax.reduce(np.abs(of_variable(x)))
        grown = (np.abs(of_variable(np.vstack([below, above]))) > MIN_GROWTH * usual).any(axis=0)
        found |= grown if len(zeros) <= MAX_ZEROS else grown.any()
    return found


def _divisors(copy: Variable) -> list[Variable]:
    found = []
    for node in toposort([copy]):
        last = node.inputs[-1]
        if kind(node) in ("TrueDiv", "Reciprocal"):
            found.append(last)
        elif kind(node) == "Pow" and is_constant(last) and (last.data < 0).any():
            found.append(node.inputs[0])
    return [each for each in dict.fromkeys(found) if not (is_constant(each) or is_ragged(each))]


def _evaluator(reading: Reading, copy: Variable) -> Callable[[Array], Array]:
    """From joined points to its entries there."""
    program = reading.program([copy])

    def evaluate(x: Array) -> Array:
        w, v = reading.split(x)
        return 1.0 * program(reading.inputs(v, w))[copy].reshape(len(x), -1)

    return evaluate
