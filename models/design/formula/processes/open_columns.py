"""Ordinary columns for what a walk's or a season's prior leaves open: a level, a line, a pattern.

A formula can span those in many ways, as C(month) does a season in dates. So the rows decide.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from linbayes.models.design.formula.node import Node
from linbayes.models.types import Array

#: A column is spanned if the others leave a smaller share of its norm. That lets a line in days
#: stand for one in months, which differ in length.
MAX_LEFT = 0.01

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
        if process.op == "season":
            return cls(process, [f"phase {j}" for j in range(1, process.value["period"])], centre)
        return cls(process, ["level", "linear"][: process.value.get("order", 0)], centre)

    def __len__(self) -> int:
        return len(self.fields)

    def names(self) -> list[str]:
        return [f"{self.process.text}[{field}]" for field in self.fields]

    def columns(self, values: Array) -> Array:
        """From the rows' steps and multipliers. The last phase is minus the sum of the others."""
        steps, multipliers = values
        if self.process.op == "season":
            period = self.process.value["period"]
            own = np.array([int(field.split()[1]) for field in self.fields])[:, None]
            phases = steps % period + 1
            return np.asarray(((phases == own) * 1.0 - (phases == period)) * multipliers)
        shapes = {"level": np.ones(len(steps)), "linear": steps - self.centre}
        return np.asarray(np.array([shapes[field] for field in self.fields]) * multipliers)


@dataclass(frozen=True)
class Span:
    """The evidence for which are needed: rows with the products of X's columns, and then theirs."""

    candidates: Sequence[OpenColumns]
    rows: Array

    def merge(self, other: "Span") -> "Span":
        return replace(self, rows=np.linalg.qr(np.vstack([self.rows, other.rows]), mode="r"))

    def result(self) -> dict[str, Any]:
        unit = self.rows / np.linalg.norm(self.rows, axis=0).clip(1e-300)
        others, left = np.hsplit(unit, [unit.shape[1] - sum(map(len, self.candidates))])
        if others.size:
            left = left - others @ np.linalg.lstsq(others, left, RANK_TOLERANCE)[0]
        found = {}
        for each in self.candidates:
            fields = []
            for field in each.fields:
                column, left = left[:, 0], left[:, 1:]
                if (norm := np.linalg.norm(column)) > MAX_LEFT:
                    left = left - np.outer(column, column @ left) / norm**2
                    fields.append(field)
            found[each.process.text] = {"fields": fields, "centre": each.centre}
        return found
