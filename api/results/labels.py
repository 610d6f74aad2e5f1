"""Names and coordinates for arrays over a regression's weights and hyperparameters."""

import re
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property, lru_cache
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from linbayes.models.labelled import Labelled
from linbayes.models.model import Model
from linbayes.models.priors.fixed.by_name import as_vector, snapshot
from linbayes.models.priors.hyperparameters import Hyperparameter
from linbayes.models.types import Array, Indices
from linbayes.results.variables import ANY_DIM, Leading, Slots, Variables, as_dataset, sample_axes

if TYPE_CHECKING:
    import xarray as xr

#: ArviZ's default interval.
CI_PROB = 0.89

#: The axes of results with up to this many weights are kept for the next model.
MAX_REMEMBERED = 1000

#: Each variable's name, with its dimensions and their labels.
type Axes = tuple[tuple[str, tuple[tuple[str, tuple[str, ...]], ...]], ...]

_LEVEL = re.compile(r"\[(?:T\.)?(.*?)\](?=:|$)")

#: A number for each weight, by position or by name.
type WeightsLike = ArrayLike | Mapping[str, float]

#: One linear combination of the weights, or several by label or by row.
type Contrasts = WeightsLike | Mapping[str, WeightsLike] | pd.DataFrame


class Labels(Variables):
    """A regression's variables. The places run over the weights, and then over θ."""

    def __init__(self, model: Model) -> None:
        self._model = model

    @cached_property
    def coef_names(self) -> tuple[str, ...]:
        return self._model.design.coef_names

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return self._model.problem.hyperparameters

    @cached_property
    def coef(self) -> pd.Index:
        return pd.Index(self.coef_names, dtype=object, name="coef")

    @cached_property
    def places(self) -> dict[Labelled, Indices]:
        """`w` along `coef`, and a variable for the hyperparameters of each name."""
        scales, n_coef = self.hyperparameters, len(self.coef_names)
        ranks = [
            (2 if t.groupings else 1, t.groupings)
            for t in self._model.problem.terms
            for _ in t.hyperparameters
        ]
        ranks += [(0, ())] * (len(scales) - len(ranks))

        def rank(k: int) -> tuple[int, bool, tuple[int, ...]]:
            """The noise's come first, then the fixed weights', then the groupings', sds first."""
            return ranks[k][0], not scales[k].is_scale, ranks[k][1]

        by_name: dict[str, list[int]] = {}
        for k in sorted(range(len(scales)), key=rank):
            by_name.setdefault(scales[k].name, []).append(k)
        places = {_variable("w", {"coef": self.coef_names}): np.arange(n_coef)}
        for name, own in by_name.items():
            first, labels = scales[own[0]], tuple(str(scales[k].label) for k in own)
            coords = {} if first.label is None else {str(first.dim): labels}
            places[_variable(name, coords)] = n_coef + np.array(own)
        return places

    @property
    def scale_order(self) -> Indices:
        """The hyperparameters' places in θ, in the order in which results show them."""
        return self.order[len(self.coef_names) :] - len(self.coef_names)

    @cached_property
    def weight_places(self) -> dict[str, Sequence[int]]:
        """The weights that a row label, a coefficient, a term or a grouping covers."""
        design, statistics = self._model.design, self._model.statistics
        known: dict[str, Sequence[int]] = {term.name: term.columns for term in design.terms}
        for smooth in design.smooths:
            known[smooth.name] = smooth.columns
            known[smooth.term] = [
                j for s in design.smooths if s.term == smooth.term for j in s.columns
            ]
        for i, grouping in enumerate(design.groupings):
            # A walk or a season has ordinary weights too, for what its prior leaves open.
            own = [*known.get(grouping.name, ()), *statistics.group_positions(i).tolist()]
            known[grouping.name] = known[f"({grouping.name})"] = own
        known |= {f"w[{name}]": own for name, own in known.items()}
        for j, name in enumerate(self.coef_names):
            known[name] = known[f"w[{name}]"] = [j]
        return self._by_columns() | known

    def _by_columns(self) -> dict[str, Sequence[int]]:
        """The weights of a source column's own terms, or if it has none, of its groupings."""
        design, statistics = self._model.design, self._model.statistics
        fixed: dict[str, list[int]] = {}
        grouped: dict[str, list[int]] = {}
        for term in design.terms:
            fixed.setdefault(term.by_columns, []).extend(term.columns)
        for i, grouping in enumerate(design.groupings):
            own = statistics.group_positions(i).tolist()
            grouped.setdefault(":".join(grouping.columns), []).extend(own)
        return {name: own for name, own in (grouped | fixed).items() if name}

    @property
    def choices(self) -> list[str]:
        design = self._model.design
        names = [term.name for term in design.terms] + [each.name for each in design.groupings]
        return [*dict.fromkeys(names), *self.names]

    @property
    def example(self) -> dict[str, str]:
        return {"beta": "w", "s2": "sigma2"}

    def slots(self, name: str) -> list[Slots]:
        return super().slots(name) + self._other_spellings.get(_key(name), [])

    def dataset(self, values: Array, leading: Leading | None = None) -> "xr.Dataset":
        if leading or values.size > MAX_REMEMBERED:
            return super().dataset(values, leading)
        axes = tuple((each.name, tuple(each.coords.items())) for each in self.places)
        data = {each.name: own.reshape(each.shape) for each, own in self._split(values).items()}
        return _blank(axes).copy(data=data)

    def draws(self, weights: Array, scales: Array, chains: int, length: int) -> "xr.Dataset":
        """From rows, chain after chain. The weights, which may be many, are not copied."""
        w, *others = self.places
        arrays = {each: scales.take(self.places[each] - w.size, axis=1) for each in others}
        return as_dataset({w: weights, **arrays}, sample_axes(chains, length))

    def vector(self, values: Array) -> "xr.DataArray":
        """Along `coef`."""
        make = _blank_vector if len(values) <= MAX_REMEMBERED else _blank_vector.__wrapped__
        return make(self.coef_names).copy(deep=False, data=np.array(values))

    def covariance(self, values: Array) -> "xr.DataArray":
        """Along `coef` and `coef2`."""
        import xarray as xr

        coords = {dim: self.coef.rename(dim) for dim in ("coef", "coef2")}
        return xr.DataArray(values, coords, tuple(coords), "cov")

    @property
    def _parts(self) -> Mapping[str, Sequence[int]]:
        """A variable's name is the variable's, so a column that is called sigma is ``w[sigma]``."""
        return self.weight_places

    @cached_property
    def _other_spellings(self) -> dict[str, list[Slots]]:
        """The scales' variances, the weights' bare names, and Bambi's names."""
        known: dict[str, list[Slots]] = {}

        def add(name: str, places: ArrayLike, coords: Any = None, squared: bool = False) -> None:
            slots = Slots(np.array(places), coords or {}, squared)
            known.setdefault(_key(name), []).append(slots)

        for variable, places in list(self.places.items())[1:]:
            add(f"{variable.name}2", places, variable.coords, squared=True)
        for place, scale in enumerate(self.hyperparameters, len(self.coef_names)):
            if scale.label is not None:
                add(str(scale), place)
                add(f"{scale.name}2[{scale.label}]", place, squared=True)
                add(f"{scale.label}_sigma", place)

        # Bambi has a variable for each term, along its levels: a[T.u]:b[T.v] is "a:b" at "u, v".
        terms: dict[str, dict[int, str]] = {}
        for place, name in enumerate(self.coef_names):
            add(name, place)
            if levels := _LEVEL.findall(name):
                terms.setdefault(_LEVEL.sub("", name), {})[place] = ", ".join(levels)
        for name, labels in terms.items():
            add(name, list(labels), {ANY_DIM: list(labels.values())})
        return known


