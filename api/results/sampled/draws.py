"""Matching the variables of anybody's draws to a regression's parameters."""

import re
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from linbayes.inference.draws import Draws
from linbayes.models.data.columns import listing
from linbayes.models.pymc.data import variable_name
from linbayes.models.types import Array
from linbayes.results.labels import Labels
from linbayes.results.sampled.opening import (
    DrawsLike,
    Naming,
    check_axes,
    check_names,
    common_shape,
    going_unread,
    open_draws,
    unread,
)
from linbayes.results.sampled.renaming import (
    Names,
    chains_first,
    real_array,
)

_LEVEL = re.compile(r"\[(?:T\.)?(.*?)\](?=:|$)")

#: `to_pymc` names a free variable so, where the parameter that results show follows from it.
_BEHIND = "centred_", "partial_"

#: Two variables for one parameter agree if they are this close, which single precision allows.
AGREEMENT = 1e-5


class Slots(NamedTuple):
    """Where a variable's entries go, among the weights followed by the scales."""

    places: list[int]
    labels: list[str]
    squared: bool = False


class Variable(NamedTuple):
    values: Array
    """Shaped (chain, draw, entry)."""
    labels: list[str] | None


def read_draws(draws: DrawsLike, labels: Labels, names: Names | None = None) -> Draws:
    """Match a tree, a dataset, a netCDF file or a dict of arrays to the model's parameters.

    `names` maps the sampler's variable names to ours. The values are copied, and not judged.
    """
    given, names, divergences = open_draws(draws, names)
    known = _vocabulary(labels)
    n_coef, parameters = len(labels.coef_names), parameter_names(labels)
    choices = f"'w' and {listing(parameters)}; add 2 to a scale's name for its variance"
    check_names(names, lambda ours: _key(ours) in known, choices)
    renamed = {theirs: ours for theirs, ours in names.items() if ours is not None}
    given = {name: values for name, values in given.items() if name in renamed or name not in names}
    meanings = {name: _key(renamed.get(name, name)) for name in given}
    used = [name for name in given if meanings[name] in known]
    if not used:
        raise ValueError(
            f"None of the draws' variables ({listing(list(given))}) is a parameter of the model "
            f"({listing(parameters)}). Map yours to ours, as in names={{'beta': 'w', 's2': "
            "'sigma2'}."
        )
    variables = {name: _read_variable(name, given[name]) for name in used}
    shape = common_shape({name: each.values for name, each in variables.items()})

    columns: dict[int, Array] = {}
    sources: dict[int, str] = {}
    twins: set[str] = set()
    conflicts: list[tuple[str, str]] = []
    # A bare `w` comes last, so that it can stand for the weights that have no variable of theirs.
    for name in sorted(used, key=lambda n: (meanings[n] == "w", known[meanings[n]][0].squared)):
        options = known[meanings[name]]
        if meanings[name] == "w":
            options = [*options, Slots([j for j in range(n_coef) if j not in columns], [])]
        slots = _match(name, variables[name], options)
        for place, values in zip(
            slots.places, variables[name].values.transpose(2, 0, 1), strict=True
        ):
            if name in renamed and sources.get(place) in renamed:
                raise ValueError(
                    f"names maps both {sources[place]!r} and {name!r} to {parameters[place]}."
                )
            # A negative variance stays negative, for the verdict to point out.
            values = np.sign(values) * np.abs(values) ** 0.5 if slots.squared else values
            if place not in columns or name in renamed:
                columns[place], sources[place] = values, name
            elif sources[place] not in renamed:
                twins.add(name)
                if not np.allclose(values, columns[place], AGREEMENT, 0, equal_nan=True):
                    conflicts.append((sources[place], name))

    places = np.array(sorted(columns), dtype=np.intp)
    table = np.stack([columns[place] for place in places.tolist()], axis=-1).reshape(*shape, -1)
    count = int(np.searchsorted(places, n_coef))
    behind = {variable_name(prefix + parameters[p]) for p in columns for prefix in _BEHIND}
    unused = unread(given, {*sources.values(), *twins, *behind})
    found = Draws(
        table[..., :count], places[:count], table[..., count:], places[count:] - n_coef,
        divergences, unused, tuple(conflicts),
    )  # fmt: skip
    check_axes(found.series)
    return found


def read_for_verdict(draws: DrawsLike, labels: Labels, names: Names | None) -> Draws:
    """As `read_draws`, but refuse draws of which a parameter's may be going unread."""
    read = read_draws(draws, labels, names)
    if read.conflicts:
        first, second = read.conflicts[0]
        raise ValueError(
            f"{first!r} and {second!r} stand for the same parameter, and their draws disagree. Say "
            f"what else one of them is, or ignore it, as in names={{{second!r}: None}}."
        )
    if read.unused and (absent := absent_parameters(read, labels)):
        raise going_unread(read.unused, absent, "w" if absent[0].startswith("w[") else absent[0])
    return read


