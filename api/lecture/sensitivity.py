"""How the posterior moves with the prior's width."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from linbayes.analytic.exact import exact_posterior
from linbayes.arguments import require_kind
from linbayes.models.priors.fixed.by_name import require_positive, snapshot
from linbayes.models.priors.fixed.weights import ARD, WithAlpha
from linbayes.regression import Regression
from linbayes.results.labels import CI_PROB, interval


def prior_sensitivity(
    model: Regression, alpha: Sequence[float] | None = None, *, ci_prob: float = CI_PROB
) -> xr.Dataset:
    """The exact posterior with α held at each of some values, and all else as in the model.

    It reuses the model's factor, and so reads no rows. The prior must be `Whitened`,
    `Standardized` or `Isotropic`. By default α runs from a hundredth to a hundred times the model's
    own, or its posterior median if it has a hyperprior.

    Returns
    -------
    Along ``alpha`` and ``coef``: the weights' ``mean``, ``sd``, and the ``lower`` and ``upper``
    ends of their equal-tailed intervals. Along ``alpha``: ``log_evidence``, if the prior is proper.
    """
    require_kind("model", model, Regression, "a Regression")
    fitted = model.internals.model
    data = fitted.priors.data_scales(fitted.design, fitted.statistics)
    prior = fitted.used_priors.weights
    if not isinstance(prior, WithAlpha) or isinstance(prior, ARD):
        raise ValueError(
            f"{type(fitted.priors.weights).__name__} has no single alpha to vary. Build the model "
            "with prior=lb.Whitened() or prior=lb.Isotropic(alpha=1), or use lb.compare."
        )
    if not len(prior.part(data).terms[0].index):
        raise ValueError("The model has no weight that alpha scales, so nothing would move.")
    if alpha is None:
        own = prior.scale
        centre = own if isinstance(own, float) else float(model.exact().quantile(0.5)["alpha"])
        values = centre * np.logspace(-2, 2, 25)
    else:
        values = require_positive(np.atleast_1d(snapshot(np.asarray(alpha), "alpha")), "alpha")
        if values.ndim > 1 or not len(values):
            raise ValueError(f"alpha takes a list of standard deviations, not {alpha!r}.")

    ends = interval(ci_prob)[0]
    held = (replace(prior, alpha=value, alpha2=None) for value in values.tolist())
    priors = (replace(fitted.used_priors, weights=each) for each in held)
    problems = [each.problem(fitted.design, fitted.statistics) for each in priors]
    found, evidence = np.empty((4, len(values), fitted.statistics.n_coef)), np.empty(len(values))
    for i, each in enumerate(problems):
        exact = exact_posterior(each)
        found[:, i] = exact.weights.mean, exact.weights.sd, *exact.weights.quantile(ends)
        evidence[i] = exact.log_evidence
    names = ("mean", "sd", "lower", "upper")
    result = xr.Dataset(
        {name: (("alpha", "coef"), array) for name, array in zip(names, found, strict=True)},
        {"alpha": values, "coef": model.internals.labels.coef},
    )
    return result.assign(log_evidence=("alpha", evidence)) if problems[0].proper else result
