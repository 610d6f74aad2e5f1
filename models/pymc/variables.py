"""The hyperparameters as PyMC variables, under their own priors or a user's replacements.

Each name in results, such as `tau`, is one free variable where its entries are free and share a
prior. Otherwise each entry has a free variable of its own, and the name is a `Deterministic`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.distributions.shape_utils import change_dist_size, rv_size_is_none
from pymc.distributions.transforms import Interval
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable as Tensor

from linbayes.models.priors.correlated import Correlation
from linbayes.models.priors.hyperparameters import Hyperparameter, Scale
from linbayes.models.priors.hyperpriors import Hyperprior
from linbayes.models.priors.pymc_hyperprior import is_random, require_distribution
from linbayes.models.priors.terms import Term
from linbayes.models.problem import Problem
from linbayes.models.pymc.data import variable_name
from linbayes.models.pymc.terms import symbolic
from linbayes.models.types import Array


class HyperparameterVariables:
    """Adds the variables of the noise and of `terms` to the PyMC model that is being built."""

    def __init__(
        self,
        problem: Problem,
        terms: Sequence[Term],
        replacements: Mapping[str, Any],
        fixed_dim: str,
    ) -> None:
        self._all, self._fixed_dim = problem.hyperparameters, fixed_dim
        #: The variables that results show, by name.
        self.named: dict[str, Tensor] = {}
        #: For each free variable under our own priors, the places in θ of its entries.
        self.free: dict[str, list[int]] = {}
        self._values: dict[int, Tensor] = {}

        # In the order of results: the noise, the fixed weights, and the groupings as written.
        terms = sorted((term for term in terms if term.hyperparameters), key=lambda t: t.groupings)
        owned = problem.noise_correlations | {term: problem.places[term] for term in terms}
        places = {term: range(len(self._all))[own] for term, own in owned.items()}
        of_noise = range(len(self._all))[problem.noise_places]
        self._prefixes = dict.fromkeys(of_noise, "")
        for term in places:
            self._prefixes |= zip(places[term], symbolic(term).prefixes, strict=True)
        by_name: dict[str, list[int]] = {"sigma": []}  # even a known σ can be replaced
        for k in self._prefixes:
            by_name.setdefault(self._all[k].name, []).append(k)
        for name, own in by_name.items():
            self._add(name, own, replacements)

        #: Each term's hyperparameters, as their priors see them.
        self.of_term = {term: self._vector(own) for term, own in places.items()}
        reported = dict(self._values)
        for term in places:
            shown = symbolic(term).report(self.of_term[term])
            reported |= {k: shown[i] for i, k in enumerate(places[term]) if self._prefixes[k]}
        for name, own in by_name.items():
            if own and name not in self.named:
                stacked = pt.stack([reported[k] for k in own])
                self.named[name] = pm.Deterministic(name, stacked, dims=self._dim(own))

    def _add(self, name: str, places: list[int], replacements: Mapping[str, Any]) -> None:
        own, dim = [self._all[k] for k in places], self._dim(places)
        variable = _replaced_scale(name, replacements, dim)
        if variable is None and own:
            alike = all(_prior_key(each) == _prior_key(own[0]) for each in own)
            if alike and not any(self._prefixes[k] for k in places):
                variable, self.free[name] = _under_prior(name, own[0], dim), places
        if variable is not None:
            self.named[name] = variable
            self._values |= {k: variable[i] if dim else variable for i, k in enumerate(places)}
            return
        for k, each in zip(places, own, strict=True):
            alone = variable_name(f"{self._prefixes[k]}{each}")
            self._values[k], self.free[alone] = _under_prior(alone, each, None), [k]

    def _dim(self, places: list[int]) -> str | None:
        """The dimension along which these lie, which is added to the model if it is new."""
        if not places or (dim := self._all[places[0]].dim) is None:
            return None
        pymc_model, labels = pm.modelcontext(None), tuple(self._all[k].label for k in places)
        if pymc_model.coords.get(self._fixed_dim) == labels:
            return self._fixed_dim
        pymc_model.add_coord(dim, labels)
        return dim

    def _vector(self, places: Sequence[int]) -> Tensor:
        """A whole variable is passed as it is, which keeps the graph of a large ARD small."""
        names = {self._all[k].name for k in places}
        whole = self.named.get(names.pop()) if len(names) == 1 else None
        if whole is not None and sum(h.name == whole.name for h in self._all) == len(places) > 1:
            return whole
        return pt.stack([self._values[k] for k in places])


def _prior_key(each: Hyperparameter) -> Hyperparameter:
    return replace(each, label=None)


def _under_prior(name: str, hyperparameter: Hyperparameter, dim: str | None) -> Tensor:
    lower, upper = hyperparameter.bounds
    # Said outright, since PyMC finds no transform for a mixture or a custom density.
    transform = pm.distributions.transforms.log
    if (lower, upper) != (0, np.inf):
        transform = Interval(lower, upper if upper < np.inf else None)
    variable = _register(name, _distribution(hyperparameter), dim, default_transform=transform)
    if hyperparameter.power == 2:
        pm.Deterministic(f"{name}2", variable**2, dims=dim)
    return variable


def _distribution(hyperparameter: Hyperparameter) -> Tensor:
    """Its prior as a distribution, where `to_pymc` may give an expression."""
    match hyperparameter:
        case Scale(hyperprior=hyperprior, on_square=on_square):
            return _root_of(hyperprior) if on_square else hyperprior.to_pymc()
        case Correlation(shape=shape):
            return pm.CustomDist.dist(
                np.float64(shape),
                dist=lambda b, size: 2 * pm.Beta.dist(b, b, size=size) - 1,
                logp=lambda z, b: pm.logp(pm.Beta.dist(b, b), (1 + z) / 2) - np.log(2),
                support_point=lambda rv, *_: pt.zeros_like(rv),
                class_name="StretchedBeta",
            )
    return hyperparameter.to_pymc()


def _root_of(hyperprior: Hyperprior) -> Tensor:
    """The sd of a variance under `hyperprior`.

    The sd has to be the free variable. Given draws that lack a free variance, PyMC would predict
    with that variance drawn from its prior.
    """

    def draw(size: Tensor) -> Tensor:
        variance = hyperprior.to_pymc()
        return pt.sqrt(variance if rv_size_is_none(size) else change_dist_size(variance, size))

    return pm.CustomDist.dist(
        dist=draw,
        logp=lambda sd: pm.logp(hyperprior.to_pymc(), sd**2) + pt.log(2 * sd),
        support_point=lambda rv, _: pt.full_like(rv, pt.sqrt(support_point(hyperprior.to_pymc()))),
        class_name=f"Sqrt{type(hyperprior).__name__}",
    )


def _replaced_scale(name: str, replacements: Mapping[str, Any], dim: str | None) -> Tensor | None:
    if (square := f"{name}2") in replacements:
        variance = replaced(square, replacements[square], dim)
        return pm.Deterministic(name, pt.sqrt(variance), dims=dim)
    return replaced(name, replacements[name], dim) if name in replacements else None


def replaced(name: str, given: Any, dim: str | None) -> Tensor:
    """A function is called inside the model, so that it can add variables of its own."""
    distribution = given() if callable(given) else given
    if callable(given) and _is_expression(distribution):
        return pm.Deterministic(name, _stretched(name, distribution, dim), dims=dim)
    require_distribution(distribution, f"The replacement for {name}")
    return _register(name, distribution, dim)


def _register(name: str, distribution: Tensor, dim: str | None, **options: Any) -> Tensor:
    """A copy of an unnamed distribution as a variable of the model, stretched along `dim`."""
    pymc_model = pm.modelcontext(None)
    shape = _checked_shape(name, distribution, dim)
    size = () if distribution.owner.op.ndim_supp else shape
    dims = None if dim is None else (dim,)
    return pymc_model.register_rv(change_dist_size(distribution, size), name, dims=dims, **options)


def _checked_shape(name: str, distribution: Tensor, dim: str | None) -> tuple[int, ...]:
    """That of the variable, which a replacement must have unless it is a scalar."""
    pymc_model = pm.modelcontext(None)
    shape = () if dim is None else (len(pymc_model.coords[dim]),)
    given: Array = (
        distribution.shape.eval(mode="FAST_COMPILE") if distribution.ndim else np.empty(0)
    )
    if len(given) and tuple(given) != shape:
        raise ValueError(
            f"The distribution for {name} has shape {tuple(given.tolist())}, but {name} has shape "
            f"{shape}. Give one of that shape, or a scalar one."
        )
    return shape


def _is_expression(given: Any) -> bool:
    """Whether it is one of the model's variables or a function of them, and not a `.dist()`."""
    if not isinstance(given, Tensor):
        return False
    free = set(pm.modelcontext(None).free_RVs)
    return given in free or (not is_random(given) and not free.isdisjoint(ancestors([given])))


def _stretched(name: str, expression: Tensor, dim: str | None) -> Tensor:
    known = set(pm.modelcontext(None).free_RVs)
    if any(is_random(each) and each not in known for each in ancestors([expression], known)):
        raise ValueError(
            f"The replacement for {name} mixes the model's variables with an unnamed .dist(). Give "
            "each random part a name, as in pm.Normal('z')."
        )
    return pt.broadcast_to(expression, _checked_shape(name, expression, dim))