def naming_of(labels: Labels, draws: Draws) -> Naming:
    names = parameter_names(labels, draws)
    present = set(names)
    order = [name for name in labels.parameters if name in present]
    return Naming(names, order, absent_parameters(draws, labels))


def parameter_names(labels: Labels, draws: Draws | None = None) -> list[str]:
    """The weights and then the prior's scales; with `draws`, those along its `series`."""
    coefs, scales = labels.coef_names, labels.hyperparameters
    if draws is not None:
        coefs = tuple(coefs[j] for j in draws.weight_index)
        scales = tuple(scales[k] for k in draws.scale_index)
    return [*(f"w[{name}]" for name in coefs), *map(str, scales)]


def absent_parameters(draws: Draws, labels: Labels) -> list[str]:
    present = set(parameter_names(labels, draws))
    return [name for name in labels.parameters if name not in present]


def require_complete(draws: Draws, labels: Labels, why: str) -> None:
    if absent := absent_parameters(draws, labels):
        raise ValueError(f"{why} The draws lack {listing(absent)}.")


def _key(name: str) -> str:
    """Formula libraries differ in how they space and quote a term."""
    return name if name.startswith("w[") else re.sub(r"[\s`]", "", name)


def _vocabulary(labels: Labels) -> dict[str, list[Slots]]:
    """Each name that a variable may have, with its meanings, the likeliest first."""
    coefs, scales = labels.coef_names, labels.hyperparameters
    known: dict[str, list[Slots]] = {"w": [Slots(list(range(len(coefs))), list(coefs))]}

    def add(name: str, slots: Slots) -> None:
        known.setdefault(_key(name), []).append(slots)

    for name, (own, index) in labels.variables.items():
        places = [len(coefs) + k for k in ([own] if isinstance(own, int) else own)]
        entries = [] if index is None else list(index)
        add(name, Slots(places, entries))
        add(f"{name}2", Slots(places, entries, squared=True))
    for place, scale in enumerate(scales, len(coefs)):
        if scale.label is not None:
            add(str(scale), Slots([place], []))
            add(f"{scale.name}2[{scale.label}]", Slots([place], [], squared=True))
            add(f"{scale.label}_sigma", Slots([place], []))  # Bambi's name

    # Bambi has a variable for each term, along its levels: a[T.u]:b[T.v] is "a:b" at "u, v".
    terms: dict[str, Slots] = {}
    for place, name in enumerate(coefs):
        add(f"w[{name}]", Slots([place], []))
        add(name, Slots([place], []))
        if levels := _LEVEL.findall(name):
            term = terms.setdefault(_LEVEL.sub("", name), Slots([], []))
            term.places.append(place)
            term.labels.append(", ".join(levels))
    for name, term in terms.items():
        add(name, term)
    return known


def _read_variable(name: str, values: ArrayLike) -> Variable:
    labels = None
    if isinstance(values, xr.DataArray):
        values = chains_first(name, values)
        if values.ndim == 3 and values.dims[2] in values.coords:
            labels = [str(label) for label in values[values.dims[2]].values]
    array = real_array(values, repr(name))
    if array.ndim not in (2, 3) or not array.size:
        raise ValueError(
            f"{name!r} must be shaped (chain, draw) or (chain, draw, entry), and not be empty, but "
            f"its shape is {array.shape}. For a single chain, use values[None]."
        )
    return Variable(np.atleast_3d(array), labels)


def _match(name: str, variable: Variable, options: list[Slots]) -> Slots:
    """A place for each entry: by label, or by position where no label is one of ours."""
    labels, size = variable.labels or [], variable.values.shape[2]
    for slots in options:
        place_of = dict(zip(slots.labels, slots.places, strict=False))
        if labels and set(labels) <= set(place_of):
            if len(set(labels)) < size:
                raise ValueError(f"{name!r} has the same label twice.")
            return slots._replace(places=[place_of[label] for label in labels])
    ours = options[0].labels
    numbered = labels == [str(i) for i in range(size)]  # what ArviZ gives an unlabelled axis
    if not numbered and set(labels) & set(ours):
        strangers = [label for label in labels if label not in ours]
        raise ValueError(
            f"{name!r} has the labels {listing(strangers)}, which the model does not have. Its "
            f"own are {listing(ours)}. Relabel them, or drop all labels to match by position."
        )
    for slots in options:
        if len(slots.places) == size:
            return slots
    raise ValueError(
        f"{name!r} has {size} entries for each draw, and the model has {len(options[0].places)}. "
        "Shape it (chain, draw, entry), with values[None] for a single "
        "chain; to give only some, label them or pass each under its own name."
    )
