"""What unstructured errors need of the rows.

Subjects with the same pattern of visits share a precision matrix Q, and for their rows r

    rᵀQr  =  Σⱼ (Σₖ Qⱼₖ) · rⱼ²  −  Σ_{j<k} 4·Qⱼₖ · ((rₖ − rⱼ)/2)².

So a part's key is (j, k, pattern). If j = k it holds the rows of that visit, and otherwise the
differences, which have no share of the observations.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from linbayes.models.data.batch import Batch, concatenate
from linbayes.models.data.columns import listing
from linbayes.models.design.base import Design
from linbayes.models.statistics.factor import Statistics
from linbayes.models.statistics.parts import Partitioned, Parts, by_value, summed
from linbayes.models.statistics.reduce import merged, reduce_batch, reduce_differences
from linbayes.models.types import Indices

#: Where a part's key holds these.
OTHER, PATTERN = 1, 2

#: So many visits have 210 hyperparameters, and about as many parts for each pattern.
MAX_VISITS = 20

#: Every node of θ combines all the parts. Nine visits in every possible pattern make 6,912.
MAX_PARTS = 10_000

#: How many cases an error shows.
SHOWN = 3


@dataclass(frozen=True, eq=False, kw_only=True)
class VisitStatistics(Partitioned):
    """Any later row can change a subject's pattern, so rows are `held` until they are saved."""

    design: Design
    held: tuple[Batch, ...] = ()
    closed: Indices = field(default_factory=lambda: np.empty(0, dtype=np.intp))
    """The subjects whose rows are `reduced`."""

    @classmethod
    def of(cls, design: Design, batch: Batch, absorbed: int | None) -> "VisitStatistics":
        if len(design.strata) > MAX_VISITS:
            raise ValueError(
                f"Unstructured takes up to {MAX_VISITS} visits, but {design.noise.strata} has "
                f"{len(design.strata):,} levels. For times that are many or irregular, use "
                f"errors=lb.AR1, or gp({design.noise.strata}, by={design.noise.series}, nu=0.5)."
            )
        copy = replace(batch, labels=None, along=None).take(np.arange(len(batch)))
        return cls(reduce_batch(batch, absorbed), {}, design=design, held=(copy,))

    def merge(self, other: Partitioned) -> "VisitStatistics":
        assert isinstance(other, VisitStatistics)
        whole, held = merged(self.whole, other.whole), self.held + other.held
        return replace(self, total=whole, held=held, design=other.design)

    def check(self) -> None:
        if self.kinds.n.all():
            noise = self.design.noise
            raise ValueError(
                f"No {noise.series} has two levels of {noise.strata}, so the data say nothing of a "
                f"correlation. Name the subjects by=, or give sigma_by={noise.strata!r} alone."
            )

    @cached_property
    def saved_parts(self) -> Parts:
        if not self.held:
            return self.reduced
        rows = concatenate(self.held)
        self._require_new_subjects(rows)
        self._require_single_visits(rows)
        return summed(self.reduced, _of_subjects(rows))

    def all_parts(self) -> Parts:
        return self.saved_parts

    def _require_new_subjects(self, rows: Batch) -> None:
        if len(known := np.intersect1d(subjects_of(rows), self.closed)):
            names = listing([self.design.series[i] for i in known.tolist()])
            raise ValueError(
                f"A saved fit takes only new subjects, but {self.design.noise.series} has {names} "
                "in it already. Fit all the rows again."
            )

    def _require_single_visits(self, rows: Batch) -> None:
        design, counts = self.design, np.bincount(subjects_of(rows) * MAX_VISITS + rows.stratum)
        if len(repeated := np.flatnonzero(counts > 1)):
            cases = "; ".join(
                f"{design.strata[visit]!r} in {design.noise.series} {design.series[subject]!r}"
                for subject, visit in zip(*np.divmod(repeated[:SHOWN], MAX_VISITS), strict=True)
            )
            raise ValueError(
                f"A subject has one row for each visit, but {design.noise.strata} repeats {cases}. "
                "Drop or average such rows."
            )


def subjects_of(rows: Batch) -> Indices:
    assert rows.series is not None
    return rows.series


def patterns_of(rows: Batch) -> Indices:
    """For each row, all the visits that its subject has among them."""
    distinct, subject = np.unique(subjects_of(rows), return_inverse=True)
    patterns = np.zeros(len(distinct), dtype=np.intp)
    np.bitwise_or.at(patterns, subject, 1 << rows.stratum)
    return patterns[subject]


def _of_subjects(rows: Batch) -> Parts:
    order, patterns = np.lexsort((rows.stratum, subjects_of(rows))), patterns_of(rows)
    sizes = np.bitwise_count(np.unique(patterns)).astype(np.intp)
    if (count := sizes @ (sizes + 1) // 2) > MAX_PARTS:
        raise ValueError(
            f"The subjects have {len(sizes):,} patterns of missed visits, with {count:,} variances "
            f"and covariances among them, more than the limit of {MAX_PARTS:,}. Keep fewer visits, "
            "or use errors=lb.AR1."
        )
    parts = dict[tuple[int, ...], Statistics]()
    for pattern, own in by_value(patterns[order]):
        by_visit = order[own].reshape(-1, pattern.bit_count()).T
        visits = {int(rows.stratum[at[0]]): rows.take(at) for at in by_visit}
        for k, each in visits.items():
            parts[k, k, pattern] = reduce_batch(each, None)
        for j, k in combinations(visits, 2):
            parts[j, k, pattern] = reduce_differences(visits[j], visits[k])
    return parts
