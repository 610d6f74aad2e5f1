"""How many of a term's weights the data determine: its effective degrees of freedom.

    edf(θ) = Σ (1 − Var(wⱼ | y, θ) / Var(wⱼ | θ)),

over weights that are independent in the prior. That is their share of the trace of the hat matrix.
"""

from collections.abc import Sequence

import numpy as np

from linbayes.analytic.exact import Exact
from linbayes.analytic.rules.rule import Nodes
from linbayes.models.priors.terms import Term
from linbayes.models.types import Array


def degrees_of_freedom(exact: Exact, terms: Sequence[Term], nodes: Nodes) -> Array:
    """Of each term with a diagonal root, averaged over the nodes."""
    index = np.concatenate([term.index for term in terms])
    with np.errstate(all="ignore"):
        before = np.hstack([exact.problem.root(term, nodes.theta).variances for term in terms])
        shares = np.empty(len(index))
        for rows, mixture in exact.weights.take(index).mixtures(nodes):
            # A weight with no prior variance has nothing left for the data to determine.
            shares[rows] = nodes.weights @ np.fmax(1 - mixture.variances / before[:, rows], 0.0)
    starts = np.cumsum([0, *(len(term.index) for term in terms[:-1])])
    return np.add.reduceat(shares, starts)
