"""Each parameter's marginal density, before and after the data."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure
from scipy.special import ndtr

from linbayes.analytic.exact import Exact
from linbayes.analytic.mixture.linear import Linear
from linbayes.analytic.rules.rule import Marginal
from linbayes.models.model import Model
from linbayes.models.noise.base import ConstantNoise
from linbayes.models.priors.hyperparameters import Hyperparameter
from linbayes.models.problem import Problem
from linbayes.models.types import Array, Indices
from linbayes.plots.canvas import MAX_PANELS, POINTS, TEXT, choose, label, panels, require_fit
from linbayes.results.posterior import Posterior
from linbayes.results.smooths import plain_weights

#: Values and the density at each.
Profile = tuple[Array, Array]


def prior_posterior(posterior: Posterior, names: Sequence[str] | None = None) -> Figure:
    """Each parameter's marginal prior and posterior density, around the posterior.

    `names` picks coefficients, terms, or scales such as "sigma". An improper prior is not drawn.
    """
    require_fit(posterior, Posterior)
    coefs, scales = posterior.model.coef_names, posterior.internals.model.problem.hyperparameters
    every = [*coefs, *map(str, scales)]
    usual = plain_weights(posterior.internals.model.design, len(every)).tolist()
    chosen, omitted = usual[:MAX_PANELS], choose(None, [every[j] for j in usual], MAX_PANELS)[1]
    if names is not None:
        chosen, omitted = posterior.internals.labels.select(names, "names"), ""
    if omitted and len(scales) < MAX_PANELS:  # the scales come last, and matter most
        chosen = [*usual[: MAX_PANELS - len(scales)], *range(len(coefs), len(every))]
    figure, axes = panels(len(chosen), omitted)
    for ax, j, (after, before) in zip(axes, chosen, _densities(posterior, chosen), strict=True):
        ax.fill_between(*after, color="C0", alpha=0.3, linewidth=0)
        ax.plot(*after, color="C0", label="posterior")
        if before is not None:
            ax.plot(*before, color="C1", label="prior")
        improper = before is None if j < len(coefs) else not scales[j - len(coefs)].proper
        ax.set_xlabel(label(every[j]) + " (improper prior)" * improper, **TEXT)
        ax.set(yticks=[], ylim=(0, min(ax.get_ylim()[1], 2 * after[1].max())))
        ax.locator_params(axis="x", nbins=4)
    max(axes, key=lambda ax: len(ax.lines)).legend(frameon=False, fontsize="small")
    return figure


def _densities(
    posterior: Posterior, chosen: Sequence[int]
) -> Iterator[tuple[Profile, Profile | None]]:
    """The posterior and the prior of some weights and scales; None for a prior with no density."""
    exact, model = posterior.internals.exact, posterior.internals.model
    prior, q = _weights_prior(model), ndtr(np.linspace(-3, 2.7, POINTS))
    n_coef = model.statistics.n_coef
    index = np.array([j for j in chosen if j < n_coef], dtype=np.intp)
    of_weights = _weight_densities(exact, prior, index) if len(index) else iter(())
    for j in chosen:
        if j < n_coef:
            yield next(of_weights)
            continue
        k = j - n_coef
        hyperparameter, own_t = model.problem.hyperparameters[k], exact.rule.marginal(k)
        after = _reported(hyperparameter, own_t, own_t.quantile(q))
        yield after, _hyperprior(model.problem, prior, k, after[0])


def _weight_densities(
    exact: Exact, prior: Exact | None, index: Indices
) -> Iterator[tuple[Profile, Profile | None]]:
    """All together, so that they share each node's factor."""
    posterior = exact.weights.take(index)
    low, high = posterior.quantile(np.array([0.001, 0.999]))
    edges = np.linspace(low, high, POINTS)
    after = _slopes(edges, posterior)
    if prior is None:
        return ((each, None) for each in after)
    marginals = prior.weights.take(index)
    wider = _widened(edges, *marginals.quantile(np.array([0.02, 0.98])))
    return zip(after, _slopes(wider, marginals), strict=True)


def _weights_prior(model: Model) -> Exact | None:
    problem = model.problem
    if not any(term.relative_to_sigma for term in problem.terms):
        # The noise's own prior, even an improper one, plays no part.
        problem = replace(problem, statistics=problem.statistics.whole, noise=ConstantNoise(1.0))
    return Exact(problem, observed=False) if problem.proper else None


def _hyperprior(problem: Problem, prior: Exact | None, k: int, posterior: Array) -> Profile | None:
    hyperparameter = problem.hyperparameters[k]
    if not hyperparameter.proper:
        return None
    if hyperparameter.is_scale:
        values = _widened(posterior, posterior[0] / 4, 1.5 * posterior[-1])
    else:
        values = _widened(posterior, *hyperparameter.bounds)[1:-1]  # a bound has no coordinate
    t = hyperparameter.coordinate(values)
    if k >= problem.noise_places.start and not hyperparameter.is_scale:
        # Under LKJ each correlation has the law of the first, which is its own coordinate.
        hyperparameter = problem.noise.hyperparameters[0]
    elif any(own.start <= k < own.stop for _, own in problem.joint_reports):
        return None if prior is None else _reported(hyperparameter, prior.rule.marginal(k), t)
    return values, np.exp(hyperparameter.log_density(t) - hyperparameter.log_slope(t))


def _reported(hyperparameter: Hyperparameter, marginal: Marginal, t: Array) -> Profile:
    """The density of the reported value, from that of its coordinate t."""
    return hyperparameter.value(t), marginal.pdf(t) * np.exp(-hyperparameter.log_slope(t))


def _widened(values: Array, low: Array | float, high: Array | float) -> Array:
    """Toward `low` and `high`, but never so far that `values` shrink to a line."""
    reach = 2 * (values[-1] - values[0])
    low, high = np.clip(
        [low, high], [values[0] - reach, values[-1]], [values[0], values[-1] + reach]
    )
    return np.linspace(low, high, POINTS)


def _slopes(edges: Array, weights: Linear) -> Iterator[Profile]:
    """Of each weight's CDF, between edges shaped (point, weight)."""
    densities = np.diff(weights.cdf(edges), axis=0) / np.diff(edges, axis=0)
    return zip((edges[1:] + edges[:-1]).T / 2, densities.T, strict=True)
