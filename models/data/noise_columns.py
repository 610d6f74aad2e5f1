"""Which of a table's columns describe its noise."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from linbayes.models.data.columns import row_name
from linbayes.models.data.inputs import ColumnLike, RowLabels
from linbayes.models.types import Array


class ErrorStructure:
    """What ``errors=`` takes. Its class's name stands for its kind, in messages and in files."""

    #: For each field of `NoiseColumns` that it fills, the attribute that names the column.
    roles: ClassVar[Mapping[str, str]]


@dataclass(frozen=True)
class NoiseColumns:
    known: bool = False
    """Whether rows come with standard errors, in place of weights."""
    strata: str | None = None
    time: str | None = None
    """The column of regular times."""
    series: str | None = None
    """The column within whose levels errors are correlated."""
    errors: str | None = None
    """The name of the `ErrorStructure`; None for independent errors."""

    @classmethod
    def read(
        cls, se: object, sigma_by: object, errors: object, weights: object, counts: object
    ) -> "NoiseColumns":
        """From the arguments of `Regression`."""
        if not isinstance(sigma_by, str | None):
            raise TypeError(
                "sigma_by takes the name of one column, as in sigma_by='arm'. For a sigma in each "
                "cell of two columns, join them in one."
            )
        if not isinstance(errors, ErrorStructure | None):
            raise TypeError(f"errors takes a structure such as lb.AR1(time, by=), not {errors!r}.")
        if se is not None and (weights is not None or sigma_by is not None):
            other = "weights" if sigma_by is None else "sigma_by"
            raise ValueError(f"se= gives each row's noise in full, so it cannot go with {other}=.")
        if errors is None:
            return cls(se is not None, sigma_by)
        name = type(errors).__name__
        if counts is not None:
            raise ValueError(f"errors={name} cannot go with counts=, which would repeat a time.")
        columns = {role: getattr(errors, own) for role, own in errors.roles.items()}
        if "strata" in columns and (se is not None or sigma_by not in (None, columns["strata"])):
            raise ValueError(
                f"errors={name} estimates a sigma for each level of {columns['strata']}, so it "
                f"cannot go with {'sigma_by' if se is None else 'se'}=."
            )
        return replace(cls(se is not None, sigma_by, errors=name), **columns)

    @property
    def independent(self) -> "NoiseColumns":
        """What each row's noise needs, with no regard to the others."""
        return NoiseColumns(self.known, self.strata)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name in (self.strata, self.time, self.series) if name is not None)

    @property
    def argument(self) -> str:
        """The argument that gives the rows' precisions."""
        return "se" if self.known else "weights"

    @property
    def strata_argument(self) -> str:
        """The argument that gave the strata. Errors with no time have them as their visits."""
        return f"errors={self.errors}" if self.errors and self.time is None else "sigma_by="

    def either(self, weights: ColumnLike | None, se: ColumnLike | None) -> ColumnLike | None:
        """The value of `argument`. The other one is an error."""
        given, other = (se, weights) if self.known else (weights, se)
        if other is not None:
            raise ValueError(
                "The model was fitted with se=, so give the new rows se=, and no weights=."
                if self.known
                else "The model was not fitted with se=, so it takes none for new rows."
            )
        return given

    def precisions(self, values: Array, labels: RowLabels) -> Array:
        """From the values of `argument`."""
        if not self.known:
            return values
        if (wrong := values <= 0).any():
            row = int(wrong.argmax())
            raise ValueError(
                f"se must be positive, but {row_name(labels, row)} has {values[row]:g}."
            )
        return np.asarray(values**-2.0)

    def require_plain(self, purpose: str, way_out: str) -> None:
        """Raise unless the errors are independent, with one σ."""
        if self.names:
            given = f"errors={self.errors}" if self.errors else "sigma_by="
            raise ValueError(
                f"{purpose} takes one sigma and independent errors, not {given}. {way_out}"
            )
