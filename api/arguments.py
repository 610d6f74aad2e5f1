"""Checks of the plain arguments that many public functions take."""

from numbers import Integral

import numpy as np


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
