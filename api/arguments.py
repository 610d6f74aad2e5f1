"""Checks and readings of the plain arguments that many public functions take."""

from collections.abc import Iterable
from numbers import Integral

import numpy as np


def as_names(given: str | Iterable[str] | None) -> list[str]:
    """One name, several or none, as a list."""
    return [] if given is None else [given] if isinstance(given, str) else list(given)


def require_flags(**flags: object) -> None:
    """Refuse anything but a boolean, since the text "False" would count as true."""
    for name, flag in flags.items():
        if not isinstance(flag, bool | np.bool_):
            raise TypeError(f"{name} must be True or False, not {flag!r}.")


def require_counts(**counts: object) -> None:
    for name, count in counts.items():
        if isinstance(count, bool) or not isinstance(count, Integral):
            raise TypeError(f"{name} must be a whole number, not {count!r}.")
        if int(count) < 1:
            raise ValueError(f"{name} must be at least 1, not {count}.")
