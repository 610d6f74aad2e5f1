"""The rows behind a fit, held by reference and turned into numbers on demand."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import pandas as pd

from linbayes.models.data.batch import Batch
from linbayes.models.data.tables import Table

#: About how many entries of X a batch holds when X has to be built or converted.
BATCH_ENTRIES = 2**20


class Rows(ABC):
    """A source of batches that can be read any number of times, and is never written to."""

    @abstractmethod
    def batches(self, trust_finite: bool = False) -> Iterator[Batch]:
        """The usable rows, in order. A batch may be empty and only report dropped rows.

        With ``trust_finite``, a float64 array X is not scanned for NaN or infinity: the caller
        must notice a result that is not finite, and ask again without it.
        """

    @property
    def path(self) -> Path | None:
        """The file that the rows are read from, if they are."""
        return None

    @property
    def is_stream(self) -> bool:
        """Whether they came in pieces, which are never to be held at once."""
        return False

    def column(self, name: str) -> pd.Series | None:
        """A column of the source, on the usable rows; None if only numbers are held."""
        return None

    def beginning(self, count: int) -> tuple[Table, Callable[[], Batch]] | None:
        """Up to `count` of the first usable rows: their columns, and the way to their numbers.

        None if only numbers are held, or if a pass cannot be cut short.
        """
        return None

    def thinned(self, share: float) -> Iterator[Batch]:
        """About a `share` of the rows, at random but alike on each call; or else all of them."""
        return self.batches()

    def map_reduce[T](self, work: Callable[["Rows"], T], merge: Callable[[T, T], T]) -> T:
        """The `work` on these rows; if they are partitioned, that on each partition, merged."""
        return work(self)


class HeldRows(Rows):
    """Rows that are numbers already."""

    def __init__(self, batches: Sequence[Batch]) -> None:
        self._batches = batches

    def batches(self, trust_finite: bool = False) -> Iterator[Batch]:
        return iter(self._batches)


def batch_length(width: int) -> int:
    """How many rows of `width` columns make a batch; a wide one still gets enough for BLAS."""
    return max(BATCH_ENTRIES // max(width, 1), 64)
