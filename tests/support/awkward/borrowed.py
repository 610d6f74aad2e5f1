"""All that the oracle takes from the library: the numbers of the priors, and some columns.

Those are the smooths', and the line or pattern that a walk or a season leaves open. Rebuilding them
would copy the library's rules for knots and origins, which are a choice and not a result.
tests/models/design/test_smooth_design.py and test_surface_design.py check them.
"""

import numpy as np

from awkward.oracle import CorrelatedPrior, Priors, ProcessPrior, ScaledPrior, Sites, TensorPrior
from linbayes.models.priors.correlated import CorrelatedTerm
from linbayes.models.priors.hyperparameters import Scale
from linbayes.models.priors.tensor import TensorTerm


def borrowed(model, case):
    """The `Priors` of the `Regression` of an awkward problem."""
    design, problem = model.internals.model.design, model.internals.model.problem
    names = np.array(design.coef_names)
    X = design.encode(case.table)[0].X
    curves = {names[j]: X[:, j] for smooth in design.smooths for j in smooth.columns}
    curves |= {n: x for n, x in zip(names, X.T, strict=False) if n.startswith(("rw(", "season("))}
    hyperpriors = {
        str(each): (type(each.hyperprior).__name__, each.hyperprior.parameters)
        for each in problem.hyperparameters
        if isinstance(each, Scale)
    }
    centre = np.zeros(len(names)) if problem.centre is None else problem.centre
    terms = [
        _prior(term, names[term.index].tolist())
        if term.among_levels is None
        else _related(design.groupings[term.groupings[0]].name, case)
        for term in problem.terms
    ]
    return Priors(names.tolist(), problem.location, centre, terms, hyperpriors, curves)


def _related(name, case):
    (effects,) = (each for each in case.effects if name in each.columns)
    weights = [f"{name}[{label}]" for label in effects.labels]
    if isinstance(effects.among, Sites):
        return ProcessPrior(weights, effects.among, f"tau[{name}]", f"length[{name}]")
    return ScaledPrior(weights, effects.among, f"tau[{name}]")


def _prior(term, weights):
    labels = [str(each) for each in term.hyperparameters]
    if isinstance(term, CorrelatedTerm):
        centre = 0.0 if term.centre is None else term.centre[1]
        return CorrelatedPrior(weights, *labels, term.prior.eta, centre)
    if isinstance(term, TensorTerm):
        shares = (margin.shares for margin in term.margins)
        return TensorPrior(weights, dict(zip(labels, shares, strict=True)))
    return ScaledPrior(weights, None if term.flat else term.root.dense, *labels)
