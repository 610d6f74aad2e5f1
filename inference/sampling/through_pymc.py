"""NUTS on the PyMC model, for the kinds of model that the compiled densities do not state.

The density is that of `linbayes.models.pymc`: p(θ) · p(w | θ) · p(y | w, θ), with w shaped
(coefficient,) and θ (hyperparameter,). Compiling takes seconds, so the last model on statistics is
kept. It serves again for the same priors, as for each data set of a calibration.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np
import nutpie
from nutpie.compile_pymc import CompiledPyMCModel

from linbayes.inference.sampling.start import jittered
from linbayes.models.model import Model
from linbayes.models.problem import Problem
from linbayes.models.pymc.build import Built, on_rows, on_statistics, statistics_plan
from linbayes.models.pymc.reading.graph import INTERPRET
from linbayes.models.types import Array


@dataclass(frozen=True)
class PyMCDensity:
    built: Built
    compiled: CompiledPyMCModel

    @classmethod
    def of_rows(cls, model: Model) -> "PyMCDensity":
        return cls._of(on_rows(model, True, {}))

    @classmethod
    def of_statistics(cls, model: Model) -> "PyMCDensity":
        planned = statistics_plan(model.problem)
        shapes = tuple((name, v.shape) for name, v in planned.numbers.items())
        key = model.problem.terms, model.problem.noise, shapes
        if (found := _last.get(key)) is None:
            _last.clear()
            found = _last[key] = cls._of(on_statistics(model, planned))
        used = {variable.name for variable in found.compiled.shared_var_keys}
        numbers = {name: values for name, values in planned.numbers.items() if name in used}
        return replace(found, compiled=found.compiled.with_data(**numbers))

    @classmethod
    def _of(cls, built: Built) -> "PyMCDensity":
        return cls(built, nutpie.compile_pymc_model(built.model, var_names=["w", *built.free]))

    def starting_near(self, problem: Problem, theta: Array) -> CompiledPyMCModel:
        """With chains that start about `theta`, and about the weights' mean given it."""
        pymc_model, parts = self.built.model, []
        for variable in pymc_model.free_RVs:
            if (places := self.built.free.get(variable.name)) is None:
                parts.append(np.zeros(sum(t.width * t.free_levels for t in problem.terms)))
                continue
            values = np.concatenate([problem.hyperparameters[k].value(theta[[k]]) for k in places])
            on_line = pymc_model.rvs_to_transforms[variable].forward(values, *variable.owner.inputs)
            parts.append(on_line.eval(mode=INTERPRET))
        return replace(self.compiled, initial_point_func=jittered(np.concatenate(parts)))

    def theta(self, problem: Problem, values: dict[str, Array]) -> Array:
        """From the free variables' draws, a row for each."""
        theta = np.empty((len(values["w"]), len(problem.hyperparameters)))
        for name, places in self.built.free.items():
            for k, own in zip(places, values[name].T, strict=True):
                theta[:, k] = problem.hyperparameters[k].coordinate(own)
        return theta


_last: dict[Hashable, PyMCDensity] = {}
