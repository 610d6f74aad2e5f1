"""A `scan`, as a recursion whose step is a part of the `Graph`:

    statesₜ = step(sequencesₜ, earlier states, parameters).

What a scan only reports, such as each step's log density, is computed afterward for all steps at
once. So a Gaussian model's recursion stays linear, and a scan with no state leaves no recursion.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.op import Op
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import toposort
from pytensor.tensor.blockwise import Blockwise

if TYPE_CHECKING:
    from linbayes.models.pymc.reading.graphs.graph import Graph, Node, Variable

#: The operations that are read as well on a stack of matrices as on one.
STACKABLE = ("Cholesky", "CholeskySolve", "Dot", "Solve", "SolveTriangular")


@dataclass(eq=False)
class Recursion(Op):  # type: ignore[misc]
    """Its inputs are the sequences, the parameters, and each state's first values. Its outputs are
    the `results` of every step, of which the first are the states."""

    steps: int
    sequences: list["Variable"]
    """The step's own input for an entry of each."""
    parameters: list["Variable"]
    states: list[dict[int, "Variable"]]
    """The step's own inputs for each, by their lags."""
    results: list["Variable"]

    def make_node(self, *inputs: Any) -> Any:
        types = (pt.TensorType(v.dtype, (self.steps, *v.type.shape)) for v in self.results)
        return Apply(self, inputs, [each() for each in types])

    def perform(self, *_: Any) -> None:
        raise NotImplementedError("A recursion is `run` with a step.")

    def run(self, step: Callable[[Any], Mapping["Variable", Any]], *inputs: Any) -> list[Any]:
        """`step` finds the results from its own inputs. Each array's first axis is over points."""
        first, last = len(self.sequences), len(self.sequences) + len(self.parameters)
        read = dict(zip(self.parameters, inputs[first:last], strict=True))
        pasts = [list(start.swapaxes(0, 1)) for start in inputs[last:]]
        pasts += [[] for _ in self.results[len(pasts) :]]
        for t in range(self.steps):
            for own, sequence in zip(self.sequences, inputs, strict=False):
                read[own] = sequence[:, t]
            for state, past in zip(self.states, pasts, strict=False):
                for lag, own in state.items():
                    read[own] = past[-lag]
            found = step(read)
            for result, past in zip(self.results, pasts, strict=True):
                past.append(found[result])
        stacks = (np.stack(np.broadcast_arrays(*past[-self.steps :])) for past in pasts)
        return [stack.swapaxes(0, 1) for stack in stacks]

    def at_once(
        self, inputs: list["Variable"], states: list["Variable"]
    ) -> list["Variable"] | None:
        """The results of all steps, given all the states; None where PyTensor could only loop."""
        whole = dict(zip([*self.sequences, *self.parameters], inputs, strict=False))
        for lags, start, later in zip(self.states, inputs[len(whole) :], states, strict=True):
            past = pt.concatenate([start, later])
            whole |= {own: past[max(lags) - lag :][: self.steps] for lag, own in lags.items()}
        found = vectorize_graph(self.results, whole) if self.results else []
        for node in toposort(found, blockers=list(whole.values())):
            if isinstance(node.op, Blockwise) and type(node.op.core_op).__name__ not in STACKABLE:
                return None
        pairs = zip(found, self.results, strict=True)
        return [pt.broadcast_to(each, (self.steps, *one.type.shape)) for each, one in pairs]


def of_scan(graph: "Graph", node: "Node", inputs: list["Variable"]) -> list["Variable"] | None:
    """Its outputs, as expressions in copies. None leaves it to PyTensor, point by point."""
    op, info = node.op, node.op.info
    if info.as_while or info.n_mit_mot or info.n_untraced_sit_sot or not _are_arrays(inputs):
        return None
    if not isinstance(inputs[0], Constant) or (steps := int(inputs[0].data)) < 1:
        return None
    lags = [[-tap for tap in taps] for taps in info.tap_array]
    buffers = [*op.outer_mitsot(inputs), *op.outer_sitsot(inputs)]
    starts = [graph.copy(buffer[: max(own)]) for buffer, own in zip(buffers, lags, strict=True)]
    sequences = [graph.copy(each[:steps]) for each in op.outer_seqs(inputs)]
    entries = [graph.new_input(graph.value(each)[0]) for each in sequences]
    states = [
        {lag: graph.new_input(graph.value(start)[-lag]) for lag in own}
        for start, own in zip(starts, lags, strict=True)
    ]
    fixed = op.outer_non_seqs(inputs)
    parameters = {v: graph.new_input(graph.value(v)) for v in fixed if not isinstance(v, Constant)}
    earlier = [own for state in states for own in state.values()]
    results = graph.inlined(op, [*entries, *earlier, *(parameters.get(v, v) for v in fixed)])
    if not _are_arrays(results):
        return None

    whole = Recursion(steps, entries, list(parameters.values()), states, results)
    given = [*sequences, *parameters, *starts]
    carried = replace(whole, results=results[: len(states)]).make_node(*given).outputs
    reported = replace(whole, results=results[len(states) :]).at_once(given, carried)
    found = whole.make_node(*given).outputs if reported is None else carried + reported
    # A scan's states begin with their first values.
    return [*map(pt.concatenate, zip(starts, found, strict=False)), *found[len(states) :]]


def _are_arrays(variables: list["Variable"]) -> bool:
    """Dense ones, whose shapes are known."""
    return all(type(v.type) is pt.TensorType and None not in v.type.shape for v in variables)
