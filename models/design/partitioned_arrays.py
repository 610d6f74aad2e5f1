"""`from_arrays` on a Dask array or data frame: each partition is an X of its own."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from linbayes.models.data.batch import Batch
from linbayes.models.data.dask import aligned_parts, map_reduce
from linbayes.models.data.rows import Rows
from linbayes.models.design.arrays import ArrayDesign
from linbayes.models.design.base import Design

type Part = tuple[Any, dict[str, Any]]
"""Some rows of X, and their y, weights and counts."""


def learn(X: Any, vectors: dict[str, Any]) -> tuple[Design, Rows]:
    parts = aligned_parts(X, vectors)
    found = map_reduce(parts, _Survey.of, _Survey.merge, enough=_Survey.is_final)
    if found.design is None:
        raise ValueError("X has no rows.")
    design = replace(found.design, ones=min(found.ones, default=None))
    return design, PartitionedRows(design, parts)


@dataclass(frozen=True)
class _Survey:
    """What some partitions show of the columns."""

    design: ArrayDesign | None = None
    ones: frozenset[int] = frozenset()

    @classmethod
    def of(cls, part: Part) -> "_Survey":
        if not len(part[0]):
            return cls()
        design, X, _ = ArrayDesign.survey(*part)
        return cls(design, frozenset(design.columns_of_ones(X)))

    def merge(self, other: "_Survey") -> "_Survey":
        if self.design is None or other.design is None:
            return other if self.design is None else self
        times = self.design.times | {
            name: min(time, self.design.times.get(name, time))
            for name, time in other.design.times.items()
        }
        return _Survey(replace(self.design, times=times), self.ones & other.ones)

    def is_final(self) -> bool:
        """Whether no other partition could change the design."""
        return self.design is not None and not self.ones and not self.design.times


class PartitionedRows(Rows):
    def __init__(self, design: ArrayDesign, parts: list[Any]) -> None:
        self._design, self._parts = design, parts

    def batches(self, trust_finite: bool = False) -> Iterator[Batch]:
        for part in self._parts:
            yield from _rows(self._design, part.compute()).batches(trust_finite)

    def map_reduce[T](self, work: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        design = self._design  # the workers are sent no reference to the other partitions
        return map_reduce(self._parts, lambda part: work(_rows(design, part)), merge)


def _rows(design: ArrayDesign, part: Part) -> Rows:
    X, vectors = part
    return design.extend(X, **vectors)[1]
