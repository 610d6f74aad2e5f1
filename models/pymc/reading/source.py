"""What is taken from a PyMC model itself, which is left as it is."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.dims.distributions.transforms import IntervalTransform as DimInterval
from pymc.distributions.continuous import FlatRV
from pymc.distributions.distribution import support_point
from pymc.distributions.transforms import CholeskyCovPacked, Interval
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.compile import SharedVariable
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor.math import variadic_add
from pytensor.tensor.random.type import RandomType
from pytensor.xtensor.type import XTensorType, as_xtensor

from linbayes.models.pymc.reading.bambi import Conventions
from linbayes.models.pymc.reading.graphs.degrees import degrees_in
from linbayes.models.pymc.reading.graphs.graph import (
    INTERPRET,
    REJECTIONS,
    Graph,
    Node,
    Variable,
    interpreting,
    is_constant,
    kind,
)
from linbayes.models.types import Array


@dataclass(frozen=True, eq=False)
class Written:
    """The model's graphs as PyTensor itself evaluates them, at one point at a time."""

    inputs: list[Variable]
    density: Variable
    shown: list[Variable]

    def logp(self, point: list[Array]) -> float:
        with interpreting():
            try:
                return float(self._density(*point))
            except REJECTIONS:
                return -np.inf

    def variables(self, point: list[Array]) -> list[Array]:
        with interpreting():
            try:
                return list(self._shown(*point))
            except REJECTIONS as error:
                raise ValueError(
                    "The model's deterministics cannot be evaluated where the posterior lies: "
                    + str(error).partition("\n")[0]
                ) from error

    @cached_property
    def _density(self) -> Any:
        # As for PyMC's samplers, a failed check gives −∞, which a switch can then discard.
        logp = rewrite_graph(
            self.density, [], dfs_rewriter(local_check_parameter_to_ninf_switch), clone=True
        )
        return pytensor.function(self.inputs, logp, mode=INTERPRET)

    @cached_property
    def _shown(self) -> Any:
        return pytensor.function(self.inputs, self.shown, mode=INTERPRET)


def at_point(model: pm.Model, expressions: list[Variable], point: list[Array]) -> list[Any]:
    """The values of expressions in the model's variables, given the unconstrained ones."""
    outputs, inputs = plain(model.replace_rvs_by_values(expressions), model.value_vars)
    graph = Graph(dict(zip(inputs, point, strict=True)), sums_hold(model))
    return [graph.value(graph.copy(each)) for each in outputs]


def require_numbers(model: pm.Model, point: list[Array]) -> None:
    """An error if a term of the log density is not finite here, and its data may be why."""
    variables = [*model.basic_RVs, *model.potentials]
    terms = model.logp(variables, sum=False)
    for variable, term, value in zip(variables, terms, at_point(model, terms, point), strict=True):
        if np.isfinite(value).all():
            continue
        if variable in model.observed_RVs:
            (y,) = at_point(model, [model.rvs_to_values[variable]], point)
            if count := np.count_nonzero(~np.isfinite(y)):
                raise ValueError(
                    f"The observed values of {variable.name} are NaN or infinite in {count:,} of "
                    f"{np.size(y):,} entries. Drop those rows. PyMC imputes a NaN only in an array "
                    "that is given straight to observed=."
                )
        for data in filter(is_constant, ancestors(plain([term], model.value_vars)[0])):
            if not _is_real(values := data.data):
                continue
            # An infinity may be a bound, so it is blamed only among numbers, and for a NaN.
            blamed = np.isfinite(values).any() and np.isnan(value).any()
            if (gaps := ~np.isfinite(values) if blamed else np.isnan(values)).any():
                raise ValueError(
                    f"{variable.name} depends on {data.name or 'an array'}, which is NaN or "
                    f"infinite in {gaps.sum():,} of {gaps.size:,} entries. Drop or fill those rows."
                )


