"""What the questions know of nested levels: which combinations of them exist."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Nest:
    """Units that each lie within one level of other columns, as sites do within regions."""

    inner: Sequence[str]
    """The column of the units; or several, if the formula has them only together."""
    within: Sequence[str]
    """Columns that the formula nests them in, as by ``region/site``. Labels may recur in these."""
    cells: Mapping[str, Sequence[Any]]
    """A table with a row for each unit: those columns, and all that are constant within units."""

    @property
    def outer(self) -> list[str]:
        return [name for name in self.cells if name not in self.inner]
