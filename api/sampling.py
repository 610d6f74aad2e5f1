"""NUTS for a `Regression`, with the draws labelled for ArviZ."""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import nutpie
import xarray as xr

from linbayes.analytic.gaussian.spectral.chain import Conditional
from linbayes.analytic.rules.choice import within_quadrature
from linbayes.analytic.rules.density import ScaleDensity
from linbayes.flags import require_flags
from linbayes.inference.density import HALF_LOG_2PI, WeightsPrior, log_sigma
from linbayes.inference.sampling.nuts import SamplingWarning, Settings, run
from linbayes.inference.sampling.run import Sampled, sample_collapsed, sample_joint
from linbayes.inference.sampling.start import rough_log_scales
from linbayes.inference.scaled_rows import ScaledRows
from linbayes.inference.simulation.coverage import observations
from linbayes.inference.simulation.monte_carlo import mean_responses
from linbayes.inference.validation.standard_errors import average
from linbayes.models.data.batch import Array, Batch
from linbayes.models.model import Model
from linbayes.models.priors.terms import Blocks
from linbayes.results.posterior import Seed, require_counts

if TYPE_CHECKING:
    from linbayes.regression import Regression

#: The most numbers, 4 GB of them, in a group with one for each draw and observation.
MAX_POINTWISE = 500_000_000

#: `observed_data` comes unasked only if a second pass over this many entries of X finds it.
CHEAP_ENTRIES = 200_000

#: NUTS needs a few draws for each effective one. With this many, it is stuck somewhere.
STUCK_TIME = 25


def sample(
    regression: "Regression",
    draws: int,
    *,
    chains: int,
    tune: int | None,
    seed: Seed,
    form: str,
    progress: bool | None,
    log_likelihood: bool,
    log_prior: bool,
    posterior_predictive: bool,
) -> xr.DataTree:
    """See `Regression.sample`."""
    require_counts(draws=draws, chains=chains, **({} if tune is None else {"tune": tune}))
    asked = {"log_likelihood": log_likelihood, "posterior_predictive": posterior_predictive}
    require_flags(**asked, log_prior=log_prior, progress=progress is None or progress)
    if form not in ("tuned", "textbook"):
        raise ValueError(f'form must be "tuned" or "textbook", not {form!r}.')
    model, rng = regression._model, np.random.default_rng(seed)
    # Before the sampling, which would be wasted if the rows are absent.
    if log_likelihood or posterior_predictive:
        option = "log_likelihood" if log_likelihood else "posterior_predictive"
        rows = _observations(model, f"{option}=True", draws * chains)
    else:
        rows = _observations_if_cheap(model)

    settings = Settings(int(draws), int(chains), None if tune is None else int(tune), progress)
    w, t, statistics = _run(regression, form, settings, rng)
    _warn_of_trouble(model.prior, t.reshape(chains, draws, -1), statistics["diverging"])

    leading = {"chain": np.arange(chains), "draw": np.arange(draws)}

    def shaped(values: Array) -> Array:
        return values.reshape(chains, draws, *values.shape[1:])

    def labelled(w: Array, scales: Array) -> xr.Dataset:
        return regression._labels.dataset(shaped(w), shaped(scales), leading)

    attrs = {"inference_library": "nutpie", "inference_library_version": nutpie.__version__}
    with np.errstate(over="ignore"):
        groups = {"posterior": labelled(w, np.exp(t)).assign_attrs(attrs)}
    by_draw = {name: (tuple(leading), values) for name, values in statistics.items()}
    groups["sample_stats"] = xr.Dataset(by_draw, leading, attrs)
    if log_prior:
        of_weights = tuple(leading), shaped(_log_prior_of_weights(model.prior, w, t))
        groups["log_prior"] = labelled(w, _log_hyperpriors(model, t)).assign(w=of_weights)
    if rows:
        y = np.concatenate([batch.observed for batch in rows])
        obs = {"obs": np.arange(len(y))}
        groups["observed_data"] = xr.Dataset({"y": ("obs", y)}, obs)
        for name in filter(asked.get, asked):
            noise = rng if name == "posterior_predictive" else None
            values = shaped(_pointwise(model, rows, w, t, noise))
            groups[name] = xr.Dataset({"y": ((*leading, "obs"), values)}, leading | obs)
    return xr.DataTree(children={name: xr.DataTree(group) for name, group in groups.items()})


def _run(regression: "Regression", form: str, settings: Settings, rng: Any) -> Sampled:
    factor, prior = regression._model.factor, regression._model.prior
    if form == "tuned" and within_quadrature(prior):
        return sample_joint(factor, prior, regression._exact.scales, settings, rng)
    # NUTS would wander over an improper posterior without a word. This raises.
    ScaleDensity(Conditional(factor, prior)).slow_rays  # noqa: B018
    if form == "tuned":
        return sample_collapsed(factor, prior, settings, rng)
    return _run_textbook(regression, settings, rng)


