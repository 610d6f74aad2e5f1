"""Older format versions, rewritten as the current one. No other module knows of them."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from linbayes.analytic.choice import SOBOL_LIMIT
from linbayes.models.data.columns import CATEGORIES, NUMBERS
from linbayes.models.design.formula.syntax.parse import parse
from linbayes.models.model import Model
from linbayes.models.priors.fixed.overrides import Normal
from linbayes.models.priors.fixed.scaled import Standardized
from linbayes.models.priors.groups import as_tau
from linbayes.models.priors.hyperparameters import Scale
from linbayes.models.priors.hyperpriors import Exponential, positive_number
from linbayes.models.statistics.factor import QRFactor
from linbayes.storage.netcdf import Variables

_TOKEN = re.compile(r"""`[^`]*`|'[^']*'|"[^"]*"|\w+|.""", re.DOTALL)


def upgraded(
    version: int,
    saved: dict[str, Any],
    variables: Variables,
    read_current: Callable[[Variables, dict[str, Any]], Model],
) -> tuple[Model, float]:
    """The model of a file's description and variables, and its tolerance."""
    saved, variables = _with_named_errors(saved, variables)
    saved = saved | {"priors": saved["priors"] | {"at_means": [], "widened": []}}
    read = partial(read_current, variables)
    if version == 1:
        # It always used a product rule, as any tolerance below this limit does.
        model, tolerance = _from_version_1(saved, read), 0.9 * SOBOL_LIMIT
    else:
        model, tolerance = read(saved), positive_number(saved["tolerance"], "its tolerance")
    # These versions widened no default, and took Standardized for every crowded design.
    used = model.priors.with_defaults(model.design, model.statistics, {})
    return replace(model, held=used), tolerance


def _with_named_errors(
    saved: dict[str, Any], variables: Variables
) -> tuple[dict[str, Any], Variables]:
    """In version 2 a time meant AR1, and every row of `parts` began with a key as AR1's."""
    if "parts" not in variables:
        return saved, variables
    design = json.loads(saved["design"])
    timed = design["noise"]["time"] is not None
    design["noise"]["errors"] = "AR1" if timed else None
    keys, counts = np.hsplit(variables["parts"], [3])
    parts = {"part_keys": keys if timed else keys[:, :1], "parts": counts}
    return saved | {"design": json.dumps(design)}, {**variables, **parts}


def _from_version_1(saved: dict[str, Any], read: Callable[[dict[str, Any]], Model]) -> Model:
    saved = _with_numeric_slopes(saved)
    model = read(
        saved
        | {
            "factor": saved["factor"] | {"unweighted_response": None},
            "priors": saved["priors"] | {"group_corr": None},
        }
    )
    factor = model.statistics
    assert isinstance(factor, QRFactor)
    has_weights = factor.log_precision != 0 or not math.isclose(factor.total_weight, factor.n)
    if has_weights or model.design.weights_column is not None:
        # Only the weighted moments were kept. No prior reads them, once all are explicit.
        model = replace(
            model, statistics=replace(factor, unweighted_response=factor.response_moments)
        )
    return _with_version_1_defaults(model)


def _with_numeric_slopes(saved: dict[str, Any]) -> dict[str, Any]:
    """Version 1 read a Categorical of numbers as numbers where it was a group term's slope."""
    design = json.loads(saved["design"])
    if "formula" not in design:
        return saved
    formula, state = parse(design["formula"], design["dot"] or (), math.inf), design["state"]
    slopes = {f for group in formula.groups for f in group.factors if f.op == "column"}
    coded = {slope for slope in slopes if state[f"kind:{slope.value}"] == CATEGORIES}
    # One that is a category among the fixed terms has to stay one there, so its slope is renamed.
    twofold = {slope for slope in coded if f"levels:{slope.text}" in state}
    state |= {f"kind:{slope.value}": NUMBERS for slope in coded - twofold}
    names = {slope.value for slope in twofold}
    design["formula"] = _slopes_as_numbers(design["formula"], names)
    sds = {_slopes_as_numbers(term, names): sd for term, sd in saved["priors"]["group_sd"].items()}
    return saved | {"design": json.dumps(design), "priors": saved["priors"] | {"group_sd": sds}}


def _slopes_as_numbers(text: str, names: set[str]) -> str:
    """A formula or a group term, with I() around each of `names` that is a factor before a bar."""
    tokens = _TOKEN.findall(text)
    # For each open bracket, where the names stand in it; None inside a function's arguments.
    brackets: list[list[int] | None] = [[]]
    for i, token in enumerate(tokens):
        if token in "({":
            is_call = token == "{" or "".join(tokens[:i]).rstrip()[-1:].isalnum()
            brackets.append(None if is_call or brackets[-1] is None else [])
        elif token in ")}":
            inner = brackets.pop()
            if inner and brackets[-1] is not None:
                brackets[-1] += inner
        elif brackets[-1] is not None and token == "|":
            for j in brackets[-1]:
                tokens[j] = f"I({tokens[j]})"
            brackets[-1] = None
        elif brackets[-1] is not None and token.strip("`") in names:
            brackets[-1].append(i)
    return "".join(tokens)


def _with_version_1_defaults(model: Model) -> Model:
    """Version 1 scaled the defaults by the sd of y, with precisions counted and with no floor.

    They become explicit priors, which hold whatever rows are added.
    """
    design, factor, priors = model.design, model.statistics, model.priors
    assert isinstance(factor, QRFactor)
    y_sd = float(factor.sd[-1])
    weights, sigma, group_sd = priors.weights, priors.sigma, dict(priors.groups.sds)
    if isinstance(weights, Standardized) and design.intercept is not None:
        weights = replace(weights, intercept=Normal(factor.mean[-1], 2.5 * y_sd))
    if sigma is None:
        mean = y_sd * math.sqrt(factor.total_weight / factor.n)
        sigma = Scale("sigma", Exponential(1 / mean))
    for grouping, (mean, squares) in zip(design.groupings, factor.slope_moments, strict=True):
        if grouping.name not in group_sd:
            spread = np.sqrt(squares / factor.total_weight) or abs(mean)
            scale = Scale("tau", Exponential(spread / y_sd))
            group_sd[grouping.name] = as_tau(grouping.name, scale)
    return replace(
        model,
        priors=replace(
            priors, weights=weights, sigma=sigma, groups=replace(priors.groups, sds=group_sd)
        ),
    )
