"""NUTS for a `Regression`, with the draws labelled for ArviZ."""

import warnings

import numpy as np
import nutpie
import xarray as xr

from linbayes.analytic.choice import has_exact_posterior
from linbayes.arguments import require_counts, require_flags
from linbayes.inference.sampling.nuts import SamplingWarning, Settings
from linbayes.inference.sampling.run import sample_model
from linbayes.inference.simulation.data import observations
from linbayes.inference.validation.standard_errors import average
from linbayes.models.data.batch import Batch
from linbayes.models.model import Model
from linbayes.models.problem import Problem
from linbayes.models.types import Array, Seed
from linbayes.results.internals import Internals
from linbayes.results.sampled.draw_groups import Extras
from linbayes.results.variables import as_tree, sample_axes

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
    extras = Extras(log_likelihood, log_prior, posterior_predictive)
    require_flags(progress=progress is None or progress)
    if form not in ("tuned", "textbook"):
        raise ValueError(f'form must be "tuned" or "textbook", not {form!r}.')
    model, rng = internals.model, np.random.default_rng(seed)
    # Before the sampling, which would be wasted if the rows are absent.
    rows = extras.rows(model, draws * chains) or _observations_if_cheap(model)

    settings = Settings(int(draws), int(chains), None if tune is None else int(tune), progress)
    textbook = form == "textbook"
    w, t, statistics = sample_model(model, lambda: internals.exact.rule, textbook, settings, rng)
    _warn_of_trouble(model.problem, t.reshape(chains, draws, -1), statistics["diverging"])

    groups = extras.groups(internals, w, t, int(chains), rows, rng)
    leading = sample_axes(chains, draws)
    attrs = {"inference_library": "nutpie", "inference_library_version": nutpie.__version__}
    by_draw = {name: (tuple(leading), values) for name, values in statistics.items()}
    sampled = {
        "posterior": groups.pop("posterior").assign_attrs(attrs),
        "sample_stats": xr.Dataset(by_draw, leading, attrs),
    }
    return as_tree(sampled | groups)


def _warn_of_trouble(problem: Problem, t: Array, diverging: Array) -> None:
    """From θ, shaped (chain, draw, hyperparameter)."""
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


def _observations_if_cheap(model: Model) -> list[Batch]:
    if model.statistics.n * model.design.width > CHEAP_ENTRIES:
        return []
    try:
        return observations(model, "observed_data")
    except (ValueError, OSError):  # the rows are absent or changed, and the draws need none
        return []
