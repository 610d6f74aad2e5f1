"""All that the oracle takes from the library: the numbers of the priors, and the smooths' columns.

Rebuilding those columns would copy the library's rules for knots, which are a choice and not a
result. tests/models/design/test_smooth_design.py and test_surface_design.py check them.
"""

import numpy as np

from awkward.oracle import CorrelatedPrior, Priors, ScaledPrior, TensorPrior
from linbayes.models.priors.correlated import CorrelatedTerm
from linbayes.models.priors.hyperparameters import Scale
from linbayes.models.priors.tensor import TensorTerm


def borrowed(model, table):
    """The `Priors` of a `Regression`."""
    design, problem = model.internals.model.design, model.internals.model.problem
    names = np.array(design.coef_names)
    X = design.encode(table)[0].X
    curves = {names[j]: X[:, j] for smooth in design.smooths for j in smooth.columns}
    hyperpriors = {
        str(each): (type(each.hyperprior).__name__, each.hyperprior.parameters)
        for each in problem.hyperparameters
        if isinstance(each, Scale)
    }
    centre = np.zeros(len(names)) if problem.centre is None else problem.centre
    terms = [_prior(term, names[term.index].tolist()) for term in problem.terms]
    return Priors(names.tolist(), problem.location, centre, terms, hyperpriors, curves)


def _prior(term, weights):
    labels = [str(each) for each in term.hyperparameters]
    if isinstance(term, CorrelatedTerm):
        centre = 0.0 if term.centre is None else term.centre[1]
        return CorrelatedPrior(weights, *labels, term.prior.eta, centre)
    if isinstance(term, TensorTerm):
        shares = (margin.shares for margin in term.margins)
        return TensorPrior(weights, dict(zip(labels, shares, strict=True)))
    return ScaledPrior(weights, None if term.flat else term.root.dense, *labels)