def _key(name: str) -> str:
    """Formula libraries differ in how they space and quote a term."""
    return re.sub(r"[\s`]", "", name)


def _variable(name: str, coords: Mapping[str, tuple[str, ...]]) -> Labelled:
    return Labelled(name, tuple(map(len, coords.values())), coords)


@lru_cache(maxsize=16)
def _blank(axes: Axes) -> "xr.Dataset":
    """To copy from: xarray takes a quarter as long to build a dataset as a small fit takes."""
    variables = (_variable(name, dict(coords)) for name, coords in axes)
    return as_dataset({each: np.zeros(each.shape) for each in variables})


@lru_cache(maxsize=16)
def _blank_vector(names: tuple[str, ...]) -> "xr.DataArray":
    return as_dataset({_variable("w", {"coef": names}): np.zeros(len(names))})["w"].rename(None)


def contrast_matrix(coefficients: Contrasts, names: Sequence[str]) -> tuple[Array, list[Hashable]]:
    """One contrast or several, by position or by name, as a matrix and its rows' labels."""
    written: object = coefficients
    if isinstance(written, pd.DataFrame):
        written = {label: row.dropna() for label, row in written.iterrows()}
    given = snapshot(written, "A contrast")
    rows: Mapping[Any, Any] = {0: given}
    if isinstance(given, dict):
        rows = given if any(not isinstance(v, float) for v in given.values()) else rows
    elif np.ndim(given) == 2:
        rows = dict(enumerate(given))
    return np.array([as_vector(row, names, "A contrast", 0.0) for row in rows.values()]), list(rows)


def probabilities(q: float | Sequence[float] | Array) -> tuple[Array, dict[str, Array]]:
    """`q` as a vector, and the coordinate that results get if it was one already."""
    values = np.asarray(q, dtype=float)
    if values.ndim > 1 or not np.all((values >= 0) & (values <= 1)):
        raise ValueError(f"q must be a probability between 0 and 1, or a list of them, not {q!r}.")
    return np.atleast_1d(values), {"quantile": values} if values.ndim else {}


def interval(ci_prob: float) -> tuple[Array, list[str]]:
    """The probabilities of an equal-tailed interval's ends, and ArviZ's names for them."""
    if not (isinstance(ci_prob, Real) and 0 < ci_prob < 1):
        raise ValueError(f"ci_prob must be between 0 and 1, such as 0.9, not {ci_prob!r}.")
    percent = f"{100 * ci_prob:.10g}"
    return np.array([1 - ci_prob, 1 + ci_prob]) / 2, [f"eti{percent}_lb", f"eti{percent}_ub"]
