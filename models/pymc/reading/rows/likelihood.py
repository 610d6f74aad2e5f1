"""An observed variable as a family and its parameters, whatever number of rows it was given."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.tensor.random.op import RandomVariable

from linbayes.models.pymc.reading import source
from linbayes.models.pymc.reading.graphs.graph import INTERPRET, Variable, interpreting
from linbayes.models.pymc.reading.refusals import family
from linbayes.models.types import Array

#: Of the families that are centred on one of their parameters, its place.
LOCATIONS = {"Normal": 0, "StudentT": 1, "Laplace": 0, "Logistic": 0, "Poisson": 0, "Bernoulli": 0}


@dataclass(frozen=True, eq=False)
class Likelihood:
    family: str
    op: Any
    parameters: "list[Likelihood | Variable]"
    """Expressions in the model's value variables, or a distribution such as a censored one's."""

    @classmethod
    def of(cls, model: pm.Model, observed: Variable) -> "Likelihood | None":
        """None if PyMC cannot build it again from its parameters."""
        others = {rv: value for rv, value in model.rvs_to_values.items() if rv is not observed}
        (own,) = replace_rvs_by_values(
            [observed], rvs_to_values=others, rvs_to_transforms=model.rvs_to_transforms
        )
        return cls._taken_apart(source.lowered(own))

    @classmethod
    def _taken_apart(cls, rv: Variable) -> "Likelihood | None":
        op = rv.owner.op
        symbolic = hasattr(op, "rv_op") and getattr(op, "extended_signature", None)
        if not (symbolic or isinstance(op, RandomVariable)):
            return None
        parameters = [
            cls._taken_apart(each) if _is_random(each) else each
            for each in op.dist_params(rv.owner)
        ]
        return None if any(each is None for each in parameters) else cls(family(rv), op, parameters)

    @property
    def leaves(self) -> list[Variable]:
        """Its parameters, with those of an inner distribution in that one's place."""
        return [
            leaf
            for each in self.parameters
            for leaf in (each.leaves if isinstance(each, Likelihood) else [each])
        ]

    @property
    def location(self) -> Variable | None:
        """That of a censored variable is of its value before censoring."""
        if self.family == "censored" and isinstance(inner := self.parameters[0], Likelihood):
            return inner.location
        return self.parameters[LOCATIONS[self.family]] if self.family in LOCATIONS else None

    @property
    def has_categories(self) -> bool:
        """Whether a draw of it picks one, as a mixture's does."""
        inner = (each.has_categories for each in self.parameters if isinstance(each, Likelihood))
        return self.family in ("Categorical", "a Mixture", "a hurdle mixture") or any(inner)

    def shape(self, leaves: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
        """The least that has room for leaves of these shapes."""
        pairs = zip(leaves, self.own_axes(), strict=True)
        return np.broadcast_shapes(*(shape[: len(shape) - own] for shape, own in pairs))

    def log_density(self, y: Array) -> Variable:
        """Of each entry of y."""
        return pm.logp(self.built(iter(self.leaves), None), y)

    def draw(
        self, leaves: Sequence[Array], shape: tuple[int, ...], rng: np.random.Generator
    ) -> Array:
        """A value of this shape at each point, from the leaves' values along a first axis."""
        aligned = (
            pt.constant(np.expand_dims(x, tuple(range(1, 2 + len(shape) + own - x.ndim))))
            for x, own in zip(leaves, self.own_axes(), strict=True)
        )
        rv = self.built(aligned, (max(map(len, leaves)), *shape))
        with interpreting():
            return np.asarray(pm.draw(rv, random_seed=rng, mode=INTERPRET), dtype=float)

    def own_axes(self) -> Iterator[int]:
        """For each leaf, how many of its last axes are not of rows, as a mixture's weights are."""
        for each, count in zip(self.parameters, self.op.ndims_params, strict=True):
            inner = each.own_axes() if isinstance(each, Likelihood) else [0]
            yield from (count + own for own in inner)

    def built(self, leaves: Iterator[Variable], size: tuple[int, ...] | None) -> Variable:
        """A random variable with these in place of its own leaves."""
        parameters = [
            each.built(leaves, None) if isinstance(each, Likelihood) else next(leaves)
            for each in self.parameters
        ]
        if isinstance(self.op, SymbolicRandomVariable):
            return self.op.rebuild_rv(*parameters, size=size)
        generator = pytensor.shared(np.random.default_rng())  # `pm.draw` seeds it
        return self.op.make_node(generator, size, *parameters).default_output()


def _is_random(variable: Variable) -> bool:
    kinds = RandomVariable | SymbolicRandomVariable
    return variable.owner is not None and isinstance(variable.owner.op, kinds)
