"""NUTS on the PyMC model, for the kinds of model that the compiled densities do not state.

The density is that of `linbayes.models.pymc`: p(θ) · p(w | θ) · p(y | w, θ), with w shaped
(coefficient,) and θ (hyperparameter,). On statistics, its graph runs as a `tape`. The last such
graph is kept, and serves again for the same priors, as for each data set of a calibration.
"""

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import nutpie
import pytensor.tensor as pt
from nutpie.compile_pymc import CompiledPyMCModel
from pytensor.graph import rewrite_graph

from linbayes.inference.sampling.nuts import as_nutpie_model
from linbayes.inference.sampling.start import jittered
from linbayes.inference.sampling.tape import player
from linbayes.inference.sampling.tape.operations import UnknownOperationError, record
from linbayes.models.model import Model
from linbayes.models.problem import Problem
from linbayes.models.pymc.build import Built, on_rows, on_statistics, statistics_plan
from linbayes.models.pymc.reading.graphs.graph import INTERPRET, Variable, interpreting
from linbayes.models.pymc.stages import Numbers
from linbayes.models.types import Array

#: As when PyMC compiles. They merge what is written twice, guard the digits, and keep the NaN of a
#: branch that is not taken out of the gradient.
REWRITES = "canonicalize", "stabilize"

#: Values of each of the sampler's variables.
type Point = dict[Variable, Array]


class Started(NamedTuple):
    """With chains that start about a given θ, and about the weights' mean there."""

    density: CompiledPyMCModel
    free: dict[str, list[int]]
    """As `Built.free`."""

    def theta(self, problem: Problem, values: dict[str, Array]) -> Array:
        """From the free variables' draws, a row for each."""
        theta = np.empty((len(values["w"]), len(problem.hyperparameters)))
        for name, places in self.free.items():
            for k, own in zip(places, values[name].T, strict=True):
                theta[:, k] = problem.hyperparameters[k].coordinate(own)
        return theta


def of_rows(model: Model, theta: Array) -> Started:
    """Compiled by PyMC, as a user's would be."""
    density = _Density(built := on_rows(model, True, {}))
    return Started(density.compiled({}, _start(built, model.problem, theta)), built.free)


def of_statistics(model: Model, theta: Array) -> Started:
    problem, planned = model.problem, statistics_plan(model.problem)
    shapes = tuple((name, v.shape) for name, v in planned.numbers.items())
    if (density := _last.get(key := (problem.terms, problem.noise, shapes))) is None:
        _last.clear()
        density = _last[key] = _Density(on_statistics(model, planned))
    start = _start(density.built, problem, theta)
    try:
        return Started(density.taped(planned.numbers, start), density.built.free)
    except UnknownOperationError:  # only a hyperprior from PyMC can have one
        return Started(density.compiled(planned.numbers, start), density.built.free)


class _Density:
    """It keeps what takes seconds to make. `numbers` go to the shared variables of their names."""

    def __init__(self, built: Built) -> None:
        self.built = built
        self._sizes = {"w": len(built.model.coords["coef"])}
        self._sizes |= {name: len(places) for name, places in built.free.items()}

    def taped(self, numbers: Numbers, start: Point) -> CompiledPyMCModel:
        lengths = {variable: len(values) for variable, values in start.items()}
        with interpreting():
            tapes = player.Tapes(*(record(outputs, lengths, numbers) for outputs in self._graphs))
        return as_nutpie_model((player.density, player.variables), tapes, _flat(start), self._sizes)

    def compiled(self, numbers: Numbers, start: Point) -> CompiledPyMCModel:
        used = numbers.keys() & {variable.name for variable in self._compiled.shared_var_keys}
        with_numbers = self._compiled.with_data(**{name: numbers[name] for name in used})
        return replace(with_numbers, initial_point_func=jittered(_flat(start)))

    @cached_property
    def _graphs(self) -> tuple[list[Variable], list[Variable]]:
        """The log density with its gradients, and the variables that a draw keeps."""
        model = self.built.model
        logp = rewrite_graph(model.logp(), include=REWRITES)
        density = rewrite_graph([logp, *pt.grad(logp, model.value_vars)], include=REWRITES)
        return density, model.replace_rvs_by_values([model[name] for name in self._sizes])

    @cached_property
    def _compiled(self) -> CompiledPyMCModel:
        return nutpie.compile_pymc_model(self.built.model, var_names=list(self._sizes))


def _start(built: Built, problem: Problem, theta: Array) -> Point:
    model, start = built.model, {}
    for variable, value in zip(model.free_RVs, model.value_vars, strict=True):
        if (places := built.free.get(variable.name)) is None:
            start[value] = np.zeros(sum(t.width * t.free_levels for t in problem.terms))
            continue
        values = np.concatenate([problem.hyperparameters[k].value(theta[[k]]) for k in places])
        on_line = model.rvs_to_transforms[variable].forward(values, *variable.owner.inputs)
        start[value] = on_line.eval(mode=INTERPRET)
    return start


def _flat(point: Point) -> Array:
    return np.concatenate(list(point.values()))


_last: dict[Hashable, _Density] = {}
