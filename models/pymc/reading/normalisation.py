"""Whether each of a model's distributions integrates to 1, as its evidence needs.

A `Potential`, and a `CustomDist`'s own `logp`, count as written.
"""

from collections.abc import Iterator

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import _default_transform
from pymc.logprob.transforms import IntervalTransform
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import ancestors
from pytensor.xtensor.type import XTensorType

from linbayes.models.data.columns import listing
from linbayes.models.pymc.reading import source
from linbayes.models.pymc.reading.graphs.graph import Variable
from linbayes.models.types import Array

#: The distributions whose log density PyMC gives only up to a constant.
UP_TO_A_CONSTANT = {"CARRV": "CAR", "ICARRV": "ICAR"}

#: Those with point masses, which no integral of a density finds.
WITH_ATOMS = {"CensoredRV", "DiracDeltaRV", "_HurdleRV"}

#: A density is probed this far past the end of a transform's range, relative to that end's size.
PAST_THE_END = 1e-9


def obstacle(model: pm.Model, point: list[Array]) -> str | None:
    """The end of a sentence that begins "The evidence is not defined"."""
    parts = {rv: set(_operations([rv], set(model.basic_RVs) - {rv})) for rv in model.basic_RVs}
    if flat := [rv.name for rv in model.free_RVs if parts[rv] & {"FlatRV", "HalfFlatRV"}]:
        return f"under an improper prior, as on {listing(flat)}. Give proper priors."
    for rv, own in parts.items():
        for name in own & UP_TO_A_CONSTANT.keys():
            return (
                f"under pm.{UP_TO_A_CONSTANT[name]}, as on {rv.name!r}, whose density PyMC does "
                "not normalise. Write it as an MvNormal with that precision."
            )
    for rv in model.free_RVs:
        if parts[rv] & WITH_ATOMS:
            return (
                f"under the prior of {rv.name!r}, whose point masses are missing from its density, "
                "and so from this posterior. Write it as a function of a continuous variable."
            )
        if source.is_root(model, rv.name) and _has_density(
            model, rv.owner.inputs[-1], -PAST_THE_END, point
        ):
            return f"under the prior of {rv.name!r}, whose sd_dist must be positive and is not."
        if _is_cut_short(model, rv, point):
            return (
                f"under the prior of {rv.name!r}, which PyMC does not normalise: its transform "
                f"({model.rvs_to_transforms[rv].name}) leaves out a part of its distribution. "
                "Write the constraint as a distribution, such as pm.Truncated or a sum of positive "
                "steps."
            )
    return None


def _operations(variables: list[Variable], others: set[Variable]) -> Iterator[str]:
    """Of a variable and the distributions within it, such as a random walk's start."""
    for each in ancestors(variables, others):
        if each.owner is not None and each not in others:
            op = getattr(each.owner.op, "core_op", each.owner.op)
            yield type(op).__name__
            if isinstance(op, HasInnerGraph):
                yield from _operations(op.inner_outputs, set())


def _is_cut_short(model: pm.Model, rv: Variable, point: list[Array]) -> bool:
    """Whether the distribution has mass that its transform does not reach."""
    if (transform := model.rvs_to_transforms[rv]) is None:
        return False
    usual = type(transform) is type(_default_transform(rv.owner.op, rv))
    if usual and not isinstance(transform, IntervalTransform):
        return False
    if transform.name in ("simplex", "zerosum") and isinstance(rv.type, XTensorType):
        return False
    steps = getattr(transform, "transform_list", [transform])
    if any(getattr(step, "ndim_supp", 0) for step in steps):
        return True
    # It maps each entry onto an interval, so there must be no density just past either end.
    unconstrained = model.rvs_to_values[rv]
    ends = [
        transform.backward(0 * unconstrained + far, *rv.owner.inputs) for far in (-np.inf, np.inf)
    ]
    low, high = np.sort(source.at_point(model, ends, point), axis=0)
    with np.errstate(all="ignore"):
        past = [end + way * PAST_THE_END * (1 + abs(end)) for end, way in ((low, -1), (high, 1))]
    return any(_has_density(model, rv, x, point) for x in past)


def _has_density(model: pm.Model, rv: Variable, x: Array | float, point: list[Array]) -> bool:
    """At any entry of x."""
    logp = pm.logp(rv, source.like(rv, pt.as_tensor(np.asarray(x, float))), warn_rvs=False)
    return bool((np.isfinite(source.at_point(model, [logp], point)[0]) & np.isfinite(x)).any())
