"""A design: how a row of data becomes a row of numbers, now and for any later table."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from linbayes.models.data.batch import Batch
from linbayes.models.data.inputs import ColumnLike, RowsLike
from linbayes.models.data.noise_columns import NoiseColumns
from linbayes.models.data.rows import Rows
from linbayes.models.data.times import Clock
from linbayes.models.design.nest import Nest
from linbayes.models.design.smooth import Smooth
from linbayes.models.related.among import Among
from linbayes.models.types import Array, Mask


@dataclass(frozen=True)
class Grouping:
    """A column of a group term, such as ``x|g``, or a process: one effect for each level."""

    name: str
    levels: tuple[Any, ...]
    columns: tuple[str, ...] = field(default=(), compare=False)
    """The source columns that decide a row's level."""
    correlated_in: int | None = None
    """Groupings with the same number are the columns of one term, whose effects are correlated."""
    along: tuple[str, ...] = ()
    """For a process, the source columns of its times or sites. Its `columns` decide the copy."""
    relate: Callable[[], Among] | None = field(default=None, compare=False)
    """Unless the levels are independent."""

    @cached_property
    def among(self) -> Among | None:
        return None if self.relate is None else self.relate()

    @property
    def written(self) -> str:
        """As in a formula."""
        return self.name if self.along else f"({self.name})"


@dataclass(frozen=True)
class FixedTerm:
    """Columns of X that belong together, such as a category's indicators."""

    name: str
    columns: range
    factors: frozenset[str]
    """What it is the product of. The intercept has none."""
    by_columns: str = field(default="", compare=False)
    """Its name with each factor as its source column: ``a:x`` for ``C(a):log(x)``."""


class Design(ABC):
    """What was learned about the columns. Immutable; made by `from_formula` or `from_arrays`."""

    @property
    @abstractmethod
    def formula(self) -> str | None:
        """The formula as written; None for arrays."""

    @property
    @abstractmethod
    def response(self) -> str:
        """The name of y."""

    @property
    @abstractmethod
    def names(self) -> tuple[str, ...]:
        """The fixed coefficients, one for each column of X."""

    @property
    @abstractmethod
    def width(self) -> int:
        """``len(names)``, without making the names."""

    @property
    @abstractmethod
    def intercept(self) -> int | None:
        """Which column of X is the intercept, if one is."""

    @property
    def numeric_parts(self) -> Sequence[str]:
        """For each fixed coefficient, the name of what gives it units; "" if it has none."""
        return self.names

    @property
    def groupings(self) -> tuple[Grouping, ...]:
        return ()

    @property
    def terms(self) -> tuple[FixedTerm, ...]:
        """In the order of their columns."""
        return tuple(
            FixedTerm(name, range(j, j + 1), frozenset([name] * (j != self.intercept)))
            for j, name in enumerate(self.names)
        )

    @property
    def smooths(self) -> tuple[Smooth, ...]:
        """In the order of their penalised columns, which are the last of X."""
        return ()

    @property
    def unpenalised(self) -> "Design":
        """The design of the first columns of X: those that the prior on the weights covers."""
        return self

    @property
    def like_neighbours(self) -> Mapping[str, float]:
        """By smooth, a large correlation of neighbours' residuals, as it was when last saved."""
        return {}

    def with_like_neighbours(self, found: Mapping[str, float]) -> "Design":
        return self

    def with_groups(self, columns: Collection[str]) -> "Design":
        """The design with only the group terms whose levels these source columns decide."""
        return self

    def fitted_times(self, column: str) -> Sequence[Any] | None:
        """The column's distinct values in order, if a walk or a season has kept them."""
        return None

    def with_new_groups(self) -> "Design":
        """The design that encodes each row as in groups that the fit has not seen."""
        return self

    @property
    def noise(self) -> NoiseColumns:
        return NoiseColumns()

    def with_noise(self, noise: NoiseColumns) -> "Design":
        """The design that reads only some of the noise's columns."""
        return self

    @property
    def strata(self) -> Sequence[Any]:
        """The levels that have a σ of their own; none if there is one σ."""
        return ()

    @property
    def series(self) -> Sequence[Any]:
        """The levels within which errors are correlated; none if all rows are one series."""
        return ()

    @property
    def clock(self) -> Clock | None:
        """If the noise reads a column of times."""
        return None

    def levels(self, column: str) -> Sequence[Any] | None:
        """The values of a source column that is used by level; None for any other."""
        return None

    @property
    def nests(self) -> Sequence[Nest] | None:
        """None if they were never sought, as in a fit from a file of format 1 or 2."""
        return ()

    @property
    def response_inverse(self) -> Callable[[Array], Array] | None:
        """The increasing map from the response back to its column, if there is a known one."""
        return np.asarray

    @property
    def offsets(self) -> tuple[str, ...]:
        """The terms whose coefficient is 1, as written."""
        return ()

    @property
    @abstractmethod
    def weights_column(self) -> str | None:
        """The source column of the rows' precisions or standard errors, if one was named."""

    @property
    def coef_names(self) -> tuple[str, ...]:
        """The fixed coefficients, then each grouping's effects."""
        effects = (f"{g.name}[{level}]" for g in self.groupings for level in g.levels)
        return (*self.names, *effects)

    @property
    @abstractmethod
    def columns(self) -> tuple[str, ...]:
        """The source columns that a fit reads."""

    @property
    @abstractmethod
    def predictors(self) -> dict[str, str]:
        """The source columns that the mean depends on, with the kind of each."""

    @property
    def inputs(self) -> dict[str, str]:
        """The same for all that `encode` reads, which includes the noise's columns."""
        return self.predictors

    @property
    @abstractmethod
    def notes(self) -> tuple[str, ...]:
        """Sentences to print with the model, such as the unit of a date."""

    def require_fixed(self, purpose: str, way_out: str) -> None:
        """Raise unless all terms are fixed, and the errors independent with one σ."""
        self.noise.require_plain(purpose, way_out)
        if processes := [grouping.name for grouping in self.groupings if grouping.along]:
            raise ValueError(
                f"{purpose} takes no {processes[0]}, which is defined by its prior. {way_out}"
            )
        if self.groupings:
            raise ValueError(
                f"{purpose} takes no group term ({self.groupings[0].name}), whose effects are "
                f"defined by their prior. Write the grouping as a category, such as C(g). {way_out}"
            )
        if self.smooths:
            raise ValueError(
                f"{purpose} takes no smooth {self.smooths[0].term}, whose penalty is a prior. "
                f"Write a spline such as cr(x, df=5). {way_out}"
            )

    def prepared[T](self, data: T) -> T:
        """A file, set to read its cells as the fit did; any other data as it is."""
        return data

    @abstractmethod
    def encode(self, new: RowsLike) -> tuple[Batch, Mask, pd.Index | None]:
        """The complete rows of `new`, a mask of them among all rows, and all rows' labels."""

    @abstractmethod
    def extend(
        self,
        data: RowsLike,
        y: ColumnLike | None = None,
        *,
        weights: ColumnLike | None = None,
        counts: ColumnLike | None = None,
    ) -> tuple["Design", Rows]:
        """The design with any new groups appended, and the new rows alone."""

    @abstractmethod
    def record(self) -> dict[str, Any]:
        """Everything that was learned, as plain lists and dicts."""

    def to_json(self) -> str:
        return json.dumps(self.record(), allow_nan=False)
