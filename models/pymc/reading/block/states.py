"""A linear recursion's states in place of its shocks, for the integral over the block.

Each state depends on all earlier shocks, so in the shocks the block's precision is dense. In the
states it is banded. If every entry of the states s has a shock e that no other entry reads,

    s = step(earlier states, e = 0) + b·e,    and so    e = (s − step(earlier states, e = 0)) / b,

with the log Jacobian −Σ log|b|. The integral is the same, though the block's Gaussian is not.
"""

from collections.abc import Mapping

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import toposort

from linbayes.models.pymc.reading.block.affine import AffineForms
from linbayes.models.pymc.reading.graphs.degrees import degrees_in
from linbayes.models.pymc.reading.graphs.graph import Graph, Node, Variable, kind
from linbayes.models.types import Indices

type Places = Mapping[Variable, slice]


def in_states(graph: Graph, logp: Variable, block: Places) -> Variable:
    """The log density with each state in its shock's place in the block; itself if none can be."""
    degrees = degrees_in(block, [logp])
    for node in toposort([logp]):
        linear = kind(node) == "Recursion" and degrees[node.outputs[0]]
        if linear and (changed := _changed(graph, logp, block, node)) is not None:
            return in_states(graph, changed, block)
    return logp


def _changed(graph: Graph, logp: Variable, block: Places, node: Node) -> Variable | None:
    states = [graph.new_input(graph.value(each)) for each in node.outputs]
    if len(states) > len(node.op.states) or not (found := node.op.at_once(node.inputs, states)):
        return None
    step = graph.copy(_flat(found))
    if (shocks := _own_shocks(graph, step, block, states)) is None:
        return None
    w = _flat(list(block))
    slopes = _flat(pytensor.grad(step.sum(), list(block), disconnected_inputs="ignore"))[shocks]
    as_states = _split(w[shocks], graph.places(states))
    unshocked = clone_replace(step, _split(w[shocks].set(0), block) | as_states)
    swaps = _split(w[shocks].set((w[shocks] - unshocked) / slopes), block)
    swaps |= dict(zip(node.outputs, as_states.values(), strict=True))
    return graph.copy(clone_replace(logp, swaps) - pt.log(abs(slopes)).sum())


def _own_shocks(
    graph: Graph, step: Variable, block: Places, states: list[Variable]
) -> Indices | None:
    """For each entry of the step, an entry of w that it alone reads."""
    both = graph.places([*block, *states])
    if (degrees := degrees_in(both, [step]))[step] != 1:
        return None
    pattern = AffineForms(graph, both, degrees).of(step).expansion.pattern(both[states[0]].start)
    rows, columns = pattern.nonzero()
    alone = np.bincount(columns)[columns] == 1
    shocks = np.full(pattern.shape[0], -1)
    np.maximum.at(shocks, rows[alone], columns[alone])
    return shocks if shocks.min() >= 0 else None


def _flat(variables: list[Variable]) -> Variable:
    return pt.concatenate([each.ravel() for each in variables])


def _split(flat: Variable, places: Places) -> dict[Variable, Variable]:
    return {v: flat[at].reshape(v.type.shape) for v, at in places.items()}
