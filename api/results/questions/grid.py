"""The combinations of the predictors' values that exist, and their weights in a marginal mean.

Crossed columns combine freely. A nested unit, such as a site, combines only with its own region.
A mean gives each region the same weight, and shares that among its sites, as R's emmeans does.
"""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from linbayes.models.data.columns import Column
from linbayes.models.design.nest import Nest
from linbayes.models.types import Array, Indices

#: The most numbers in the grid's design matrix.
MAX_GRID_ENTRIES = 50_000_000


class ReferenceGrid:
    """The rows are in the order of the cells, which are the combinations of the `named` columns."""

    def __init__(
        self,
        values: Mapping[str, list[Any]],
        named: Sequence[str],
        nests: Sequence[Nest],
        width: int,
    ) -> None:
        self._values, self._named, self._most_rows = (
            values,
            list(named),
            MAX_GRID_ENTRIES // max(width, 1),
        )
        #: For each column that is nested, those that it is nested in.
        self.outer: dict[str, list[str]] = {}
        # Rows hold each value's place in its column's list.
        places = pd.DataFrame(index=[0])
        for nest in nests:
            if (cells := self._cells(nest)) is not None:
                places = self._joined(places, cells)
                self.outer |= {n: [c for c in nest.outer if c in cells] for n in nest.inner}
        for name in (name for name in values if name not in places):
            places = self._joined(places, self._all(name))
        if not len(places):
            raise ValueError(
                f"The data have no such combination of levels. {self.nesting} For a combination "
                "that does not occur, use predict()."
            )
        self._places = places.sort_values(list(values), ignore_index=True) if values else places
        self.rows = pd.DataFrame(index=self._places.index)
        for name, own in values.items():
            self.rows[name] = pd.Series(own).array.take(self._places[name].to_numpy())
        #: Each row's cell.
        self.cell: Indices = group_numbers(self._places[self._named])

    @property
    def cells(self) -> pd.DataFrame:
        return self.rows[self._named].iloc[np.unique(self.cell, return_index=True)[1]]

    @property
    def nesting(self) -> str:
        """In words."""
        return " ".join(
            f"{name} is nested in {', '.join(own)}." for name, own in self.outer.items()
        )

    @property
    def weights(self) -> Array:
        """Of each row in its cell: equal among the outermost levels, and then within each."""

        def depth(name: str) -> int:
            return len(self.outer.get(name, ()))

        averaged = sorted((name for name in self._values if name not in self._named), key=depth)
        weights, columns, above = np.ones(len(self.rows)), list(self._named), self.cell
        for _, layer in groupby(averaged, depth):
            columns += layer
            below = group_numbers(self._places[columns])
            weights /= np.bincount(above[np.unique(below, return_index=True)[1]])[above]
            above = below
        return weights

    def _cells(self, nest: Nest) -> pd.DataFrame | None:
        """The nest's cells among the values; None if it does not bear on them.

        An outer column at a value that no unit has, such as a mean, is held there for all. A unit
        that the fit has not seen may be in any.
        """
        if not {*nest.inner, *nest.within} <= self._values.keys():
            return None
        wanted = {
            n: _as_levels(n, self._values[n], own)
            for n, own in nest.cells.items()
            if n in self._values
        }
        unseen = {n: ~pd.Series(own).isin(nest.cells[n]).to_numpy() for n, own in wanted.items()}
        names = [name for name in wanted if name in nest.inner or not unseen[name].all()]
        if len(names) == len(nest.inner):
            return None
        cells = pd.DataFrame({name: _places_of(nest.cells[name], wanted[name]) for name in names})
        parts = [cells[(cells >= 0).all(axis=1)]]
        for name in (name for name in nest.inner if unseen[name].any()):
            part = self._all(name)[unseen[name]]
            for other in (other for other in names if other != name):
                part = self._joined(part, self._all(other))
            parts.append(part)
        return pd.concat(parts).drop_duplicates()

    def _all(self, name: str) -> pd.DataFrame:
        return pd.DataFrame({name: np.arange(len(self._values[name]))})

    def _joined(self, left: pd.DataFrame, right: pd.DataFrame) -> pd.DataFrame:
        """The rows that agree in the columns that both have; counted before they are made."""
        shared, size = [name for name in left if name in right], len(left) * len(right)
        if shared:
            size = int((left[shared].value_counts() * right[shared].value_counts()).sum())
        if size > self._most_rows:
            raise ValueError(
                f"The categories have at least {size:,} combinations, too many to average over. "
                "Hold some of them at one level with at=."
            )
        return left.merge(right, on=shared) if shared else left.merge(right, how="cross")


def group_numbers(table: pd.DataFrame) -> Indices:
    """For each row, which of the distinct rows it is, in the order in which they first occur."""
    if not table.shape[1]:
        return np.zeros(len(table), dtype=np.intp)
    return np.asarray(table.groupby(list(table), sort=False).ngroup(), dtype=np.intp)


def _as_levels(name: str, values: list[Any], known: Sequence[Any]) -> list[Any]:
    """Values as the design names them: a date as its text, for one."""
    found = Column(name, pd.Series(values), None).categories.as_fitted(known)
    return [found.levels[code] for code in found.codes]


def _places_of(values: Sequence[Any], among: list[Any]) -> list[int]:
    place = {value: i for i, value in enumerate(among)}
    return [place.get(value, -1) for value in values]
