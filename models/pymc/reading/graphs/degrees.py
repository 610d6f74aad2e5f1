"""Which variables the log density is quadratic in, from the graph alone.

An operation that is not known to be a polynomial counts as none. So a Laplace prior or a truncation
is never taken for a Gaussian, however far from its kink the posterior lies.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from itertools import compress

from pytensor.graph.traversal import toposort

from linbayes.models.pymc.reading.graphs.graph import Node, Variable, is_ragged, is_sparse, kind
from linbayes.models.pymc.reading.graphs.linear_maps import PRODUCTS, SOLVES, rearranged
from linbayes.models.pymc.reading.graphs.recursion import Recursion

#: Each variable's degree as a polynomial in the block: 0, 1, 2, or infinite for anything else.
type Degrees = defaultdict[Variable, float]


def degrees_in(block: Collection[Variable], outputs: Sequence[Variable]) -> Degrees:
    return _propagated(_degree, block, outputs)


def _propagated(
    rule: Callable[[Node, list[float]], float],
    block: Collection[Variable],
    outputs: Sequence[Variable],
) -> Degrees:
    degrees: Degrees = defaultdict(float, dict.fromkeys(block, 1.0))
    for node in toposort(outputs):
        if any(own := [degrees[each] for each in node.inputs]):
            degree = rule(node, own)
            degrees.update(dict.fromkeys(node.outputs, degree if degree <= 2 else math.inf))
    return degrees


def _degree(node: Node, inputs: list[float]) -> float:
    name = kind(node)
    if any(is_ragged(each) or is_sparse(each) for each in (*node.inputs, *node.outputs)):
        return math.inf
    if name == "Recursion":
        return 1 if max(inputs) == 1 and _is_linear(node.op, inputs) else math.inf
    if name in ("Add", "Sub", "Neg") or rearranged(node):
        return max(inputs)
    if name in ("Mul", *PRODUCTS):
        return sum(inputs)
    if name == "Sqr":
        return 2 * inputs[0]
    if name == "TrueDiv" and not inputs[1]:
        return inputs[0]
    if name in ("Switch", *SOLVES) and not inputs[0]:
        return max(inputs)
    return math.inf


def _is_linear(op: Recursion, inputs: list[float]) -> bool:
    """Whether its step is affine in the states and in whatever else depends on the block."""
    given = compress([*op.sequences, *op.parameters], inputs)
    states = (v for own in op.states for v in own.values())
    degrees = _propagated(_degree_in_step, [*given, *states], op.results)
    return all(degrees[each] <= 1 and each.dtype == "float64" for each in op.results)


def _degree_in_step(node: Node, inputs: list[float]) -> float:
    """A step is run and not taken apart, so an index may change, as the t of w[t] does."""
    if kind(node) in ("Subtensor", "AdvancedSubtensor") and not any(inputs[1:]):
        return inputs[0]
    return _degree(node, inputs)
