"""A `Reading`'s whole log density and its gradient, at rows of joined points.

NumPy evaluates both for many points at once, which spares the compiling. PyMC compiles them only
where some operation would otherwise run in Python for each point, as an ODE's solver does.
"""

from functools import cached_property
from typing import Any

import numpy as np
import pytensor
from pymc.pytensorf import compile as compile_graph
from pymc.pytensorf import rewrite_pregrad
from pytensor.gradient import NullTypeGradError
from pytensor.graph.basic import clone_get_equiv

from linbayes.models.pymc.reading.graphs.batched import Program
from linbayes.models.pymc.reading.graphs.graph import REJECTIONS, Graph, Variable, interpreting
from linbayes.models.pymc.reading.model import Reading
from linbayes.models.types import Array

#: Points are evaluated so many at a time that all the steps hold about this many numbers.
CHUNK_ENTRIES = 2**22

#: NumPy's density is used if it is PyTensor's own to this much, which no test could show.
MAX_MISMATCH = 1e-4


class Differentiated:
    def __init__(self, reading: Reading) -> None:
        self._reading, self._inputs = reading, reading.value_variables
        copies = clone_get_equiv(self._inputs, [reading.logp], False, False)
        with interpreting():
            self._logp = rewrite_pregrad(copies[reading.logp])  # which changes what it is given

    def compiled(self, x: Array) -> tuple[Array, Array | None]:
        """By PyMC's own function, a point at a time."""
        values, gradients = np.full(len(x), -np.inf), np.zeros(x.shape)
        for i, point in enumerate(x):
            try:
                values[i], *parts = self._function(*self._reading.unflatten(point))
            except REJECTIONS:
                continue
            if parts:
                gradients[i] = np.concatenate([np.ravel(each) for each in parts])
        return values, gradients if self._gradients else None

    def batched(self, trial: Array) -> "Batched | None":
        """The same by NumPy; None if that is slow, or differs from PyTensor at these points."""
        point = self._reading.unflatten(trial[0])
        graph = Graph(dict(zip(self._inputs, point, strict=True)), zero_sums_hold=False)
        outputs = [graph.copy(each) for each in (self._logp, *self._gradients)]
        found = Batched(graph, [graph.copy(each) for each in self._inputs], outputs)
        if found.program.calls:
            return None
        agrees = np.allclose(found(trial)[0], self._reading.as_written(trial), 1e-10, MAX_MISMATCH)
        return found if agrees else None

    @cached_property
    def _gradients(self) -> list[Variable]:
        """None at all, if some operation has no derivative."""
        try:
            with interpreting():
                return list(pytensor.grad(self._logp, self._inputs, disconnected_inputs="ignore"))
        except (NotImplementedError, NullTypeGradError):
            return []

    @cached_property
    def _function(self) -> Any:
        outputs = [self._logp, *self._gradients]
        return compile_graph(self._inputs, outputs, on_unused_input="ignore")


class Batched:
    def __init__(self, graph: Graph, inputs: list[Variable], outputs: list[Variable]) -> None:
        self.program, self._outputs = Program(graph, outputs), outputs
        self._places = [(v, at, graph.shape(v)) for v, at in graph.places(inputs).items()]

    def __call__(self, x: Array) -> tuple[Array, Array | None]:
        values, gradients = np.empty(len(x)), np.empty(x.shape)
        step, (logp, *slopes) = max(CHUNK_ENTRIES // (self.program.entries + 1), 1), self._outputs
        for rows in (slice(start, start + step) for start in range(0, len(x), step)):
            inputs = {v: x[rows, at].reshape(-1, *shape) for v, at, shape in self._places}
            found = self.program(inputs)
            values[rows] = found[logp]
            for (_, at, _), slope in zip(self._places, slopes, strict=False):
                gradients[rows, at] = found[slope].reshape(len(found[slope]), -1)
        return values, gradients if slopes else None
