"""Which categories and groupings are nested in which other columns.

As in R's emmeans, there are two signs. The formula nests b in a if it has b only in terms with a,
and a also elsewhere. The data nest b in a if each level of b occurs with one value of a. More rows
can only undo the second, so a table's evidence merges with another's.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

import numpy as np
import pandas as pd

from linbayes.models.data.columns import CATEGORIES, NUMBERS, TEXT, Categories
from linbayes.models.data.tables import Table
from linbayes.models.design.formula.syntax.parse import Formula
from linbayes.models.design.nest import Nest

#: Columns are first tried on about this many rows, which rules out nearly all that vary.
TRIAL_ROWS = 256

type _Names = tuple[str, ...]


@dataclass(frozen=True)
class Nesting:
    """An `Accumulator`. For each nest's inner and formula columns, its table of cells."""

    tables: Mapping[tuple[_Names, _Names], Mapping[str, Sequence[Any]]]
    numbers: frozenset[str] = frozenset()
    """Columns of numbers that are no categories. They count while they have at most two values."""

    @classmethod
    def of(
        cls,
        formula: Formula,
        table: Table,
        kinds: Mapping[str, str],
        spelt: Callable[[str], Categories],
    ) -> "Nesting":
        """`spelt` gives a column's levels under the names that the fit has for them."""
        levelled = {n for n, kind in kinds.items() if kind in (TEXT, CATEGORIES)}
        levelled |= formula.level_columns
        numbers = {n for n, kind in kinds.items() if kind == NUMBERS} - levelled
        trial = slice(None, None, max(len(table) // TRIAL_ROWS, 1))

        @cache
        def has_levels(name: str) -> bool:
            if name not in numbers:
                return name in levelled
            x = table.columns[name].numbers()
            return all(len(pd.unique(each)) <= 2 for each in (x[trial], x))

        found, categories = {}, cache(spelt)
        for inner, within in _units(formula, levelled):
            units = reduce(Categories.cross, map(categories, inner + within))
            a_row = np.empty(len(units.levels), dtype=np.intp)
            a_row[units.codes] = np.arange(len(table))
            twins, cells = a_row[units.codes], {}
            for name in filter(has_levels, kinds):
                own = categories(name)
                if all(np.array_equal(own.codes[twins[s]], own.codes[s]) for s in (trial, ...)):
                    cells[name] = [own.levels[code] for code in own.codes[a_row].tolist()]
            if len(cells) > len(inner):
                found[inner, within] = cells
        return cls(found, frozenset(numbers))

    @classmethod
    def of_state(cls, records: Sequence[Mapping[str, Any]]) -> "Nesting":
        return cls({(tuple(r["inner"]), tuple(r["within"])): r["cells"] for r in records})

    def merge(self, other: "Nesting") -> "Nesting":
        found, numbers = {}, self.numbers | other.numbers
        for (inner, within), cells in self.tables.items():
            later = other.tables.get((inner, within), {})
            both = {name: [*own, *later[name]] for name, own in cells.items() if name in later}
            if not both:
                continue
            keys = [both[name] for name in inner + within]
            units = keys[0] if len(keys) == 1 else list(zip(*keys, strict=True))
            kept = {}
            for name, values in both.items():
                of_unit = dict(zip(units, values, strict=True))
                constant = name in inner + within or list(map(of_unit.get, units)) == values
                if constant and (name not in numbers or len(set(values)) <= 2):
                    kept[name] = list(of_unit.values())
            if len(kept) > len(inner):
                found[inner, within] = kept
        return Nesting(found, numbers)

    def result(self) -> list[dict[str, Any]]:
        """Each `Nest` as plain values. The order of its cells is free of the rows'."""
        records = []
        for (inner, within), cells in self.tables.items():
            rows = sorted(zip(*cells.values(), strict=True), key=repr)
            columns = dict(zip(cells, map(list, zip(*rows, strict=True)), strict=True))
            records.append({"inner": list(inner), "within": list(within), "cells": columns})
        return records


def are_nests(records: Any, predictors: Sequence[str]) -> bool:
    """Whether a saved entry has the form of `Nesting.result`."""
    return all(
        nest.inner
        and {*nest.inner, *nest.within} <= set(nest.cells) <= set(predictors)
        and len(set(map(len, nest.cells.values()))) == 1
        and all(isinstance(v, str | int | float) for own in nest.cells.values() for v in own)
        for nest in (Nest(**record) for record in records)
    )


def _units(formula: Formula, levelled: set[str]) -> Iterator[tuple[_Names, _Names]]:
    """Each set of columns that stand only together, and the others that always stand with them."""
    terms = [*formula.terms, *(g.keys for g in formula.groups)]
    terms += [term for group in formula.groups for term in group.terms]
    together: dict[str, frozenset[str]] = {}
    for term in terms:
        names = frozenset(f.bare.value for f in term if f.bare.op == "column") & levelled
        together |= {name: together.get(name, names) & names for name in names}
    order = [name for name in formula.predictors if name in together]
    for names in dict.fromkeys(map(together.__getitem__, order)):
        inner = tuple(name for name in order if together[name] == names)
        yield inner, tuple(name for name in order if name in names and name not in inner)