def require_continuous(model: pm.Model) -> None:
    if not model.free_RVs:
        raise ValueError("The model has no free variables, so it has no posterior.")
    for rv, value in zip(model.free_RVs, model.value_vars, strict=True):
        if not value.dtype.startswith("float") and rv.name.endswith("_unobserved"):
            raise ValueError(
                f"{rv.name.removesuffix('_unobserved')} is discrete and has missing values, and an "
                "exact posterior takes only continuous unknowns. Drop those rows."
            )
        if not value.dtype.startswith("float"):
            raise ValueError(
                f"{rv.name} is discrete, and an exact posterior takes only continuous variables. "
                "Sum it out, as pm.Mixture does for a label, or check its sampler with "
                "lb.calibrate(model)."
            )
        if value.dtype != "float64":
            raise ValueError(
                f"{rv.name} is {value.dtype}, which has too few digits for an exact posterior. "
                "Build the model with pytensor.config.floatX = 'float64'."
            )


def log_densities(model: pm.Model, terms: list[Variable]) -> list[Variable]:
    """The whole model's, and then each free variable's own, from those of all its entries."""
    terms = [(term.values if _has_dims(term) else term).sum() for term in terms]
    return [variadic_add(*terms), *terms[: len(model.free_RVs)]]


def stay_random(model: pm.Model, variables: list[Variable]) -> bool:
    """Whether they are random even given the model's own random variables."""
    return any(isinstance(v.type, RandomType) for v in ancestors(variables, model.basic_RVs))


def used_by_value(expressions: list[Variable], blockers: list[Variable]) -> set[Variable]:
    """Their ancestors, less those that give only a shape."""
    shapes = (
        v for v in ancestors(expressions) if v.owner and kind(v.owner) in ("Shape", "Shape_i")
    )
    return set(ancestors(expressions, [*blockers, *shapes]))


def is_root(model: pm.Model, name: str) -> bool:
    rv = model[name]
    return isinstance(model.rvs_to_transforms[rv], CholeskyCovPacked) and rv.ndim == 1


def sums_hold(model: pm.Model) -> bool:
    return all(
        _transform_name(model, rv) == "ZeroSumTransform"
        for rv in model.basic_RVs
        if "ZeroSumNormal" in type(getattr(rv.owner.op, "core_op", rv.owner.op)).__name__
    )


def plain(
    outputs: list[Variable], inputs: list[Variable], held: Mapping[Variable, Variable] = {}
) -> tuple[list[Variable], list[Variable]]:
    """Both as tensors with no named dims. The present data become constants, so that
    `pm.set_data` cannot change an answer; but some may be `held` at other constants."""
    shared = (v for v in ancestors(outputs) if isinstance(v, SharedVariable))
    swaps = {v: held.get(v, _frozen(v)) for v in shared if not isinstance(v.type, RandomType)}
    tensors = {v: pt.tensor(v.name, shape=v.type.shape) for v in inputs if _has_dims(v)}
    swaps |= {v: as_xtensor(tensor, v.dims) for v, tensor in tensors.items()}
    outputs = clone_replace(
        [v.values if _has_dims(v) else v for v in outputs], swaps, rebuild_strict=False
    )
    steps = ["lower_xtensor"] * any(map(_has_dims, ancestors(outputs)))
    if steps or any(_reduces_a_number(v.owner) for v in ancestors(outputs) if v.owner):
        skipping = dfs_rewriter(node_rewriter([pt.elemwise.CAReduce])(_skip_reducing_a_number))
        outputs = rewrite_graph(outputs, steps, skipping)
    return list(outputs), [tensors.get(v, v) for v in inputs]


def lowered(variable: Variable) -> Variable:
    """As a tensor with no named dims, whose data can still be replaced."""
    if not _has_dims(variable):
        return variable
    return rewrite_graph(variable.values, ["lower_xtensor"], clone=True)


def like(rv: Variable, tensor: Variable) -> Variable:
    """The tensor, with the variable's named dims if it has any."""
    return as_xtensor(tensor, rv.dims) if _has_dims(rv) else tensor


def as_it_stands(model: pm.Model) -> pm.Model:
    """A shallow copy, which later variables do not reach."""
    other = object.__new__(type(model))  # copy.copy would make new variables
    for name, own in vars(model).items():
        kinds = [plain for plain in (list, dict) if isinstance(own, plain)]
        vars(other)[name] = kinds[0](own) if kinds else own
    return other


