"""The textbook PyMC model. Its density takes the prior's numbers, and no closed form.

y = X·w[fixed] + Σ value · w[effects][level] + offset + noise
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable as Tensor
from scipy import sparse

from linbayes.models.data.batch import concatenate
from linbayes.models.model import Model
from linbayes.models.noise.base import Noise, Tensors
from linbayes.models.priors.terms import Term
from linbayes.models.problem import Problem
from linbayes.models.pymc.data import OWN_LIKELIHOOD, columns_of, variable_name
from linbayes.models.pymc.stages import Plan, centred_products, plan
from linbayes.models.pymc.terms import symbolic
from linbayes.models.pymc.variables import HyperparameterVariables, replaced
from linbayes.models.pymc.weights import WeightPrior, departure
from linbayes.models.statistics.factor import PartKinds


class Built(NamedTuple):
    model: pm.Model
    free: dict[str, list[int]]
    """For each free variable but `w`, the places in θ of its entries."""


def on_rows(model: Model, likelihood: bool, replacements: Mapping[str, Any]) -> Built:
    """With the rows as `pm.Data`. Without the `likelihood`, it stops at their mean."""
    problem, design = _with_replacements(model.problem, replacements), model.design
    with _empty(model) as pymc_model:
        rows = _rows(model)
        stages, numbers = plan(problem, fixed_apart="w" in replacements)
        constants = {name: pt.as_tensor(value) for name, value in numbers.items()}
        w, named, free = _priors(model, problem, Plan(stages, constants), likelihood, replacements)

        mu = rows["X"] @ (w[: design.width] if design.groupings else w)
        for i, grouping in enumerate(design.groupings):
            start = model.statistics.group_positions(i)[0]
            effects = w[start : start + len(grouping.levels)][rows[f"level[{grouping.name}]"]]
            mu = mu + effects * rows.get(f"value[{grouping.name}]", 1.0)
        if "offset" in rows:
            mu = mu + rows["offset"]

        if likelihood:
            _observe(problem.noise, named, mu, rows)
        else:
            pm.Data(OWN_LIKELIHOOD, 1)
            pm.Deterministic("mu", mu, dims="obs")
    return Built(pymc_model, free)


def statistics_plan(problem: Problem) -> Plan:
    """The stages, with every number that `on_statistics` takes from the data."""
    stages, numbers = plan(problem)
    rows, borders, among = zip(
        *(centred_products(problem, part) for part in problem.statistics.parts), strict=True
    )
    height, upper = (
        max(map(len, rows)),
        sparse.triu(sum(map(abs, among[1:]), abs(among[0]))).tocoo(),
    )
    i, j = (each.astype(np.intp) for each in upper.coords)
    numbers |= problem.statistics.kinds._asdict() | {
        "rows": np.vstack([np.pad(each, ((0, height - len(each)), (0, 0))) for each in rows]),
        "border": np.vstack(borders),
    }
    if len(i):
        entries = np.array([each[i, j] for each in among]) * np.where(i == j, 1, 2)
        numbers |= {"i": i, "j": j, "among": entries}
    return Plan(stages, numbers)


def on_statistics(model: Model, planned: Plan) -> Built:
    """The same posterior at a cost that is free of the number of rows.

    The numbers are shared variables under their own names, so a compiled model takes others.
    """
    problem, n_fixed = model.problem, model.statistics.n_fixed
    held = {k: pytensor.shared(v, k, shape=v.shape) for k, v in planned.numbers.items()}
    with _empty(model) as pymc_model:
        w, named, free = _priors(model, problem, Plan(planned.stages, held), True, {})
        v, parts = departure(problem, w), len(problem.statistics.parts)
        fixed, effects = pt.concatenate([[-1.0], v[:n_fixed]]), v[n_fixed:]
        squares = ((held["rows"] @ fixed) ** 2).reshape((parts, -1)).sum(axis=1)
        if "among" in held:
            squares += 2 * (held["border"] @ fixed).reshape((parts, -1)) @ effects
            squares += held["among"] @ (effects[held["i"]] * effects[held["j"]])
        kinds = PartKinds(held["keys"], held["n"])
        pm.Potential("likelihood", problem.noise.pymc_log_likelihood(named, squares, kinds))
    return Built(pymc_model, free)


def _observe(noise: Noise, named: Tensors, mu: Tensor, rows: Tensors) -> None:
    """Add the likelihood of the rows."""
    (mean, sd), observed = noise.pymc_given_earlier(named, mu, rows), rows["y_observed"]
    pm.Normal("y", mean, sd, observed=observed, shape=rows["X"].shape[0], dims="obs")
    if "counts" in rows:
        each = pm.logp(pm.Normal.dist(mean, sd), observed)
        pm.Potential("repeats", ((rows["counts"] - 1) * each).sum())


def _fixed_dim(model: Model) -> str:
    return "fixed_coef" if model.design.groupings else "coef"


def _empty(model: Model) -> pm.Model:
    return pm.Model(coords={"coef": model.design.coef_names, _fixed_dim(model): model.design.names})


def _rows(model: Model) -> dict[str, Tensor]:
    """The columns, as data along `obs`. That has no labels, so `pm.set_data` needs no new ones."""
    pm.modelcontext(None).add_coord("obs", length=model.statistics.n_rows)
    dims, rows = ("obs", _fixed_dim(model)), concatenate(list(model.batches("to_pymc()")))
    columns = columns_of(model.design, rows) | model.problem.noise.pymc_columns(rows)
    return {
        name: pm.Data(variable_name(name), column, dims=dims[: column.ndim])
        for name, column in columns.items()
    }


def _priors(
    model: Model, problem: Problem, planned: Plan, likelihood: bool, replacements: Mapping[str, Any]
) -> tuple[Tensor, Tensors, dict[str, list[int]]]:
    """Add `w` and the hyperparameters. Gives those by name, and where the free ones lie in θ."""
    design, (stages, numbers) = model.design, planned
    terms = _kept_terms(problem, replacements)
    variables = HyperparameterVariables(problem, terms, replacements, _fixed_dim(model))
    named = dict(variables.named)
    if "sigma" not in named:
        named["sigma"] = pm.Data("sigma", model.priors.sigma)
    sigma = pt.exp(pt.log(named["sigma"]).mean()) if named["sigma"].ndim else named["sigma"]
    # Under another likelihood σ may mean something else, so the coordinates do not follow it.
    follows = likelihood and any(term.hyperparameters for term in terms)
    needed = follows or any(term.relative_to_sigma for term in terms)
    given = sigma if needed else numbers["rough sigma"], variables.of_term

    if "w" not in replacements:
        w = WeightPrior(problem, stages, numbers).variable("w", "coef", *given)
    elif not design.groupings:
        w = replaced("w", replacements["w"], "coef")
    else:
        pm.modelcontext(None).add_coord("effect", design.coef_names[design.width :])
        fixed = replaced("w_fixed", replacements["w"], "fixed_coef")
        effects = WeightPrior(problem, stages, numbers, fixed).variable("w_group", "effect", *given)
        w = pm.Deterministic("w", pt.concatenate([fixed, effects]), dims="coef")
    return w, named, variables.free


def _kept_terms(problem: Problem, replacements: Mapping[str, Any]) -> list[Term]:
    """A new prior on the fixed weights takes the scales of the old one with it."""
    return [term for term in problem.terms if term.groupings or "w" not in replacements]


def _with_replacements(problem: Problem, replacements: Mapping[str, Any]) -> Problem:
    """Check their names. A term whose scales are replaced takes them as written."""
    if "w" in replacements and any(term.penalty for term in problem.terms):
        raise ValueError(
            "Replacing w would drop the smooths' penalty. Give Regression a prior=, or replace tau."
        )
    terms = _kept_terms(problem, replacements)
    names = {"w", "sigma", *(each.name for each in problem.noise.hyperparameters)}
    names |= {each.name for term in terms for each in term.hyperparameters}
    names -= {"corr"}  # its entries must form a correlation matrix
    names |= {f"{name}2" for name in names & {"sigma", "alpha"}}
    for name in replacements:
        if name not in names:
            raise ValueError(
                f"There is no variable {name!r} to replace; this model has "
                f"{', '.join(sorted(names))}. A scale is a variable only under a hyperprior."
            )
        if f"{name}2" in replacements:
            raise ValueError(f"Replace {name} or {name}2, but not both.")

    def taken(term: Term) -> Term:
        mine = any(each.name in replacements for each in term.hyperparameters)
        return symbolic(term).as_written() if mine else term

    return replace(problem, terms=tuple(map(taken, problem.terms)))
