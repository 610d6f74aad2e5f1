"""The two things done to each table under a formula: summarise it, and turn it into batches."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from linbayes.models.data.batch import Batch
from linbayes.models.data.tables import Table
from linbayes.models.data.usable import Usable, usable_rows
from linbayes.models.design.formula.evaluation import Evaluation
from linbayes.models.design.formula.groups import GroupLayout
from linbayes.models.design.formula.layout import Layout
from linbayes.models.design.formula.parse import Formula
from linbayes.models.design.formula.state import State, Summary
from linbayes.models.types import Array

_Evaluated = tuple[Any, list[Any], dict[Any, Any], tuple[Any, ...]]
"""The response, the offsets, the fixed factors' values and each group term's codes."""


@dataclass(frozen=True)
class Encoder:
    """A formula and what it has learned so far. It holds no rows, and can be sent to a worker."""

    formula: Formula
    state: State
    roles: dict[str, str] = field(default_factory=dict)
    """The columns that hold the ``weights`` and the ``counts``."""
    with_response: bool = True

    @property
    def columns(self) -> tuple[str, ...]:
        response = self.formula.response.columns if self.with_response else ()
        return tuple(dict.fromkeys((*response, *self.formula.predictors, *self.roles.values())))

    @cached_property
    def group_layout(self) -> GroupLayout:
        """Once the state is whole."""
        return GroupLayout(self.formula.groups, self.state)

    def summarise(self, table: Table, in_memory: bool = False) -> Summary:
        """The table's evidence for whatever the state lacks."""
        usable, rows = self.complete(table)
        parts, unfinished = {}, False
        if len(rows):
            evaluation = Evaluation(rows, self.state, self._role(rows, "counts"), in_memory)
            self._evaluate(evaluation)
            parts, unfinished = evaluation.parts, evaluation.unfinished
        return Summary(parts, len(rows), len(table), Counter(usable.missing), unfinished)

    def complete(self, table: Table) -> tuple[Usable, Table]:
        """Which rows can be used, and those rows."""
        gaps = {name: column.missing for name, column in table.columns.items()}
        weights, counts = self._role(table, "weights"), self._role(table, "counts")
        usable = usable_rows(gaps, weights, counts, table.labels)
        if usable.keep is None:
            return usable, table
        labels = table.labels[usable.keep]
        columns = {name: c.take(usable.keep, labels) for name, c in table.columns.items()}
        return usable, Table(columns, labels)

    def batches(self, usable: Usable, rows: Table, layout: Layout, length: int) -> Iterator[Batch]:
        """Complete rows in batches of `length`. The first reports those that were dropped."""
        weights, counts = self._role(rows, "weights"), self._role(rows, "counts")
        if len(rows):
            evaluation = Evaluation(rows, self.state, counts, False, self.with_response)
            y, offsets, values, codes = self._evaluate(evaluation)
        else:
            y, offsets, values, codes = self._nothing()
        groups = self.group_layout.columns(codes, values)
        offset: Array | None = sum(offsets, np.zeros(len(rows))) if self.formula.offsets else None
        if y is not None and offset is not None:
            y = y - offset
        # X is built a batch at a time; here a matrix with no columns keeps its place.
        whole = Batch(
            np.empty((len(rows), 0)), y, weights, counts, groups, rows.labels, offset=offset
        )
        for start in range(0, max(len(rows), 1), length):
            stop = min(start + length, len(rows))
            X = layout.matrix(values, start, stop) if stop else np.empty((0, layout.width))
            n_dropped, missing = (0, {}) if start else (usable.n_dropped, usable.missing)
            yield replace(whole.take(slice(start, stop)), X=X, n_dropped=n_dropped, missing=missing)

    def _role(self, table: Table, role: str) -> Any:
        return table.columns[self.roles[role]].numbers() if role in self.roles else None

    def _evaluate(self, evaluation: Evaluation) -> _Evaluated:
        formula = self.formula
        y = evaluation.number(formula.response, "The response") if self.with_response else None
        values = {factor: evaluation.factor(factor) for factor in formula.factors}
        offsets = [evaluation.number(offset, "An offset") for offset in formula.offsets]
        return y, offsets, values, tuple(map(evaluation.group_codes, formula.groups))

    def _nothing(self) -> _Evaluated:
        """What `_evaluate` stands for when there are no rows, and so no types to check."""
        codes = (np.empty(0, dtype=np.intp),) * len(self.formula.groups)
        return np.empty(0) if self.with_response else None, [], {}, codes
