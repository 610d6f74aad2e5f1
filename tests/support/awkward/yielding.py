"""Whether the default priors yield to the data.

The reference is the fit with flat weights and very wide scales. Under the defaults, a weight that
is over 4 of the reference's sds from zero lies within half such an sd of it, and σ does not absorb
what the model can fit. This holds from five groups up, and not where α is learned.

The oracle fits the reference, so a mode that the library misses in both fits hides nothing.
"""

from dataclasses import replace

import numpy as np

from awkward.borrowed import borrowed
from awkward.comparison import by_name
from awkward.oracle import DenseModel, ScaledPrior, cached_answer

PLAIN_SDS, ALLOWED_SDS, MIN_GROUPS = 4, 0.5, 5

#: σ has absorbed something if its median is above this quantile of the reference's.
SIGMA_QUANTILE = 0.95

#: The reference's scales over those that would explain y. Intercepts at the origin of a column
#: that lies 1,000 sds from it need 1,000.
WIDTH = 1e5

#: The reference is wanted to a tenth of the allowed shift, if it can be had from this many nodes.
MARGIN, MAX_NODES = ALLOWED_SDS / 10, 2**15


def applies(problem, posterior):
    """`posterior` is the problem's own."""
    return (
        problem.kinds["prior"] == "default"
        and problem.determined
        and all(len(set(each.levels)) >= MIN_GROUPS for each in problem.effects)
        and "alpha" not in posterior.mean
    )


def reference(problem, cache=None):
    """The oracle's answer with flat weights and very wide scales."""
    priors = borrowed(problem.model(), problem)
    wide = priors.hyperpriors | {
        name: ("Exponential", {"lam": 1 / (WIDTH * each.size)})
        for name, each in DenseModel(problem, priors).hyperparameters.items()
        if name in priors.hyperpriors and not name.startswith("length")
    }
    terms = [term for term in priors.terms if not _is_fixed(term)]
    fixed = [name for term in priors.terms if _is_fixed(term) for name in term.weights]
    terms.append(ScaledPrior(sorted(fixed), None))
    model = DenseModel(problem, replace(priors, terms=terms, hyperpriors=wide))
    return cached_answer(model, _is_enough, cache)


def _is_enough(answer):
    return np.nanmax(answer.margins / answer.units) < MARGIN or answer.nodes >= MAX_NODES


def _is_fixed(term):
    return isinstance(term, ScaledPrior) and term.scale is None


def breaches(problem, posterior, cache=None):
    """A sentence for each weight or σ that does not yield, by more than the oracle's margin."""
    free, found = reference(problem, cache), []
    means, medians = by_name(posterior.mean), by_name(posterior.quantile(0.5))
    of_means, of_sds = np.split(free.margins[1:], 2)
    for j, name in enumerate(free.names):
        mean, sd = free.means[j], free.sds[j]
        if name.startswith("w["):
            shift, most = abs(means[name] - mean), sd + of_sds[j]
            plain = abs(mean) - of_means[j] > PLAIN_SDS * most
            if plain and shift - of_means[j] > ALLOWED_SDS * most:
                found.append(
                    f"{name} is {means[name]:.4g}, {shift / sd:.2f} sds from {mean:.4g} ± {sd:.2g}"
                )
        elif name.startswith("sigma"):
            below, margin = free.probability_below(name, medians[name])
            if below - margin > SIGMA_QUANTILE:
                found.append(f"{name} is {medians[name]:.4g}, for {mean:.4g} ± {sd:.2g}")
    return found
