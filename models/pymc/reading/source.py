"""What is taken from a PyMC model itself, which is left as it is."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pymc.distributions.transforms import CholeskyCovPacked, ZeroSumTransform
from pymc.initial_point import make_initial_point_expression
from pytensor.compile import SharedVariable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType

from linbayes.models.pymc.reading.bambi import Conventions
from linbayes.models.pymc.reading.degrees import degrees_in
from linbayes.models.pymc.reading.graph import INTERPRET, Graph, Variable, interpreting
from linbayes.models.types import Array


def require_continuous(model: Any) -> None:
    if not model.free_RVs:
        raise ValueError("The model has no free variables, so it has no posterior.")
    for rv, value in zip(model.free_RVs, model.value_vars, strict=True):
        if not value.dtype.startswith("float"):
            raise ValueError(
                f"{rv.name} is discrete, and an exact posterior takes only continuous variables. "
                "Sum it out, as pm.Mixture does, or use lb.calibrate(model)."
            )
        if value.dtype != "float64":
            raise ValueError(
                f"{rv.name} is {value.dtype}, which has too few digits for an exact posterior. "
                "Build the model with pytensor.config.floatX = 'float64'."
            )


def is_random(model: Any, variables: list[Variable]) -> bool:
    """Whether they are random even given the model's own random variables."""
    return any(isinstance(v.type, RandomType) for v in ancestors(variables, model.basic_RVs))


def is_root(model: Any, name: str) -> bool:
    rv = model[name]
    return isinstance(model.rvs_to_transforms[rv], CholeskyCovPacked) and rv.ndim == 1


def sums_hold(model: Any) -> bool:
    return all(
        isinstance(model.rvs_to_transforms[rv], ZeroSumTransform)
        for rv in model.basic_RVs
        if isinstance(rv.owner.op, pm.ZeroSumNormal.rv_type)
    )


def with_data(outputs: list[Variable]) -> list[Variable]:
    """With the present data as constants, so that `pm.set_data` cannot change an answer."""
    shared = (v for v in ancestors(outputs) if isinstance(v, SharedVariable))
    data = {
        v: v.type.make_constant(v.get_value()) for v in shared if not isinstance(v.type, RandomType)
    }
    return list(clone_replace(outputs, data, rebuild_strict=False))


def without_linear_transforms(model: Any) -> Any:
    """A shallow copy. A user's transform that only shifts and scales serves a sampler alone."""
    custom = {
        rv: transform
        for rv in model.free_RVs
        if (transform := model.rvs_to_transforms[rv]) is not None
        and not type(transform).__module__.startswith("pymc.")
    }
    if not custom:
        return model
    graph = Graph(dict(zip(model.value_vars, initial_point(model), strict=True)))
    plain = object.__new__(type(model))  # copy.copy would make new variables
    vars(plain).update(vars(model))
    plain.rvs_to_values = dict(model.rvs_to_values)
    plain.rvs_to_transforms = dict(model.rvs_to_transforms)
    for rv, shown in zip(custom, with_data(model.replace_rvs_by_values(list(custom))), strict=True):
        value, shown = graph.copy(model.rvs_to_values[rv]), graph.copy(shown)
        if degrees_in([value], [shown])[shown] == 1 and graph.shape(value) == graph.shape(shown):
            plain.rvs_to_values[rv], plain.rvs_to_transforms[rv] = rv.type(rv.name), None
    return plain


def initial_point(model: Any) -> list[Array]:
    """PyMC's, with 0 for what it leaves undefined, as it does under an ordered transform."""
    expressions = make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms=model.rvs_to_transforms,
        initval_strategies={
            rv: None if isinstance(given, str) else given
            for rv, given in model.rvs_to_initial_values.items()
        },
        return_transformed=True,
    )
    with interpreting():
        try:
            point = pytensor.function([], expressions, mode=INTERPRET)()
        except NotImplementedError:  # a variable that cannot be drawn was asked for its shape
            point = pytensor.function(
                [],
                expressions,
                mode=INTERPRET.clone(optimizer="o1").including("ShapeOpt", "canonicalize"),
            )()
    return [np.where(np.isfinite(x), x, 0.0) for x in point]


def forward_transforms(
    model: Any, conventions: Conventions
) -> dict[str, tuple[Variable, dict[str, Variable]]]:
    """Each unconstrained variable, and the free variables as results show them that it needs."""
    slots = {rv: rv.type(rv.name) for rv in model.free_RVs}
    found = {}
    for rv in model.free_RVs:
        transform, value = model.rvs_to_transforms[rv], rv + conventions.shifts.get(rv.name, 0.0)
        value = value if transform is None else transform.forward(value, *rv.owner.inputs)
        (value,) = with_data([clone_replace(value, slots)])
        used = set(ancestors([value]))
        found[rv.name] = value, {v.name: slot for v, slot in slots.items() if slot in used}
    return found
