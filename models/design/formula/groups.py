"""Which columns a formula's group terms give. Each is a grouping, with an effect for each level."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from linbayes.models.data.batch import MAX_DENSE_ENTRIES, GroupColumn
from linbayes.models.design.base import Grouping
from linbayes.models.design.formula.layout import Layout
from linbayes.models.design.formula.node import Node
from linbayes.models.design.formula.related_levels import among_of
from linbayes.models.design.formula.state import (
    State,
    copies_of,
    level_label,
    process_levels,
    relations_key,
)
from linbayes.models.design.formula.syntax.parse import GroupTerm, term_text
from linbayes.models.related.among import Among
from linbayes.models.types import Indices

#: Correlations grow as the square of a term's columns: this many have 435.
MAX_CORRELATED = 30

#: The most cross-products of the effects: among them, and with the fixed columns. Each takes
#: several times its 8 bytes while batches merge.
MAX_PRODUCTS = 100_000_000

#: A batch's rows have at most this many products of their effects, which are formed at once.
BATCH_PRODUCTS = 2**24


class _EffectColumn(NamedTuple):
    term: int
    position: int
    """Among the term's columns; -1 for its intercept."""
    correlated: bool


class GroupLayout:
    def __init__(self, terms: tuple[GroupTerm, ...], state: State) -> None:
        self._state = state
        self._terms, self._levels = terms, [state[term.state_key] for term in terms]
        self._layouts = [Layout(term.terms, state) for term in terms]
        self._columns: dict[str, _EffectColumn] = {}
        for i, (term, layout) in enumerate(zip(terms, self._layouts, strict=True)):
            keys, correlated = term_text(term.keys), term.correlated and layout.width > 1
            if correlated and layout.width > MAX_CORRELATED:
                raise ValueError(
                    f"A term on {keys} has {layout.width:,} columns, and at most {MAX_CORRELATED} "
                    f"can be correlated. Write || for independent effects, or (1|{keys}:category)."
                )
            for j, name in enumerate(layout.names()):
                ones = j == 0 and () in term.terms
                self._add(
                    f"{'1' if ones else name}|{keys}",
                    _EffectColumn(i, -1 if ones else j, correlated),
                )

    def check_size(self, n_fixed: int) -> None:
        """Refuse effects whose cross-products would be too many, before any is formed.

        Every level of a term shares a row with some level of each term, so these are the fewest.
        """
        counts = Counter(column.term for column in self._columns.values())
        sizes = [(count, len(self._levels[i])) for i, count in counts.items()]
        among = sum(k * j * max(m, n) for (k, m), (j, n) in product(sizes, sizes))
        with_fixed = n_fixed * sum(k * m for k, m in sizes)
        if among > MAX_PRODUCTS or with_fixed > MAX_DENSE_ENTRIES:
            i = max(counts, key=lambda i: counts[i] * len(self._levels[i]))
            raise ValueError(
                f"The term on {term_text(self._terms[i].keys)} has {counts[i]:,} × "
                f"{len(self._levels[i]):,} effects. The group terms need {among:,} products among "
                f"their effects and {with_fixed:,} with the fixed columns, and the limits are "
                f"{MAX_PRODUCTS:,} and {MAX_DENSE_ENTRIES:,}. Make a category with many levels a "
                "grouping: (1|a:e) has an effect only for each pair that occurs."
            )

    @property
    def most_rows(self) -> int:
        """Of a batch."""
        return max(BATCH_PRODUCTS // max(len(self._columns), 1) ** 2, 1)

    def groupings(self) -> tuple[Grouping, ...]:
        labels = [tuple(map(level_label, levels)) for levels in self._levels]
        return tuple(
            Grouping(
                name,
                labels[i],
                tuple(column for key in self._terms[i].keys for column in key.columns),
                correlated_in=i if correlated else None,
                relate=self._relate(i),
            )
            for name, (i, _, correlated) in self._columns.items()
        )

    def columns(
        self, codes: Sequence[Indices], values: Mapping[Node, Any]
    ) -> tuple[GroupColumn, ...]:
        """From each term's codes, and the values of the formula's factors."""
        matrices = [
            layout.matrix(values, 0, len(own))
            if len(own) and term.factors
            else np.empty((0, layout.width))
            for term, layout, own in zip(self._terms, self._layouts, codes, strict=True)
        ]
        return tuple(
            GroupColumn(codes[i], None if j < 0 else matrices[i][:, j], len(self._levels[i]))
            for i, j, _ in self._columns.values()
        )

    def _relate(self, i: int) -> Callable[[], Among] | None:
        if not (term := self._terms[i]).related:
            return None
        return partial(among_of, self._state[relations_key(term)], len(self._levels[i]))

    def _add(self, name: str, column: _EffectColumn) -> None:
        """An independent column that is written twice counts once."""
        first = self._columns.setdefault(name, column)
        if first is not column and (first.correlated or column.correlated):
            raise ValueError(
                f"The effects of ({name}) stand in two group terms. A term such as (x|g) has an "
                "intercept unless it is written (0 + x|g), so drop one of them."
            )


def process_grouping(process: Node, state: State) -> Grouping:
    levels, copies = process_levels(process, state), copies_of(process, state)
    return Grouping(
        process.text,
        tuple(levels.labels),
        tuple(copies.keys[0].columns) if copies else (),
        along=tuple(process.columns),
        relate=levels.among,
    )
