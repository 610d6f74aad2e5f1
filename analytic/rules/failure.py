"""The error of a search or an integral that did not settle.

The numerics state the cause. The way out depends on the kind of model, so its owner adds that.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class NotConvergedError(ValueError):
    """The posterior may well exist, but no rule reached the tolerance."""


def not_converged() -> NotConvergedError:
    return NotConvergedError(
        "The integral over the hyperparameters did not converge. A prior may be too narrow for "
        "float64 (give the value as a number), far from the data (check its units), or too wide."
    )


@contextmanager
def advising(way_out: Callable[[], str]) -> Iterator[None]:
    try:
        yield
    except NotConvergedError as error:
        raise NotConvergedError(f"{error} {way_out()}") from None
