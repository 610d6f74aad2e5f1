"""Checks and readings of the plain arguments that many public functions take."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from types import UnionType

import numpy as np

from linbayes.models.data.columns import listing


def as_names(given: str | Iterable[str] | None) -> list[str]:
    """One name, several or none, as a list."""
    return [] if given is None else [given] if isinstance(given, str) else list(given)


def pick[T](
    argument: str,
    names: str | Iterable[str],
    covered: Mapping[str, Iterable[T]],
    choices: Sequence[str] | None = None,
) -> list[T]:
    """What some names cover, each once. Of many names, an error shows only the `choices`."""
    wanted = as_names(names)
    if not wanted or not set(wanted) <= covered.keys():
        rest = "" if choices is None else ", or the label of one row"
        raise ValueError(
            f"{argument} takes some of {listing(choices or list(covered))}{rest}, not {names!r}."
        )
    return list(dict.fromkeys(each for name in wanted for each in covered[name]))


def require_kind(argument: str, given: object, kinds: type | UnionType, what: str) -> None:
    if not isinstance(given, kinds):
        raise TypeError(f"{argument} takes {what}, not {type(given).__name__}.")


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
