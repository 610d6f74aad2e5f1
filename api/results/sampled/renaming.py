"""`names=`: what a sampler's variables stand for, as plain names, lists or functions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from linbayes.models.data.columns import listing
from linbayes.models.types import Array

#: One variable's meaning: our name, None to ignore it, a name for each entry, or a conversion.
type Meaning = str | Sequence[str | None] | Callable[[Array], Mapping[str, ArrayLike]] | None

#: The meanings of the sampler's variables, a function of all of them, or a bare array's entries.
type Names = (
    Mapping[str, Meaning]
    | Callable[[dict[str, Array]], Mapping[str, ArrayLike]]
    | Sequence[str | None]
)

#: The sampler's names mapped to ours.
type PlainNames = dict[str, str]


def plain_names(given: dict[str, Any], names: Names | None) -> tuple[dict[str, Any], PlainNames]:
    """Each part that a list or a function makes becomes a variable, with a plain name.

    A variable that is to be ignored is left out.
    """
    if names is None:
        return given, {}
    if callable(names):
        arrays = {name: by_chain(name, values) for name, values in given.items()}
        return _converted(names(arrays), "names"), {}
    if not isinstance(names, Mapping):
        raise TypeError(
            f"names must be a dict such as {{'beta': 'w'}}, or a function, not {names!r}. A list "
            "names the entries of draws that are one array."
        )
    variables = dict(given)
    plain: PlainNames = {}
    for theirs, meaning in names.items():
        if theirs not in given:
            raise ValueError(
                f"names has the key {theirs!r}, but the draws hold {listing(list(given))}. Its "
                "keys are your names and its values ours, as in {'beta': 'w'}."
            )
        if isinstance(meaning, str):
            plain[theirs] = meaning
            continue
        del variables[theirs]
        if meaning is None:
            continue
        whole = by_chain(theirs, given[theirs])
        if callable(meaning):
            parts = _converted(meaning(whole), f"names[{theirs!r}]")
        else:
            parts = _split(theirs, whole, meaning)
        for ours, values in parts.items():
            variables[f"{theirs} as {ours}"], plain[f"{theirs} as {ours}"] = values, ours
    return variables, plain


def is_list(names: object) -> bool:
    return isinstance(names, Sequence) and not isinstance(names, str)


def real_array(values: ArrayLike, name: str) -> Array:
    """Any library's array as NumPy's, with NaN where it is masked."""
    try:
        floats = np.ma.asarray(values).astype(float, casting="same_kind")
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{name} must be an array of real numbers, with chains of equal length."
        ) from error
    return np.asarray(np.ma.filled(floats, np.nan))


def chains_first(name: str, values: xr.DataArray) -> xr.DataArray:
    if not {"chain", "draw"} <= set(values.dims):
        raise ValueError(
            f"{name!r} must have the dimensions 'chain' and 'draw', and has {values.dims}. For "
            "a single chain, use .expand_dims('chain')."
        )
    return values.transpose("chain", "draw", ...)


def by_chain(name: str, values: Any) -> Array:
    """Shaped (chain, draw, ...), whatever the order of a labelled array's dims."""
    ordered = chains_first(name, values) if isinstance(values, xr.DataArray) else values
    return real_array(ordered, repr(name))


def _converted(result: object, function: str) -> dict[str, Any]:
    if not isinstance(result, Mapping) or not all(isinstance(key, str) for key in result):
        raise TypeError(
            f"The function {function} must return a dict by the model's names, as in "
            f"{{'sigma': precision ** -0.5}}, not a {type(result).__name__}."
        )
    return dict(result)


def _split(name: str, values: Array, entries: Sequence[str | None]) -> dict[str, Array]:
    """Entries with one name form one vector, in their order."""
    if not is_list(entries) or not all(isinstance(each, str | None) for each in entries):
        raise TypeError(
            f"names maps {name!r} to {entries!r}. Give one of the model's names, None, a list "
            "with one of those for each entry, or a function."
        )
    if values.ndim != 3 or values.shape[2] != len(entries):
        raise ValueError(
            f"names lists {len(entries)} entries for {name!r}, which must then be shaped (chain, "
            f"draw, {len(entries)}), not {values.shape}. List None for an entry to ignore."
        )
    return {
        ours: values[..., [j for j, each in enumerate(entries) if each == ours]]
        for ours in dict.fromkeys(entries)
        if ours is not None
    }
