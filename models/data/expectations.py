"""What a design tells a file, so that cells mean there what they meant in the fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Conventions = dict[str, Any]
"""``decimal``, ``dayfirst`` and ``unit``, each by column, and further spellings of ``missing``."""


@dataclass(frozen=True)
class Expectations:
    response: Sequence[str] = ()
    levels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each column, the texts that the fit or the formula knows as its values."""
    conventions: Conventions = field(default_factory=dict)
    units: Mapping[str, str] | None = field(default_factory=dict)
    """The one currency or unit that each column may carry. None in the fit that sets them."""

    def allows_unit(self, column: str) -> bool:
        """Not where the formula wants text, as in ``I(dose == "10 mg")``, or the fit had none."""
        return not self.levels.get(column) and (self.units is None or column in self.units)

    def convention(self, which: str, column: str) -> Any:
        """That of the column in the fit, or else the one that all its columns shared."""
        by_column = self.conventions.get(which, {})
        shared = set(by_column.values())
        return by_column.get(column, shared.pop() if len(shared) == 1 else None)
