"""How a category's levels become columns."""

from functools import cached_property
from typing import Any

import numpy as np

from linbayes.models.data.columns import listing
from linbayes.models.types import Array, Indices

CONTRASTS = (
    *(f"contr.{name}" for name in ("treatment", "SAS", "sum", "helmert", "diff", "poly")),
    *("Treatment", "Sum", "Helmert", "Diff", "Poly"),
)


class Coding:
    """The columns of one category: one for each level, or one fewer if `reduced`."""

    def __init__(self, text: str, levels: list[Any], contrasts: Any, reduced: bool) -> None:
        from formulaic.transforms.contrasts import TreatmentContrasts

        self._text, self._levels, self._reduced = text, levels, reduced
        self._contrasts = contrasts or TreatmentContrasts()
        self._indicators = not reduced or isinstance(self._contrasts, TreatmentContrasts)

    def __len__(self) -> int:
        return len(self._levels) - self._reduced

    def names(self) -> list[str]:
        try:
            fields = self._contrasts.get_coding_column_names(self._levels, self._reduced)
        except ValueError:
            raise ValueError(
                f"The baseline of {self._text} is none of its levels: {listing(self._levels)}."
            ) from None
        pattern = self._contrasts.get_factor_format(self._levels, self._reduced)
        return [pattern.format(name=self._text, field=field) for field in fields]

    def columns(self, codes: Indices) -> Array:
        """Shape (columns, rows). Indicators come as booleans, which are cheaper to multiply."""
        return self._table == codes if self._indicators else self._table.take(codes, axis=1)  # type: ignore[no-any-return]

    @cached_property
    def _table(self) -> Any:
        """The code that each indicator stands for, or else each column's value at each level."""
        if not self._indicators:
            return np.asarray(self._contrasts.get_coding_matrix(self._levels), dtype=float).T.copy()
        shown = set(self._contrasts.get_coding_column_names(self._levels, self._reduced))
        return np.flatnonzero([level in shown for level in self._levels])[:, None]
