"""NUTS for a `Regression`, with the draws labelled for ArviZ."""

import warnings

import numpy as np
import nutpie
import xarray as xr

from linbayes.analytic.rules.choice import has_exact_posterior
from linbayes.arguments import require_counts, require_flags
from linbayes.inference import density
from linbayes.inference.sampling.nuts import SamplingWarning, Settings
from linbayes.inference.sampling.run import sample_model
from linbayes.inference.simulation.data import observations, pointwise
from linbayes.inference.validation.standard_errors import average
from linbayes.models.data.batch import Batch
from linbayes.models.model import Model
from linbayes.models.priors.hyperparameters import Scale
from linbayes.models.problem import Problem
from linbayes.models.types import Array, Seed
from linbayes.results.internals import Internals

#: The most numbers, 4 GB of them, in a group with one for each draw and observation.
MAX_POINTWISE = 500_000_000

#: `observed_data` comes unasked only if a second pass over this many entries of X finds it.
CHEAP_ENTRIES = 200_000

#: NUTS needs a few draws for each effective one. With this many, it is stuck somewhere.
STUCK_TIME = 25


def sample(
    internals: Internals,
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
    model, rng = internals.model, np.random.default_rng(seed)
    # Before the sampling, which would be wasted if the rows are absent.
    if log_likelihood or posterior_predictive:
        option = "log_likelihood" if log_likelihood else "posterior_predictive"
        rows = _observations(model, f"{option}=True", draws * chains)
    else:
        rows = _observations_if_cheap(model)

    settings = Settings(int(draws), int(chains), None if tune is None else int(tune), progress)
    textbook = form == "textbook"
    w, t, statistics = sample_model(model, lambda: internals.exact.rule, textbook, settings, rng)
    _warn_of_trouble(model.problem, t.reshape(chains, draws, -1), statistics["diverging"])

    leading = {"chain": np.arange(chains), "draw": np.arange(draws)}

    def shaped(values: Array) -> Array:
        return values.reshape(chains, draws, *values.shape[1:])

    def labelled(w: Array, scales: Array) -> xr.Dataset:
        return internals.labels.dataset(shaped(w), shaped(scales), leading)

    attrs = {"inference_library": "nutpie", "inference_library_version": nutpie.__version__}
    groups = {"posterior": labelled(w, model.problem.report(t)).assign_attrs(attrs)}
    by_draw = {name: (tuple(leading), values) for name, values in statistics.items()}
    groups["sample_stats"] = xr.Dataset(by_draw, leading, attrs)
    if log_prior:
        of_weights = tuple(leading), shaped(_log_prior_of_weights(model.problem, w, t))
        groups["log_prior"] = labelled(w, _log_hyperpriors(model, t)).assign(w=of_weights)
    if rows:
        y = np.concatenate([batch.observed for batch in rows])
        obs = {"obs": np.arange(len(y))}
        groups["observed_data"] = xr.Dataset({"y": ("obs", y)}, obs)
        for name in filter(asked.get, asked):
            noise = rng if name == "posterior_predictive" else None
            values = shaped(pointwise(model.problem, rows, w, t, noise))
            groups[name] = xr.Dataset({"y": ((*leading, "obs"), values)}, leading | obs)
    return xr.DataTree(children={name: xr.DataTree(group) for name, group in groups.items()})


def _warn_of_trouble(problem: Problem, t: Array, diverging: Array) -> None:
    """From the logs of the scales, shaped (chain, draw, scale)."""
    troubles = []
    if count := np.count_nonzero(diverging):
        troubles.append(f"{count:,} of {diverging.size:,} transitions diverged")
    if problem.hyperparameters and (times := average(np.moveaxis(t, 2, 0)).time).max() > STUCK_TIME:
        size, scale = diverging.size / times.max(), problem.hyperparameters[times.argmax()]
        troubles.append(f"the chains hold only {size:.0f} effective draws of {scale}")
    if troubles:
        way_out = (
            "model.exact().draw() gives exact ones"
            if has_exact_posterior(problem)
            else "Check them with lb.validate, and try more draws or narrower hyperpriors"
        )
        message = f"The draws may be wrong: {', and '.join(troubles)}. {way_out}."
        warnings.warn(message, SamplingWarning, stacklevel=4)


def _observations(model: Model, purpose: str, n_draws: int) -> list[Batch]:
    """The rows, each as often as its count, since ArviZ works observation by observation."""
    if model.statistics.n * n_draws > MAX_POINTWISE:
        raise ValueError(
            f"{purpose} stores a number for each of {n_draws:,} draws and "
            f"{model.statistics.n:,.0f} observations, more than the limit of {MAX_POINTWISE:,}. "
            "Take fewer draws, or use exact().loo() and exact().predict(), which need none."
        )
    return observations(model, purpose)


def _observations_if_cheap(model: Model) -> list[Batch]:
    if model.statistics.n * model.design.width > CHEAP_ENTRIES:
        return []
    try:
        return _observations(model, "observed_data", 1)
    except (ValueError, OSError):  # the rows are absent or changed, and the draws need none
        return []


def _log_prior_of_weights(problem: Problem, w: Array, t: Array) -> Array:
    """Without the density of effects whose τ is unknown.

    That density is the model's structure, and τ's hyperprior the belief. Power-scaling it too would
    distort τ by as many powers as there are levels, and flag every parameter.
    """
    believed = [term for term in problem.terms if not (term.groupings and term.hyperparameters)]
    return density.log_prior(problem, w, t, believed).value


def _log_hyperpriors(model: Model, t: Array) -> Array:
    """The density of what each prior is placed on: the value, or a scale's square."""
    logs = np.empty(t.shape)
    for k, (each, own) in enumerate(zip(model.problem.hyperparameters, t.T, strict=True)):
        logs[:, k] = each.log_density(own) - each.log_slope(own)
        if isinstance(each, Scale) and each.on_square:
            logs[:, k] -= own + np.log(2)
    return logs
