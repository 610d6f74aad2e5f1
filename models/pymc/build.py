"""The textbook PyMC model on the raw rows. It takes the prior's numbers, and no closed form."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.distributions.shape_utils import change_dist_size, rv_size_is_none
from pymc.distributions.transforms import Interval

from linbayes.models.likelihood_marks import OWN_LIKELIHOOD
from linbayes.models.model import Model
from linbayes.models.priors.hyperparameters import Scale
from linbayes.models.priors.hyperpriors import Hyperprior
from linbayes.models.priors.noise import ConstantNoise
from linbayes.models.pymc.hyperprior import require_distribution
from linbayes.models.pymc.weights import WeightPrior
from linbayes.models.types import Array


def to_pymc(model: Model, likelihood: bool, replacements: Mapping[str, Any]) -> Any:
    """y ~ Normal(X·w + group effects + offset, σ / √weights), with the priors of `model`."""
    _check_replacements(model, replacements)
    batches = list(model.batches("to_pymc()"))
    design, factor = model.design, model.statistics
    coords = {"obs": np.arange(factor.n_rows), "coef": design.coef_names}
    fixed_dim = "fixed_coef" if design.groupings else "coef"
    coords[fixed_dim] = design.names

    def data(name: str, parts: Sequence[Any], dims: Any = "obs", absent: float = 1.0) -> Any:
        """A column of all the batches, or `absent` if none of them has it."""
        if all(part is None for part in parts):
            return absent
        filled = (
            np.full(len(batch), absent) if part is None else part
            for batch, part in zip(batches, parts, strict=True)
        )
        return pm.Data(_variable_name(name), np.concatenate(list(filled)), dims=dims)

    with pm.Model(coords=coords) as pymc_model:
        X = data("X", [batch.X for batch in batches], ("obs", fixed_dim))
        observed = data("y_observed", [batch.observed for batch in batches])
        weights = data("weights", [batch.weights for batch in batches])
        counts = data("counts", [batch.counts for batch in batches])

        sigma, scales = _scales(model, replacements, fixed_dim)
        w = _weights(model, replacements, sigma, scales)
        mu = X @ w[: design.width] if design.groupings else X @ w
        for i, grouping in enumerate(design.groupings):
            columns = [batch.groups[i] for batch in batches]
            level = data(f"level[{grouping.name}]", [column.codes for column in columns])
            value = data(f"value[{grouping.name}]", [column.values for column in columns])
            start = factor.group_positions(i)[0]
            mu = mu + w[start : start + len(grouping.levels)][level] * value

        if design.offsets:
            mu = mu + data("offset", [batch.offset for batch in batches])

        if not likelihood:
            pm.Data(OWN_LIKELIHOOD, 1)
            pm.Deterministic("mu", mu, dims="obs")
            return pymc_model
        noise = sigma / weights**0.5
        pm.Normal("y", mu, noise, observed=observed, shape=X.shape[0], dims="obs")
        if "counts" in pymc_model.named_vars:
            each = pm.logp(pm.Normal.dist(mu, noise), observed)
            pm.Potential("repeats", ((counts - 1) * each).sum())
    return pymc_model


def _check_replacements(model: Model, replacements: Mapping[str, Any]) -> None:
    names = {"w", "sigma", *(scale.name for scale in model.problem.hyperparameters)}
    if "w" in replacements:  # these are the scales of the prior that goes
        names -= {"alpha", "g"}
    names |= {f"{name}2" for name in names & {"sigma", "alpha"}}
    for name in replacements:
        if name not in names:
            raise ValueError(
                f"There is no variable {name!r} to replace; this model has "
                f"{', '.join(sorted(names))}. A scale is a variable only under a hyperprior."
            )
        if f"{name}2" in replacements:
            raise ValueError(f"Replace {name} or {name}2, but not both.")


def _scales(
    model: Model, replacements: Mapping[str, Any], fixed_dim: str
) -> tuple[Any, dict[str, Any]]:
    """σ, and the other unknown scales by their printed names."""
    prior = model.problem
    sigma = _replaced_scale("sigma", replacements, None)
    assert isinstance(prior.noise, ConstantNoise)
    if sigma is None and isinstance(prior.noise.sigma, Scale):
        sigma = _under_hyperprior("sigma", prior.noise.sigma, None)
    elif sigma is None:
        sigma = pm.Data("sigma", prior.noise.sigma)

    found: dict[str, Any] = {}
    terms = [grouping.name for grouping in model.design.groupings]
    for name in ("tau",) if "w" in replacements else ("alpha", "g", "tau"):
        scales = [
            scale
            for scale in prior.hyperparameters
            if isinstance(scale, Scale) and scale.name == name
        ]
        if not scales:
            continue
        dim = None if scales[0].label is None else fixed_dim
        if name == "tau":
            scales.sort(key=lambda scale: terms.index(str(scale.label)))
            dim = "group"
            pm.modelcontext(None).add_coord(dim, [scale.label for scale in scales])
        variable = _replaced_scale(name, replacements, dim)
        if variable is None and all(s.hyperprior == scales[0].hyperprior for s in scales):
            variable = _under_hyperprior(name, scales[0], dim)
        elif variable is None:
            each = [_under_hyperprior(_variable_name(str(s)), s, None) for s in scales]
            variable = pm.Deterministic(name, pt.stack(each), dims=dim)
        found |= {str(s): variable if dim is None else variable[k] for k, s in enumerate(scales)}
        found[name] = variable
    return sigma, found


def _under_hyperprior(name: str, scale: Scale, dim: str | None) -> Any:
    lower, upper = scale.bounds
    # Said outright, since PyMC finds no transform for a mixture or a custom density.
    transform = pm.distributions.transforms.log
    if lower > 0 or upper < np.inf:
        transform = Interval(lower, upper if upper < np.inf else None)
    distribution = _root_of(scale.hyperprior) if scale.on_square else scale.hyperprior.to_pymc()
    variable = _register(name, distribution, dim, default_transform=transform)
    if scale.on_square:
        pm.Deterministic(f"{name}2", variable**2, dims=dim)
    return variable


def _root_of(hyperprior: Hyperprior) -> Any:
    """The sd of a variance under `hyperprior`.

    The sd has to be the free variable. Given draws that lack a free variance, PyMC would predict
    with that variance drawn from its prior.
    """

    def draw(size: Any) -> Any:
        variance = hyperprior.to_pymc()
        return pt.sqrt(variance if rv_size_is_none(size) else change_dist_size(variance, size))

    return pm.CustomDist.dist(
        dist=draw,
        logp=lambda sd: pm.logp(hyperprior.to_pymc(), sd**2) + pt.log(2 * sd),
        support_point=lambda rv, _: pt.full_like(rv, pt.sqrt(support_point(hyperprior.to_pymc()))),
        class_name=f"Sqrt{type(hyperprior).__name__}",
    )


def _replaced_scale(name: str, replacements: Mapping[str, Any], dim: str | None) -> Any:
    if (square := f"{name}2") in replacements:
        variance = _replaced(square, replacements[square], dim)
        return pm.Deterministic(name, pt.sqrt(variance), dims=dim)
    return _replaced(name, replacements[name], dim) if name in replacements else None


def _weights(
    model: Model, replacements: Mapping[str, Any], sigma: Any, scales: Mapping[str, Any]
) -> Any:
    design = model.design
    if "w" not in replacements:
        return WeightPrior(model).variable("w", "coef", sigma, scales)
    if not design.groupings:
        return _replaced("w", replacements["w"], "coef")
    pm.modelcontext(None).add_coord("effect", design.coef_names[design.width :])
    fixed = _replaced("w_fixed", replacements["w"], "fixed_coef")
    effects = WeightPrior(model, first=design.width).variable("w_group", "effect", sigma, scales)
    return pm.Deterministic("w", pt.concatenate([fixed, effects]), dims="coef")


def _replaced(name: str, given: Any, dim: str | None) -> Any:
    """A function is called inside the model, so that it can add variables of its own."""
    distribution = given() if callable(given) else given
    require_distribution(distribution, f"The replacement for {name}")
    return _register(name, distribution, dim)


def _register(name: str, distribution: Any, dim: str | None, **options: Any) -> Any:
    """A copy of an unnamed distribution as a variable of the model, stretched along `dim`."""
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
    size = () if distribution.owner.op.ndim_supp else shape
    dims = None if dim is None else (dim,)
    return pymc_model.register_rv(change_dist_size(distribution, size), name, dims=dims, **options)


def _variable_name(name: str) -> str:
    """A slash would start a group in a netCDF file."""
    return name.replace("/", "÷")
