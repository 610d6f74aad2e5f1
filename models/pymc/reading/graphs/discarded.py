"""Entries that a graph computes and then discards, as a switch and an index do.

They may be NaN, as in switch(x > c, b·sqrt(x − c), 0). In an `Affine`, to discard is to multiply by
zero, and 0·NaN is NaN. So a pass from the output backward finds which entries are used, and each
coefficient that meets the block is replaced by 1 wherever it is not.
"""

from collections import defaultdict
from functools import reduce

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import toposort

from linbayes.models.pymc.reading.graphs import linear_maps
from linbayes.models.pymc.reading.graphs.degrees import Degrees
from linbayes.models.pymc.reading.graphs.graph import Graph, Node, Variable, is_constant, kind
from linbayes.models.types import Array

#: A mask of the entries that are used. The usual one, of all entries, is None and costs nothing.
type Used = Variable | None

#: The rearrangements that can leave an entry out.
SELECTIONS = (
    "AdvancedIncSubtensor", "AdvancedSubtensor", "ExtractDiag", "FillDiagonal", "IncSubtensor",
    "Repeat", "Subtensor",
)  # fmt: skip


def made_harmless(graph: Graph, output: Variable, degrees: Degrees) -> Variable:
    """The same value, by a graph whose discarded coefficients are finite."""
    if not 0 < degrees[output] <= 2:
        return output
    nodes = [node for node in toposort([output]) if degrees[node.outputs[0]]]
    uses: defaultdict[Variable, list[Used]] = defaultdict(list, {output: [None]})
    coefficients = {}
    for node in reversed(nodes):
        of_outputs = [_union(graph, each, uses[each]) for each in node.outputs]
        for k, used in _of_inputs(graph, node, of_outputs, degrees).items():
            if degrees[node.inputs[k]]:
                uses[node.inputs[k]].append(used)
            else:
                coefficients[node, k] = _filled(graph, node, k, used)
    copies: dict[Variable, Variable] = {}
    for node in nodes:
        inputs = [coefficients.get((node, k), copies.get(v, v)) for k, v in enumerate(node.inputs)]
        if inputs != node.inputs:
            outputs = node.op.make_node(*inputs).outputs
            copies.update(zip(node.outputs, map(graph.copy, outputs), strict=True))
    return copies.get(output, output)


def _of_inputs(graph: Graph, node: Node, outputs: list[Used], degrees: Degrees) -> dict[int, Used]:
    """By their places. Conditions, indices and shapes are left out."""
    name, count = kind(node), linear_maps.rearranged(node)
    uses_all = name not in (*SELECTIONS, "Switch") and all(used is None for used in outputs)
    if uses_all or name == "Recursion":  # whose step is run as it is written
        return dict.fromkeys(range(count or len(node.inputs)))
    masks = [
        pt.as_tensor(np.ones(graph.shape(each), bool)) if used is None else used
        for each, used in zip(node.outputs, outputs, strict=True)
    ]
    used = masks[0]
    if count:
        found = {k: _before_rearranging(graph, node, k, masks) for k in range(count)}
    elif name == "Switch":
        holds = pt.neq(node.inputs[0], 0)
        # A branch that is free of the block stays within a true switch.
        branches = {1: used & holds, 2: used & ~holds}
        found = {k: own if degrees[node.inputs[k]] else used for k, own in branches.items()}
    elif name in linear_maps.PRODUCTS:
        found = {0: used.any(-1, keepdims=True), 1: used.any(-2, keepdims=True)}
    elif name in linear_maps.SOLVES:
        found = dict.fromkeys((0, 1), used.any())
    else:
        found = dict.fromkeys(range(len(node.inputs)), used)
    return {k: _fitted(graph, node.inputs[k], own) for k, own in found.items()}


def _before_rearranging(graph: Graph, node: Node, k: int, masks: list[Variable]) -> Variable:
    shape = graph.shape(node.inputs[k])
    counts = pt.as_tensor(np.zeros(shape).ravel())
    for output, used in enumerate(masks):
        # As tensors, since PyTensor would look at each entry of an array in Python.
        rows, columns = map(pt.as_tensor, linear_maps.matrices(graph, node, output)[k].nonzero())
        counts = counts[columns].inc(used.astype("float64").ravel()[rows])
    return counts.reshape(shape) > 0


def _fitted(graph: Graph, variable: Variable, used: Variable) -> Used:
    """In the variable's shape. An entry that is broadcast is used if any of its copies is."""
    shape = graph.shape(variable)
    if axes := [k for k in range(used.ndim) if shape[k] == 1]:
        used = used.any(axes, keepdims=True)
    used = graph.copy(used | np.zeros(shape, bool))
    return None if is_constant(used) and used.data.all() else used


def _union(graph: Graph, variable: Variable, uses: list[Used]) -> Used:
    if any(used is None for used in uses):
        return None
    return _fitted(graph, variable, reduce(pt.or_, uses, pt.as_tensor(np.array(False))))


def _filled(graph: Graph, node: Node, k: int, used: Used) -> Variable:
    coefficient, name = node.inputs[k], kind(node)
    inverted = k == 0 and name in linear_maps.SOLVES
    divides = inverted or (name, k) == ("TrueDiv", 1)
    if used is None or (is_constant(coefficient) and _is_harmless(coefficient.data, divides)):
        return coefficient
    one = np.eye(graph.shape(coefficient)[-1]) if inverted else np.float64(1)
    return graph.copy(pt.switch(used, coefficient, one))


def _is_harmless(values: Array, divides: bool) -> bool:
    return bool(np.isfinite(values).all() and (not divides or values.all()))
