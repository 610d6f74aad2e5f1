"""What new rows need of the terms that no weight holds: new levels, new sites and new bends."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

from linbayes.models.data.batch import Batch
from linbayes.models.noise.base import MAX_LOG
from linbayes.models.priors.structured import StructuredTerm
from linbayes.models.priors.terms import Term
from linbayes.models.problem import Problem
from linbayes.models.related.among import Elsewhere
from linbayes.models.scatter import Scatter, UnseenEffects, summing
from linbayes.models.types import Array


def unseen_effects(problem: Problem, batch: Batch) -> dict[Term, list[Scatter]]:
    """For each term, what its new levels and its new bends add."""
    found: dict[Term, list[Scatter]] = {}
    for term, scatter in (*_new_levels(problem, batch), *_new_bends(problem, batch)):
        found.setdefault(term, []).append(scatter)
    return found


def new_sites(problem: Problem, batch: Batch) -> dict[StructuredTerm, Elsewhere]:
    """For each process of which some rows are at new sites, its effects there."""
    found = {}
    for term in (term for term in problem.terms if isinstance(term, StructuredTerm)):
        group = batch.groups[term.groupings[0]]
        if group.sites is not None and len(new := np.flatnonzero(group.codes < 0)):
            sites, which = np.unique(group.sites[new], return_inverse=True)
            values = None if group.values is None else group.values[new]
            rows = summing(new, len(batch), values) @ summing(which, len(sites)).T
            sd, log_length = partial(_sd, problem, term), partial(_log_length, problem, term)
            found[term] = term.among.elsewhere(sites, rows, sd, log_length)
    return found


def _new_levels(problem: Problem, batch: Batch) -> Iterator[tuple[Term, Scatter]]:
    for term in problem.terms:
        groups = [batch.groups[i] for i in term.groupings]
        if groups and groups[0].sites is None and (new := groups[0].codes < 0).any():
            z = np.column_stack([new * (1.0 if g.values is None else g.values) for g in groups])
            if term.among_levels is not None:
                z = z * np.sqrt(term.among_levels.unrelated_variance)
            roots = partial(_dense_root, problem, term)
            yield term, UnseenEffects.of(np.asarray(z, float), groups[0].codes, roots)


def _new_bends(problem: Problem, batch: Batch) -> Iterator[tuple[Term, Scatter]]:
    if batch.along is None or not batch.along["overhang"].any():
        return
    from linbayes.models.bends import NewBends  # spares importing scipy.sparse

    curves = batch.along["curve"]
    for curve in np.unique(curves[batch.along["overhang"] != 0]):
        term, along = problem.penalties[curve], batch.along[:, (curves == curve).any(axis=0)]
        along["multiplier"] *= along["curve"] == curve
        for (overhangs, multipliers, weight), side in product(term.bends(along), (-1, 1)):
            if ((distances := side * overhangs * (multipliers != 0)) > 0).any():
                variance = partial(_variance, problem, term, weight)
                yield term, NewBends.of(distances, multipliers, variance)


def _variance(problem: Problem, term: Term, weight: int, theta: Array) -> Array:
    """Of one of a term's weights, shaped (node, 1)."""
    return problem.root(term, theta.clip(-MAX_LOG, MAX_LOG)).variances[:, [weight]]


def _dense_root(problem: Problem, term: Term, theta: Array) -> Array:
    return problem.root(term, theta.clip(-MAX_LOG, MAX_LOG)).dense


def _sd(problem: Problem, term: Term, theta: Array) -> Array:
    return _dense_root(problem, term, theta)[:, 0, 0]


def _log_length(problem: Problem, term: StructuredTerm, theta: Array) -> Array:
    return term.log_length(theta[:, problem.places[term]].clip(-MAX_LOG, MAX_LOG))
