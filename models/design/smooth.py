"""What the priors and the results know of a smooth: which columns of X are its own."""

from collections.abc import Callable
from dataclasses import dataclass, field

from linbayes.models.types import Array, Indices


@dataclass(frozen=True, eq=False)
class Margin:
    """One direction of a surface, which has an sd of its own."""

    name: str
    """Such as ``te(x, z)[x]``."""
    shares: Array
    """Of each penalised column's roughness, the part that is in this direction."""
    smoothest: Indices
    """Which of those columns are its smoothest curve, each times a function of the other margin."""
    profiles: Callable[[Array], Array]
    """Those functions, shaped (function, row), at points shaped (margin, row)."""


@dataclass(frozen=True)
class Smooth:
    """A curve with one sd, or a surface with two. A smooth by a category is one for each level."""

    name: str
    """Such as ``s(x)`` or ``s(x):arm[b]``."""
    term: str
    """The name without the level."""
    linear: range
    """Its line or plane, under the prior on the weights. Empty if cyclic, or in other terms."""
    penalised: range
    """Their weights are independent. Those of a curve have the sd τ."""
    multiplier: int | None
    """For a varying coefficient, the column that it multiplies."""
    knots: int | None
    """How many it has; None if there is one at every distinct value, so that more cannot help."""
    margins: tuple[Margin, ...] = field(default=(), compare=False)
    """Of a surface. Its `knots` are the most that a margin has which could take more."""

    @property
    def taus(self) -> list[str]:
        """The names of its sds."""
        return [margin.name for margin in self.margins] or [self.name]

    @property
    def columns(self) -> list[int]:
        return [*self.linear, *self.penalised]
