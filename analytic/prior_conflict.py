"""Which fixed weights the prior has moved from where the data put them."""

from dataclasses import replace

import numpy as np

from linbayes.analytic.exact import Exact
from linbayes.models.data.batch import Array
from linbayes.models.priors.terms import Block

#: The stand-in for no prior is this many times as wide as y over the column. Unlike a flat one,
#: it leaves a posterior where columns are dependent.
VAGUE = 1e8


def without_prior(exact: Exact) -> tuple[Array, Array]:
    """The fixed weights' estimates and standard errors, at the posterior's typical scales.

    A weight that the data leave open has an infinite error.
    """
    conditional, rule = exact.conditional, exact.scales.rule
    factor, prior = conditional.factor, conditional.prior
    sizes = np.hypot(factor.sd, factor.mean)
    sizes = np.where(sizes > 0, sizes, 1.0)
    fixed = np.arange(factor.n_fixed)
    vague = VAGUE * sizes[-1] / sizes[fixed]
    groups = [block.without(fixed) for block in prior.blocks if block.index.max() > fixed[-1]]
    free = replace(prior, blocks=(*groups, Block(fixed, vague)))
    typical = conditional.unshear(rule.x[rule.weights.argmax()])
    at = typical[[prior.scales.index(scale) for scale in free.scales]]
    weights = Exact(factor, free, at=at).weights
    errors = weights.sd[fixed]
    return weights.mean[fixed], np.where(errors < vague / 100, errors, np.inf)
