"""How a formula's smooths were read, where a user may have meant something else."""

from collections.abc import Iterator, Sequence

from linbayes.models.design.formula.node import Node
from linbayes.models.design.formula.smooths.splines import Spline
from linbayes.models.design.formula.smooths.terms import smooth_name


def smooth_notes(
    smooth: Node, spline: Spline, extent: Sequence[float], by_level: bool
) -> Iterator[str]:
    """`extent` is the range of x over all the rows, and `by_level` whether `by` is a category."""
    name, by = smooth_name(smooth), smooth.value["by"]
    x, start, end = smooth.args[0].text, spline.origin, spline.origin + spline.unit
    if smooth.value["cyclic"] is True:
        yield (
            f"{name} takes the period to be {spline.unit:g}, so that {x} = {end:g} is "
            f"{x} = {start:g} again. Give cyclic= a number to set it."
        )
    if by is not None and not by_level:
        yield (
            f"{by.text} is a number, so {name} is how its coefficient varies with {x}; "
            "gp() and rw() take the same by=, for rougher changes. For a surface that bends in "
            f"both, write te({x}, {by.text}). Only if {by.text} stands for a few groups, write "
            f"by=C({by.text}) for a curve in each."
        )
    if not spline.reaches(*extent):  # a saved fit may have been updated so
        yield past_the_knots(smooth, spline, *extent)


def past_the_knots(smooth: Node, spline: Spline, low: float, high: float) -> str:
    return (
        f"{smooth_name(smooth)} has its knots from {spline.origin:g} to "
        f"{spline.origin + spline.unit:g} and cannot bend to follow rows beyond them, but the "
        f"rows reach from {low:g} to {high:g}. Fit all the rows again, with lb.Regression."
    )