def _warn_of_trouble(prior: Blocks, t: Array, diverging: Array) -> None:
    """From the logs of the scales, shaped (chain, draw, scale)."""
    troubles = []
    if count := np.count_nonzero(diverging):
        troubles.append(f"{count:,} of {diverging.size:,} transitions diverged")
    if prior.scales and (times := average(np.moveaxis(t, 2, 0)).time).max() > STUCK_TIME:
        size, scale = diverging.size / times.max(), prior.scales[times.argmax()]
        troubles.append(f"the chains hold only {size:.0f} effective draws of {scale}")
    if troubles:
        way_out = (
            "model.exact().draw() gives exact ones"
            if within_quadrature(prior)
            else "Check them with lb.validate, and try more draws or narrower hyperpriors"
        )
        message = f"The draws may be wrong: {', and '.join(troubles)}. {way_out}."
        warnings.warn(message, SamplingWarning, stacklevel=4)


def _run_textbook(regression: "Regression", settings: Settings, rng: Any) -> Sampled:
    factor, prior = regression._model.factor, regression._model.prior
    pymc_model, variables = regression.to_pymc(), regression._labels.variables
    rough = np.exp(rough_log_scales(ScaledRows(factor, prior)))
    free = (variable.name for variable in pymc_model.free_RVs)
    start = {name: rough[variables[name][0]] for name in free if name in variables}
    model = nutpie.compile_pymc_model(pymc_model, initial_points=start)
    # A diagonal mass matrix would crawl along the ridges that correlated columns make.
    values, statistics = run(model, settings, rng, 1000, 0.9, low_rank=True)
    scales = np.empty((len(values["w"]), len(prior.scales)))
    for name, (places, _) in variables.items():
        scales[:, np.atleast_1d(places)] = values[name]
    return Sampled(values["w"], np.log(scales), statistics)


def _observations(model: Model, purpose: str, n_draws: int) -> list[Batch]:
    """The rows, each as often as its count, since ArviZ works observation by observation."""
    if model.factor.n * n_draws > MAX_POINTWISE:
        raise ValueError(
            f"{purpose} stores a number for each of {n_draws:,} draws and {model.factor.n:,.0f} "
            f"observations, more than the limit of {MAX_POINTWISE:,}. Take fewer draws, or use "
            "exact().loo() and exact().predict(), which need none."
        )
    return observations(model, purpose)


def _observations_if_cheap(model: Model) -> list[Batch]:
    if model.factor.n * model.design.width > CHEAP_ENTRIES:
        return []
    try:
        return _observations(model, "observed_data", 1)
    except (ValueError, OSError):  # the rows are absent or changed, and the draws need none
        return []


def _pointwise(
    model: Model, batches: list[Batch], w: Array, t: Array, rng: np.random.Generator | None
) -> Array:
    """For each draw and observation: a new y if `rng` is given, and else the log density of y."""
    result, start = np.empty((len(w), sum(map(len, batches)))), 0
    sigma, step = np.exp(log_sigma(model.prior, t))[:, None], max(1, 2**20 // len(w))
    for part in (b.take(slice(i, i + step)) for b in batches for i in range(0, len(b), step)):
        means = mean_responses(part, w)
        sd = sigma if part.weights is None else sigma / np.sqrt(part.weights)
        if rng is None:
            assert part.y is not None
            values = -(((part.y - means) / sd) ** 2) / 2 - np.log(sd) - HALF_LOG_2PI
        else:
            values = part.with_offset(means + sd * rng.standard_normal(means.shape))
        result[:, start : start + len(part)] = values
        start += len(part)
    return result


def _log_prior_of_weights(prior: Blocks, w: Array, t: Array) -> Array:
    """Without the density of effects whose τ is unknown.

    That density is the model's structure, and τ's hyperprior the belief. Power-scaling it too would
    distort τ by as many powers as there are levels, and flag every parameter.
    """
    learned = [b for b in prior.blocks if any(scale.name == "tau" for scale in b.scales)]
    return WeightsPrior(prior, without=learned)(w, t).value


def _log_hyperpriors(model: Model, t: Array) -> Array:
    """The density of what each hyperprior is placed on: the scale, or its square."""
    logs = np.empty(t.shape)
    for k, scale in enumerate(model.prior.scales):
        own = scale.power * t[:, k]
        logs[:, k] = scale.hyperprior.log_density(own) - own
    return logs
