"""Ordinary columns for what a process's prior leaves open: a level, a line, a pattern.

A formula can span those in many ways, as C(month) does a season in dates. So the rows decide.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from linbayes.models.design.formula.node import Node
from linbayes.models.types import Array

#: A column is spanned if the others leave a smaller share of its norm. That is rounding, for times
#: that are up to 1e9 times their span from zero.
MAX_LEFT = 1e-6

#: The same for a line in calendar steps, so that one in elapsed days can stand for it. Months
#: differ in length by enough to leave this much over half a year.
MAX_LEFT_OF_CALENDAR = 0.01

#: Below this share of the largest, a singular value of columns of unit norm is rounding.
RANK_TOLERANCE = 1e-12


@dataclass(frozen=True)
class OpenColumns:
    process: Node
    fields: list[str]
    centre: float
    """Of the line, in steps."""

    @classmethod
    def all_of(cls, process: Node, centre: float) -> "OpenColumns":
        """A coefficient that varies has a level, even if its process varies about zero."""
        order = process.value.get("order", int(process.value["by"] is not None))
        phases = [f"phase {j}" for j in range(1, process.value.get("period", 0))]
        return cls(process, ["level", "linear"][:order] + phases, centre)

    def __len__(self) -> int:
        return len(self.fields)

    def names(self) -> list[str]:
        """The level of a coefficient that varies is named as if the formula had its column."""
        by = self.process.value["by"]
        return [
            by.text if by and field == "level" else f"{self.process.text}[{field}]"
            for field in self.fields
        ]

    def columns(self, values: Array) -> Array:
        """From the rows' steps and multipliers. The last phase is minus the sum of the others."""
        steps, multipliers = values
        period = self.process.value.get("period", 1)
        phases = steps % period + 1
        last = phases == period

        def shape(field: str) -> Array:
            if field.startswith("phase"):
                return np.asarray((phases == int(field.split()[1])) * 1.0 - last)
            return steps - self.centre if field == "linear" else np.ones(len(steps))

        return np.asarray(np.array(list(map(shape, self.fields))) * multipliers)


@dataclass(frozen=True)
class Span:
    """The evidence for which are needed: rows with the products of X's columns, and then theirs."""

    rows: Array
    candidates: Sequence[OpenColumns] = ()
    on_calendar: Collection[Node] = ()
    """The processes whose dates are also among the formula's other terms."""

    def merge(self, other: "Span") -> "Span":
        return replace(self, rows=np.linalg.qr(np.vstack([self.rows, other.rows]), mode="r"))

    def result(self) -> dict[str, Any]:
        unit = self.rows / np.linalg.norm(self.rows, axis=0).clip(1e-300)
        others, left = np.hsplit(unit, [unit.shape[1] - sum(map(len, self.candidates))])
        if others.size:
            left = left - others @ np.linalg.lstsq(others, left, RANK_TOLERANCE)[0]
        found = {}
        for each in self.candidates:
            fields, dated = [], each.process in self.on_calendar
            for field in each.fields:
                column, left = left[:, 0], left[:, 1:]
                least = MAX_LEFT_OF_CALENDAR if dated and field == "linear" else MAX_LEFT
                if (norm := np.linalg.norm(column)) > least:
                    left = left - np.outer(column, column @ left) / norm**2
                    fields.append(field)
            found[each.process.text] = {"fields": fields, "centre": each.centre}
        return found
