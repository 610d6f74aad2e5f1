"""What the priors and the results know of a smooth: which columns of X are its own."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Smooth:
    """One curve with one sd. A smooth by a category is one of these for each level."""

    name: str
    """Such as ``s(x)`` or ``s(x):arm[b]``."""
    term: str
    """The name without the level."""
    linear: range
    """Its straight line, under the prior on the weights. Empty if cyclic, or in another term."""
    penalised: range
    """Their weights are independent, with the sd τ."""
    multiplier: int | None
    """For a varying coefficient, the column that it multiplies."""
    knots: int | None
    """How many it has; None if there is one at every distinct value, so that more cannot help."""
    slack: float
    """The overhang up to which a line may stand for the curve."""

    @property
    def columns(self) -> list[int]:
        return [*self.linear, *self.penalised]