def held_data(model: pm.Model) -> dict[Variable, Variable]:
    """Each `pm.Data`, and each length of a dimension, as a constant with its present value."""
    variables = [*model.named_vars.values(), *model.rvs_to_values.values()]
    shared = (v for v in ancestors(variables) if isinstance(v, SharedVariable))
    return {v: _frozen(v) for v in shared if not isinstance(v.type, RandomType)}


def with_plain_transforms(model: pm.Model) -> pm.Model:
    """A shallow copy, without the transforms that serve a sampler alone.

    A user's own that only shifts and scales is dropped. An angle's, under which the density repeats
    for ever, gives way to an interval.
    """
    swaps: dict[Variable, Any] = {
        rv: (DimInterval if _has_dims(rv) else Interval)(-np.pi, np.pi)
        for rv in model.free_RVs
        if _transform_name(model, rv) == "CircularTransform"
    }
    custom = [
        rv
        for rv in model.free_RVs
        if (transform := model.rvs_to_transforms[rv]) is not None
        and not type(transform).__module__.startswith("pymc.")
    ]
    if custom:
        outputs, inputs = plain(model.replace_rvs_by_values(custom), model.value_vars)
        graph = Graph(dict(zip(inputs, initial_point(model), strict=True)))
        for rv, shown in zip(custom, map(graph.copy, outputs), strict=True):
            value = graph.copy(inputs[model.free_RVs.index(rv)])
            is_linear = degrees_in([value], [shown])[shown] == 1
            if is_linear and graph.shape(value) == graph.shape(shown):
                swaps[rv] = None
    if not swaps:
        return model
    other = as_it_stands(model)
    other.rvs_to_transforms = dict(model.rvs_to_transforms) | swaps
    other.rvs_to_values = dict(model.rvs_to_values) | {
        rv: rv.type(rv.name + "_interval__" * (new is not None)) for rv, new in swaps.items()
    }
    return other


def initial_point(model: pm.Model) -> list[Array]:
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
    expressions = plain(expressions, [])[0]
    # A flat start of a series cannot be drawn, and gives no more than its shape.
    flat = (v for v in ancestors(expressions) if v.owner and isinstance(v.owner.op, FlatRV))
    points = {v: support_point(v) for v in flat if not isinstance(v.type, RandomType)}
    expressions = clone_replace(expressions, points, rebuild_strict=False)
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
    model: pm.Model, conventions: Conventions
) -> dict[str, tuple[Variable, dict[str, Variable]]]:
    """Each unconstrained variable, and the free variables as results show them that it needs."""
    slots = {rv: rv.type(rv.name) for rv in model.free_RVs}
    found = {}
    for rv in model.free_RVs:
        transform, value = model.rvs_to_transforms[rv], rv + conventions.shifts.get(rv.name, 0.0)
        value = value if transform is None else transform.forward(value, *rv.owner.inputs)
        (value,), inputs = plain([clone_replace(value, slots)], list(slots.values()))
        used = set(ancestors([value]))
        found[rv.name] = value, {slot.name: slot for slot in inputs if slot in used}
    return found


def _frozen(shared: Variable) -> Variable:
    """`pm.set_data` masks a NaN, and NumPy would then leave it out of sums."""
    value = shared.get_value()
    value = np.ma.filled(value, np.nan) if _is_real(value) else value
    return shared.type.make_constant(value, shared.name)


def _is_real(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def _transform_name(model: pm.Model, rv: Variable) -> str:
    """`pymc.dims` has classes of its own, under the same names."""
    return type(model.rvs_to_transforms[rv]).__name__


def _has_dims(variable: Variable) -> bool:
    return isinstance(variable.type, XTensorType)


def _reduces_a_number(node: Node) -> bool:
    """Along an axis that it lacks, as pm.CAR does. Only PyTensor's compilers can run that."""
    return isinstance(node.op, pt.elemwise.CAReduce) and node.op.axis and not node.inputs[0].ndim


def _skip_reducing_a_number(_: Any, node: Node) -> list[Variable] | None:
    return [node.inputs[0].astype(node.outputs[0].dtype)] if _reduces_a_number(node) else None
