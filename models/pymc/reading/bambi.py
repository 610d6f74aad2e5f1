"""A Bambi model as its PyMC model, and how its draws differ from that one's."""

import copy
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from linbayes.models.pymc.reading.graphs.graph import Variable


class Conventions(NamedTuple):
    hidden: frozenset[str] = frozenset()
    """The variables that results leave out."""
    shifts: Mapping[str, Variable] = {}
    """What is subtracted from a variable before results show it."""


def unwrap(model: Any) -> tuple[pm.Model, Conventions]:
    """Bambi leaves out offsets and each row's parameters, and moves intercepts to the origin."""
    from bambi.utils import get_aliased_name

    if not model.built:
        model = copy.copy(model)
        # Within the user's `with` block, it would become a part of their model.
        inside = pm.Model.get_context(error_if_none=False) is not None
        with pm.Model(model=None) if inside else nullcontext():
            model.build()
    inner, shifts = model.backend.model, {}
    for built in model.backend.distributional_components.values():
        own = built.component
        if own.intercept_term and own.common_terms and model.center_predictors:
            terms = [inner[get_aliased_name(term)] for term in own.common_terms.values()]
            name = get_aliased_name(own.intercept_term)
            # A categorical response has an intercept, and a column of slopes, for each level.
            slopes = pt.concatenate([pt.atleast_Nd(term, n=inner[name].ndim + 1) for term in terms])
            means = np.mean(built.design_matrix_without_intercept, axis=0)
            shifts[name] = pt.dot(means, slopes)
    dims = inner.named_vars_to_dims
    hidden = [n for n in inner.named_vars if n.endswith("_offset") or "__obs__" in dims.get(n, ())]
    return inner, Conventions(frozenset(hidden), shifts)
