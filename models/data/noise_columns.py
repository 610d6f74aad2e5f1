"""Which of a table's columns describe its noise."""

from dataclasses import astuple, dataclass

import numpy as np

from linbayes.models.data.columns import row_name
from linbayes.models.data.inputs import ColumnLike, RowLabels
from linbayes.models.types import Array


@dataclass(frozen=True)
class AR1:
    """Errors that follow a stationary first-order autoregression, for ``errors=``.

    Two errors that are h steps apart have the correlation `rho`ʰ, and `sigma` is the sd of each.

    Parameters
    ----------
    time
        The column of whole numbers, or of regular dates. There may be gaps.
    by
        The column that tells independent series apart, if there are several.
    """

    time: str
    by: str | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.time, str) and isinstance(self.by, str | None)):
            raise TypeError(
                "AR1 takes the names of columns, as in lb.AR1('month', by='shop'). For an index, "
                "pass data.reset_index(); for a series that two columns define, join them in one."
            )
        if self.time == self.by:
            raise ValueError(f"AR1 needs one column for the time and another for by, not {self}.")


@dataclass(frozen=True)
class NoiseColumns:
    known: bool = False
    """Whether rows come with standard errors, in place of weights."""
    strata: str | None = None
    time: str | None = None
    series: str | None = None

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
        if not isinstance(errors, AR1 | None):
            raise TypeError(f"errors takes lb.AR1(time, by=), not {errors!r}.")
        if se is not None and (weights is not None or sigma_by is not None):
            other = "weights" if sigma_by is None else "sigma_by"
            raise ValueError(f"se= gives each row's noise in full, so it cannot go with {other}=.")
        if errors is not None and counts is not None:
            raise ValueError("errors=AR1 cannot go with counts=, which would repeat a time.")
        return cls(se is not None, sigma_by, *(() if errors is None else astuple(errors)))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name in (self.strata, self.time, self.series) if name is not None)

    @property
    def argument(self) -> str:
        """The argument that gives the rows' precisions."""
        return "se" if self.known else "weights"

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
            given = "sigma_by=" if self.time is None else "errors=AR1"
            raise ValueError(
                f"{purpose} takes one sigma and independent errors, not {given}. {way_out}"
            )
