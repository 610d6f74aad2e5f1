"""How a formula's smooths were read, where a user may have meant something else."""

from collections.abc import Iterator

from linbayes.models.design.formula.expressions import Node
from linbayes.models.design.formula.parse import Formula
from linbayes.models.design.formula.smooth_terms import smooth_name
from linbayes.models.design.formula.splines import Spline
from linbayes.models.design.formula.state import State, extent_key, fixed_levels, spline_of


def smooth_notes(formula: Formula, state: State) -> Iterator[str]:
    for smooth in formula.smooths:
        name, spline, by = smooth_name(smooth), spline_of(smooth, state), smooth.value["by"]
        x, start, end = smooth.args[0].text, spline.origin, spline.origin + spline.unit
        if smooth.value["cyclic"] is True:
            yield (
                f"{name} takes the period to be {spline.unit:g}, so that {x} = {end:g} is "
                f"{x} = {start:g} again. Give cyclic= a number to set it."
            )
        if by is not None and fixed_levels(by, state) is None:
            yield (
                f"{by.text} is a number, so {name} is how its coefficient varies with {x}; "
                "gp() and rw() take the same by=, for rougher changes. For a surface that bends in "
                f"both, write te({x}, {by.text}). Only if {by.text} stands for a few groups, write "
                f"by=C({by.text}) for a curve in each."
            )
        low, high = state[extent_key(smooth)]
        if not spline.reaches(low, high):  # a saved fit may have been updated so
            yield past_the_knots(smooth, spline, low, high)


def past_the_knots(smooth: Node, spline: Spline, low: float, high: float) -> str:
    return (
        f"{smooth_name(smooth)} has its knots from {spline.origin:g} to "
        f"{spline.origin + spline.unit:g} and cannot bend to follow rows beyond them, but the "
        f"rows reach from {low:g} to {high:g}. Fit all the rows again, with lb.Regression."
    )
