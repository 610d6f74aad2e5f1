"""A PyMC model's posterior as a plain function, for testing a sampler."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pytensor
import xarray as xr
from pymc.pytensorf import compile as compile_graph
from pymc.pytensorf import rewrite_pregrad

from linbayes.analytic.user_model.exact import ModelExact
from linbayes.models.array_api import namespace
from linbayes.models.types import Array
from linbayes.results.sampled.target import FlatDensity
from linbayes.results.user_model import labels

if TYPE_CHECKING:
    import bambi
    import pymc as pm


class ModelTarget(FlatDensity["pm.Model | bambi.Model"]):
    """The model's own log density for a flat vector x, from `ModelPosterior.target`.

    x holds PyMC's unconstrained variables, in the model's order. The Jacobians are included.
    A custom transform that only shifts and scales is left out. PyMC compiles on first use.
    """

    def __init__(self, model: "pm.Model | bambi.Model", exact: ModelExact) -> None:
        super().__init__(model, exact.reading.unconstrained_labels)
        self._exact, self._reading = exact, exact.reading

    def __repr__(self) -> str:
        return f"Target of dimension {self.dim}: the model's unconstrained variables"

    @property
    def start(self) -> Array:
        """A point to start from: typical hyperparameters, and the others' mean given those."""
        return self._exact.centre

    def _values(self, x: Any) -> Any:
        if namespace(x) is np:
            return self._with_gradients(x)[0]
        import jax

        return jax.vmap(lambda point: self._in_jax(*self._reading.unflatten(point))[0])(x)

    def _with_gradients(self, x: Array) -> tuple[Array, Array]:
        values, gradients = np.empty(len(x)), np.empty(x.shape)
        for i, point in enumerate(x):
            values[i], *parts = self._compiled(*self._reading.unflatten(point))
            gradients[i] = np.concatenate([np.ravel(each) for each in parts])
        return values, gradients

    def _tree(self, x: Array) -> xr.DataTree:
        return labels.tree(self._reading, x)

    @cached_property
    def _compiled(self) -> Any:
        inputs, logp = self._reading.value_variables, rewrite_pregrad(self._reading.logp)
        gradients = pytensor.grad(logp, inputs, disconnected_inputs="ignore")
        return compile_graph(inputs, [logp, *gradients], on_unused_input="ignore")

    @cached_property
    def _in_jax(self) -> Any:
        import jax
        from pymc.sampling.jax import get_jaxified_graph

        with jax.ensure_compile_time_eval():  # its constants outlive the first trace
            return get_jaxified_graph(self._reading.value_variables, [self._reading.logp])
