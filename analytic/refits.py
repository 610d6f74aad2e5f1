"""Fits to all the rows but one, or but one group, where no formula gives them from the full fit."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from linbayes.analytic.exact import Exact
from linbayes.models.data.batch import Batch
from linbayes.models.data.progress import working
from linbayes.models.statistics.factor import Statistics
from linbayes.models.statistics.rank import dependent_columns
from linbayes.models.statistics.reduce import merged
from linbayes.models.types import Array, Indices, Mask


def leave_groups_out(exact: Exact, rows: Batch, groups: Sequence[tuple[str, Indices]]) -> Array:
    """log p(y_g | y₋g) = log p(y) − log p(y₋g) for each named group of rows, with one fit each."""
    with working("Refitting"):
        rest = [log_evidence_of(exact, *each) for each in _others(exact, rows, groups)]
    return np.subtract(exact.log_evidence, rest, dtype=float)


def without_each(
    exact: Exact, batches: Iterable[Batch], chosen: Mask
) -> Iterator[tuple[str, Statistics | None]]:
    """Each chosen row's name, and the statistics of all the others."""
    noise, absorbed = exact.problem.noise, exact.problem.statistics.absorbed
    common: Statistics | None = None
    singles: list[tuple[str, Statistics]] = []
    start = 0
    for batch in batches:
        own, start = chosen[start : start + len(batch)], start + len(batch)
        labels = range(start - len(batch), start) if batch.labels is None else batch.labels
        named = [(f"Row {labels[row]}", np.array([row])) for row in own.nonzero()[0]]
        if noise.correlated:
            return _others(exact, batch, named)
        counts = batch.repeats
        others = replace(batch, counts=counts - own).take((counts > own).nonzero()[0])
        if len(others):
            common = merged(common, noise.reduce(others, absorbed))
        for name, row in named:
            singles.append((name, noise.reduce(replace(batch.take(row), counts=None), absorbed)))
    return _all_but_one(common, singles)


def _others(
    exact: Exact, rows: Batch, groups: Sequence[tuple[str, Indices]]
) -> Iterator[tuple[str, Statistics | None]]:
    """Each group's name, and the statistics of the rest. Independent rows are each in one group."""
    noise, absorbed = exact.problem.noise, exact.problem.statistics.absorbed
    if not noise.correlated:
        return _all_but_one(
            None, [(name, noise.reduce(rows.take(at), absorbed)) for name, at in groups]
        )
    # Correlated rows do not merge in any order, so each fit takes a pass.
    every = np.arange(len(rows))
    return ((name, noise.reduce(rows.take(np.delete(every, at)), absorbed)) for name, at in groups)


def _all_but_one(
    common: Statistics | None, singles: list[tuple[str, Statistics]]
) -> Iterator[tuple[str, Statistics | None]]:
    """By halving, so that n rows take n·log n merges and not n²."""
    if len(singles) == 1:
        yield singles[0][0], common
        return
    halves = singles[: len(singles) // 2], singles[len(singles) // 2 :]
    for half, other in (halves, halves[::-1]):
        yield from _all_but_one(merged(common, _total([f for _, f in other])), half)


def _total(factors: list[Statistics]) -> Statistics:
    if len(factors) == 1:
        return factors[0]
    return _total(factors[: len(factors) // 2]).merge(_total(factors[len(factors) // 2 :]))


def log_evidence_of(exact: Exact, label: str, statistics: Statistics | None) -> float:
    if statistics is None and exact.problem.proper:
        return 0.0
    return refitted(exact, label, statistics).log_evidence


def refitted(exact: Exact, label: str, statistics: Statistics | None) -> Exact:
    problem = exact.problem
    try:
        if statistics is None:
            if problem.proper:
                return Exact(problem, observed=False)
            raise ValueError("With no rows the posterior is the improper prior.")
        flat, origin = problem.flat_index, problem.origin(statistics.n_fixed + 1)
        rows = statistics.fixed.rows_about(origin)[:, flat]
        if len(flat) and len(dependent_columns(rows, problem.statistics.fixed.rounding[flat])):
            raise ValueError("It alone determines a weight that has a flat prior.")
        return Exact(replace(problem, statistics=statistics), tolerance=exact.tolerance)
    except ValueError as error:
        raise ValueError(f"{label} cannot be left out. {error}") from error
