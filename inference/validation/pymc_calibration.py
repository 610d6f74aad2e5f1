"""Simulations from any PyMC model, which is compiled once and refitted with its data swapped."""

import math
from collections.abc import Iterator

import numpy as np
import nutpie
import pymc as pm
import pytensor
from pytensor.compile import SharedVariable

from linbayes.inference.sampling.nuts import Settings, run
from linbayes.inference.validation.calibration import Simulation
from linbayes.models.data.columns import listing
from linbayes.models.labelled import Labelled
from linbayes.models.pymc.reading.source import like
from linbayes.models.pymc.reading.variables import coords_of
from linbayes.models.types import Array

#: Warm-up draws, and the target acceptance rate.
TUNE, TARGET_ACCEPT = 400, 0.9

#: The share of prior draws that a transform may fail to reach, as rounding at a bound causes.
MAX_UNREACHED = 0.02


class PyMCExperiment:
    """Parameters and data are drawn from `source`, and `model` is fitted to the data."""

    def __init__(
        self, model: pm.Model, source: pm.Model, count: int, rng: np.random.Generator
    ) -> None:
        _check(model, source)
        self._model, self._count = _copy(model, rng), count
        self._free = [variable.name for variable in model.free_RVs]
        observed = [variable.name for variable in model.observed_RVs]
        names = self._free + observed
        try:
            drawn = pm.draw(
                [source[name] for name in names], count, random_seed=rng, mode="FAST_COMPILE"
            )
        except NotImplementedError as error:
            raise ValueError(
                "Calibration draws from the prior, and a variable of this model cannot be drawn: "
                "it is improper (Flat), or a CustomDist with no `dist` or `random`."
            ) from error
        _check_transforms(source, count, rng)
        self._drawn = dict(zip(names, drawn, strict=True))
        self._shapes = [self._drawn[name].shape[1:] for name in self._free]
        self._data = {name: self._swappable(name) for name in observed}

    @property
    def labels(self) -> list[str]:
        """ArviZ's, for each entry of each free variable."""
        pairs = zip(self._free, self._shapes, strict=True)
        variables = (Labelled(n, shape, coords_of(self._model, n, shape)) for n, shape in pairs)
        return [label for each in variables for label in each.labels]

    def simulate(self, settings: Settings, rng: np.random.Generator) -> Iterator[Simulation]:
        model = self._model
        compiled = nutpie.compile_pymc_model(model, var_names=self._free)
        terms = (pm.logp(rv, model.rvs_to_values[rv], warn_rvs=False) for rv in model.observed_RVs)
        total = sum(term.sum() for term in terms)
        inputs = [model[name] for name in self._free]  # a copy lists its variables in another order
        at_point = pytensor.function(
            inputs, total, on_unused_input="ignore", allow_input_downcast=True
        )
        cuts = np.cumsum([math.prod(shape) for shape in self._shapes])[:-1]

        def log_likelihood(points: Array) -> Array:
            parts = zip(np.split(points, cuts, axis=1), self._shapes, strict=True)
            values = [part.reshape(-1, *shape) for part, shape in parts]
            return np.array([at_point(*point) for point in zip(*values, strict=True)])

        for i in range(self._count):
            for name, data in self._data.items():
                data.set_value(self._drawn[name][i].astype(data.dtype))
            swapped = compiled.with_data(**{d.name: d.get_value() for d in self._data.values()})
            trace = run(swapped, settings, rng, TUNE, TARGET_ACCEPT)
            rows = np.hstack([trace.values[name] for name in self._free])
            yield Simulation(
                np.concatenate([self._drawn[name][i].ravel() for name in self._free]),
                rows.T.reshape(-1, settings.chains, settings.draws),
                log_likelihood,
                int(trace.statistics["diverging"].sum()),
            )

    def _swappable(self, name: str) -> SharedVariable:
        """Make an observed variable read from data of its own, whether or not it was a constant."""
        model, variable = self._model, self._model[name]
        data = pytensor.shared(self._drawn[name][0].astype(variable.dtype), f"simulated {name}")
        observed = like(variable, data)
        model.rvs_to_values[variable], model.values_to_rvs[observed] = observed, variable
        return data


def _copy(model: pm.Model, rng: np.random.Generator) -> pm.Model:
    """PyMC refuses to copy a model that has initial values, so they are carried over by hand."""
    starts = model.rvs_to_initial_values
    model.rvs_to_initial_values = dict.fromkeys(starts)
    try:
        copy = model.copy()
    finally:
        model.rvs_to_initial_values = starts
    for variable, start in starts.items():
        if isinstance(start, pytensor.graph.Variable):  # it belongs to the original's graph
            start = pm.draw(start, random_seed=rng, mode="FAST_COMPILE")
        copy.set_initval(copy[variable.name], start)
    return copy


def _check_transforms(source: pm.Model, count: int, rng: np.random.Generator) -> None:
    """A transform such as `ordered` constrains the fit and not the simulation, so the two differ.

    Prior draws that lie outside its range do not come back from it.
    """
    for variable in source.free_RVs:
        if (transform := source.rvs_to_transforms.get(variable)) is None:
            continue
        inputs = variable.owner.inputs
        back = transform.backward(transform.forward(variable, *inputs), *inputs)
        with np.errstate(all="ignore"):
            drawn, returned = pm.draw([variable, back], count, random_seed=rng, mode="FAST_COMPILE")
            reached = np.isclose(returned, drawn, 1e-4, 1e-4 * np.median(np.abs(drawn)))
        if 1 - reached.reshape(count, -1).all(axis=1).mean() > MAX_UNREACHED:
            raise ValueError(
                f"{variable.name} cannot be simulated: its transform ({transform.name}) "
                "constrains it in the fit, but draws from its prior ignore that. Write the "
                "constraint as a distribution, such as pm.Truncated or a sum of positive steps, or "
                "pass simulate_from= a model whose draws obey it."
            )


def _check(model: pm.Model, source: pm.Model) -> None:
    if not model.observed_RVs or not model.free_RVs:
        raise ValueError("Calibration needs a model with parameters and an observed variable.")
    if model.discrete_value_vars:
        raise ValueError("NUTS cannot sample discrete variables. Sum them out with pm.Mixture.")
    if source.potentials:
        raise ValueError(
            f"Data cannot be simulated under a Potential ({source.potentials[0].name!r}). Write it "
            "as a distribution, or pass simulate_from= a model that has none."
        )
    needed = [variable.name for variable in model.basic_RVs]
    if absent := [name for name in needed if name not in source.named_vars]:
        raise ValueError(
            f"simulate_from must have the model's variables, and lacks {listing(absent)}."
        )
    theirs, ours = (each.eval_rv_shapes() for each in (source, model))
    for name in ours.keys() & theirs.keys():
        if tuple(ours[name]) != tuple(theirs[name]):
            raise ValueError(
                f"{name} has shape {ours[name]} in the model, but {theirs[name]} in simulate_from."
            )
