"""Priors as plain values, and back. A default that is not filled in stays a default."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from linbayes.models.design.base import Design
from linbayes.models.prior_set import PriorSet
from linbayes.models.priors import hyperpriors
from linbayes.models.priors.correlated import LKJ
from linbayes.models.priors.fixed.overrides import Normal
from linbayes.models.priors.fixed.scaled import DefaultPrior, Standardized, Whitened
from linbayes.models.priors.fixed.weights import ARD, Conjugate, Gaussian, GPrior, Isotropic
from linbayes.models.priors.groups import GroupPriors, as_tau, tau_terms
from linbayes.models.priors.hyperparameters import Scale, read_scale
from linbayes.models.priors.hyperpriors import BuiltIn, Hyperprior
from linbayes.models.priors.structured import read_lengths

PRIORS: dict[str, Any] = {
    family.__name__: family
    for family in (Whitened, Standardized, Isotropic, ARD, Gaussian, Conjugate, GPrior, Normal, LKJ)
}
HYPERPRIORS: dict[str, Any] = {
    name: family
    for name, family in vars(hyperpriors).items()
    if isinstance(family, type) and BuiltIn in family.__mro__[1:] and not name.startswith("_")
}
FAMILIES = PRIORS | HYPERPRIORS
_SAVED: dict[str, Any] = FAMILIES | {"DefaultPrior": DefaultPrior}

_SCALE_FIELDS = ("alpha", "alpha2", "g")


def record(given: PriorSet) -> dict[str, Any]:
    """Much as the arguments of `Regression` that give these priors."""
    prior, correlations = given.weights, given.groups.correlations
    if _SAVED.get(type(prior).__name__) is not type(prior):
        raise _own_family(prior)
    arguments = {}
    for name in (field.name for field in fields(prior)):  # type: ignore[arg-type]
        value = getattr(prior, name)
        is_scale = name in _SCALE_FIELDS
        arguments[name] = _scale(read_scale(name, value)) if is_scale else _numbers(value)
    on_square = isinstance(given.sigma, Scale) and given.sigma.on_square
    return {
        "prior": {"family": type(prior).__name__, "arguments": arguments},
        "sigma2" if on_square else "sigma": _scale(given.sigma),
        "group_sd": {term: _scale(scale) for term, scale in given.groups.sds.items()},
        "group_corr": correlations and correlations.eta,
        "at_means": sorted(given.groups.at_means),
        "widened": given.widened,
        "length": {term: _scale(scale) for term, scale in given.groups.lengths.items()},
    }


def from_record(saved: dict[str, Any], design: Design) -> PriorSet:
    arguments = {
        name: _read_scale(value) if name in _SCALE_FIELDS else _read_field(name, value)
        for name, value in saved["prior"]["arguments"].items()
    }
    prior = _SAVED[saved["prior"]["family"]](**arguments)
    sigma, sigma2 = (_read_scale(saved.get(name)) for name in ("sigma", "sigma2"))
    sigma = None if design.noise.known else sigma
    if unknown := saved["group_sd"].keys() - tau_terms(design):
        raise ValueError(f"it has a prior for {min(unknown)}, which is no term")
    sds = {term: _read_tau(term, scale) for term, scale in saved["group_sd"].items()}
    eta = saved["group_corr"]
    given = {term: _read_scale(scale) for term, scale in saved.get("length", {}).items()}
    lengths = read_lengths(design.groupings, given or None)
    groups = GroupPriors(
        sds, None if eta is None else LKJ(eta), frozenset(saved["at_means"]), lengths
    )
    priors = PriorSet.read(design, prior, sigma, sigma2)
    return replace(priors, groups=groups, widened=tuple(map(str, saved["widened"])))


def _read_tau(term: str, saved: Any) -> Scale | float:
    if (scale := read_scale("group_sd", _read_scale(saved))) is None:
        raise ValueError(f"the prior of {term} is empty")
    return as_tau(term, scale) if isinstance(scale, Scale) else scale


def _scale(scale: Scale | float | None) -> Any:
    if not isinstance(scale, Scale):
        return scale
    family = scale.hyperprior
    if isinstance(family, BuiltIn) and HYPERPRIORS.get(type(family).__name__) is type(family):
        return {"family": type(family).__name__, "arguments": family.parameters}
    from linbayes.models.priors.pymc_hyperprior import PyMCHyperprior

    if isinstance(family, PyMCHyperprior):
        return {"pymc": family.record()}
    raise _own_family(family)


def _read_scale(saved: Any) -> Hyperprior | float | None:
    if not isinstance(saved, dict):
        return saved  # type: ignore[no-any-return]
    if "pymc" in saved:
        from linbayes.models.priors import pymc_hyperprior

        return pymc_hyperprior.from_record(saved["pymc"])
    return HYPERPRIORS[saved["family"]](**saved["arguments"])  # type: ignore[no-any-return]


def _read_field(name: str, saved: Any) -> Any:
    if saved is not None and name == "intercept":
        return Normal(*saved)
    if saved is not None and name == "overrides":
        return {weight: Normal(*pair) for weight, pair in saved.items()}
    return saved


def _numbers(value: Any) -> Any:
    if isinstance(value, Normal):
        return [value.mu, value.sigma]
    if isinstance(value, dict):
        return {name: _numbers(entry) for name, entry in value.items()}
    return np.asarray(value).tolist()


def _own_family(prior: Any) -> ValueError:
    return ValueError(
        f"{type(prior).__name__} is a family of your own, and a saved file holds no code. To "
        "save the fit, use a built-in family or a PyMC distribution."
    )
