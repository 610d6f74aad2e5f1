"""Which columns some terms give, in formulaic's order and with its names."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linbayes.models.data.batch import ALONG, MAX_DENSE_ENTRIES
from linbayes.models.data.columns import listing
from linbayes.models.design.base import FixedTerm
from linbayes.models.design.formula.node import Node, Product
from linbayes.models.design.formula.processes.open_columns import OpenColumns
from linbayes.models.design.formula.smooths.splines import Spline
from linbayes.models.design.formula.smooths.surfaces import PLANE, Surface
from linbayes.models.design.formula.smooths.terms import (
    is_smooth,
    is_surface,
    margins_of,
    same_values,
    smooth_name,
)
from linbayes.models.design.formula.state import (
    OPEN_COLUMNS,
    State,
    extent_key,
    fixed_levels,
    spline_of,
    surface_of,
    transform_key,
)
from linbayes.models.design.formula.syntax.parse import MAX_TERMS, term_text
from linbayes.models.design.formula.transforms import BASES
from linbayes.models.design.smooth import Margin, Smooth
from linbayes.models.types import Array, Indices

#: A smooth's columns are dense. Past this many, reducing the rows takes minutes, and sampling their
#: sds takes hours. It is 20 curves with the most knots, or 200 with the usual number.
MAX_PENALISED = 4000


class Coding:
    """The columns of one category: one for each level, or one fewer if `reduced`."""

    def __init__(self, text: str, levels: list[Any], contrasts: Any, reduced: bool) -> None:
        from formulaic.transforms.contrasts import TreatmentContrasts

        self._text, self._levels, self._reduced = text, levels, reduced
        self._contrasts = contrasts or TreatmentContrasts()
        self._indicators = not reduced or isinstance(self._contrasts, TreatmentContrasts)

    def __len__(self) -> int:
        return len(self._levels) - self._reduced

    def names(self) -> list[str]:
        try:
            fields = self._contrasts.get_coding_column_names(self._levels, self._reduced)
        except ValueError:
            raise ValueError(
                f"The baseline of {self._text} is none of its levels: {listing(self._levels)}."
            ) from None
        pattern = self._contrasts.get_factor_format(self._levels, self._reduced)
        return [pattern.format(name=self._text, field=field) for field in fields]

    def columns(self, codes: Indices) -> Array:
        """Shape (columns, rows). Indicators come as booleans, which are cheaper to multiply."""
        return self._table == codes if self._indicators else self._table.take(codes, axis=1)  # type: ignore[no-any-return]

    @cached_property
    def _table(self) -> Any:
        """The code that each indicator stands for, or else each column's value at each level."""
        if not self._indicators:
            return np.asarray(self._contrasts.get_coding_matrix(self._levels), dtype=float).T.copy()
        shown = set(self._contrasts.get_coding_column_names(self._levels, self._reduced))
        return np.flatnonzero([level in shown for level in self._levels])[:, None]


Scope = tuple[tuple[Node, bool], ...]
"""Factors to multiply, each with whether it drops a column that other terms already span."""


@dataclass(frozen=True)
class _Numbers:
    """The columns of a numeric factor, from `first` on."""

    labels: list[str]
    first: int = 0

    def __len__(self) -> int:
        return len(self.labels) - self.first

    def names(self) -> list[str]:
        return self.labels[self.first :]

    def columns(self, values: Array) -> Array:
        return np.atleast_2d(values)[self.first :]


@dataclass(frozen=True)
class _Curves:
    """Some columns of a smooth, from its x."""

    name: str
    spline: Spline
    penalised: bool

    def __len__(self) -> int:
        return len(self.spline.values) if self.penalised else 1

    def names(self) -> list[str]:
        return [f"{self.name}[{j + 1 if self.penalised else 'linear'}]" for j in range(len(self))]

    def columns(self, x: Array) -> Array:
        return self.spline.curves(x) if self.penalised else self.spline.line(x)


@dataclass(frozen=True)
class _Products:
    """A surface's penalised columns; or the product of some margins' `lines`, in its plane."""

    smooth: Node
    surface: Surface
    lines: tuple[int, ...] = ()

    def __len__(self) -> int:
        return 1 if self.lines else self.surface.width

    def names(self) -> list[str]:
        product = ":".join(self.smooth.args[m].text for m in self.lines)
        fields = [f"linear {product}"] if self.lines else range(1, len(self) + 1)
        return [f"{self.smooth.value['name']}[{field}]" for field in fields]

    def columns(self, points: Array) -> Array:
        return self.surface.line(self.lines, points) if self.lines else self.surface.curves(points)


type _Block = list[tuple[Node, Coding | _Numbers | _Curves | _Products | OpenColumns]]


class Layout:
    """X as a row of blocks, each the row-wise product of its factors' columns.

    After the plain terms come the smooths' linear parts, the open columns of the `processes`,
    and then, if `penalised`, all the smooths' other columns.
    """

    def __init__(
        self,
        terms: tuple[Product, ...],
        state: State,
        penalised: bool = True,
        processes: Sequence[Node] = (),
    ) -> None:
        self._state, self.width = state, 0
        self._blocks: list[_Block] = []
        #: A smooth is two of these, under one name.
        self.terms: list[FixedTerm] = []
        self.smooths: list[Smooth] = []
        #: For each margin of each smooth term, its spline and the term's first place in `smooths`.
        self._splines: dict[tuple[Node, int], tuple[Spline, int]] = {}
        spanned: set[frozenset[tuple[Node, bool]]] = set()
        plain = [term for term in terms if not is_smooth(term)]
        for term in plain:
            pieces = [piece for piece in self._pieces(term) if frozenset(piece) not in spanned]
            spanned.update(map(frozenset, pieces))
            blocks: list[_Block] = [
                [(factor, self._coding(factor, reduced)) for factor, reduced in scope]
                for scope in _join(pieces)
            ]
            self._add(term_text(term) if term else "Intercept", term, blocks)
        smooths = [term[0] for term in terms if is_smooth(term)]
        for smooth in smooths if frozenset() not in spanned else ():
            if smooth.value["by"] is None or (smooth.value["by"],) not in plain:
                raise ValueError(
                    f"{smooth.text} averages zero over the rows, so the formula needs an intercept."
                )
        linear = self._add_linear_parts(smooths, plain)
        for process in processes:
            if own := OpenColumns(process, **state[OPEN_COLUMNS][process.text]):
                self._add(process.text, (process,), [[(process, own)]])
        for smooth in smooths if penalised else ():
            self._add_penalised_part(smooth, linear[smooth])

    def check_size(self, n_rows: int, n_strata: int) -> None:
        """Refuse a design whose factors would be too large, before any of them is built."""
        if (penalised := sum(len(each.penalised) for each in self.smooths)) > MAX_PENALISED:
            raise ValueError(
                f"The smooths are {len(self.smooths):,} curves with {penalised:,} penalised "
                f"weights, and a model may have {MAX_PENALISED:,}. Lower k=, or for many levels "
                "write one curve and group effects, as in s(x) + (bs(x, df=4)||g)."
            )
        if min(n_rows, self.width) * self.width > MAX_DENSE_ENTRIES:
            term = max(self.terms, key=lambda term: len(term.columns))
            raise ValueError(
                f"The term {term.name} has {len(term.columns):,} columns, too many for {n_rows:,} "
                f"rows: min(rows, columns) × columns may be at most {MAX_DENSE_ENTRIES:,}. "
                "A category with many levels fits as a group effect, such as (1|id)."
            )
        if min(n_rows, n_strata * self.width) * self.width > MAX_DENSE_ENTRIES:
            raise ValueError(
                f"Each of the {n_strata:,} levels of sigma_by needs a factor of {self.width:,} "
                f"columns, and together they may have {MAX_DENSE_ENTRIES:,} entries. Use fewer "
                "columns or levels."
            )

    def names(self) -> tuple[str, ...]:
        names: list[str] = []
        for block in self._blocks:
            # The first factor varies fastest.
            products = itertools.product(*(coding.names() for _, coding in reversed(block)))
            names += (":".join(reversed(product)) or "Intercept" for product in products)
        if len(set(names)) < len(names):
            name = Counter(names).most_common(1)[0][0]
            raise ValueError(f"Two coefficients would be named {name!r}; rename a column.")
        return tuple(names)

    def numeric_parts(self) -> list[str]:
        """For each column, its name without its categories: "" for a plain indicator."""
        parts: list[str] = []
        for block in self._blocks:
            names = (
                c.names() if isinstance(c, _Numbers) else [""] * len(c) for _, c in block[::-1]
            )
            parts += (":".join(filter(None, each[::-1])) for each in itertools.product(*names))
        return parts

    def matrix(self, values: Mapping[Node, Any], start: int, stop: int) -> Array:
        """Rows `start` to `stop` of X, in Fortran order, from the values of its factors."""
        Xt, top = np.empty((self.width, stop - start)), 0
        for block in self._blocks:
            parts = [coding.columns(values[factor][..., start:stop]) for factor, coding in block]
            product = parts[0] if parts else np.ones((1, 1))
            for part in parts[1:]:
                product = _cross(block, product, part)
            Xt[top : top + len(product)] = product
            top += len(product)
        return Xt.T

    def along(self, values: Mapping[Node, Any], start: int, stop: int) -> NDArray[np.void] | None:
        """`Batch.along`, for the same rows."""
        if not self._splines:
            return None
        along = np.empty((stop - start, len(self._splines)), ALONG)
        for j, ((smooth, m), (spline, first)) in enumerate(self._splines.items() if stop else ()):
            own, by = along[:, j], smooth.value["by"]
            x = np.atleast_2d(values[smooth])[m, start:stop]
            own["x"], own["curve"], own["multiplier"] = x, first, 1.0
            own["overhang"] = spline.overhang(x, *self._state[extent_key(margins_of(smooth)[m])])
            own["slack"] = spline.slack / spline.bend_length
            if by is not None and fixed_levels(by, self._state):
                own["curve"] += values[by][start:stop]
            elif by is not None:
                own["multiplier"] = values[by][..., start:stop]
        return along

    def _add(self, name: str, term: Product, blocks: list[_Block]) -> range:
        start = self.width
        self._blocks += blocks
        self.width += sum(math.prod(len(coding) for _, coding in block) for block in blocks)
        if blocks:
            factors = frozenset(factor.text for factor in term)
            bare = ":".join(f.columns[0] if len(set(f.columns)) == 1 else f.text for f in term)
            self.terms.append(FixedTerm(name, range(start, self.width), factors, bare))
        return range(start, self.width)

    def _add_linear_parts(self, smooths: list[Node], plain: list[Product]) -> dict[Node, range]:
        """Each smooth's columns. It goes without those that other terms already span."""
        found, known = {}, list(plain)

        def spans(*wanted: Node) -> bool:
            alike = (term for term in known if len(term) == len(wanted))
            return any(
                term[0].op != "C" and all(map(same_values, term, wanted))
                for own in alike
                for term in itertools.permutations(own)
            )

        categories = [f for term in plain for f in term if fixed_levels(f, self._state)]
        for smooth in sorted(smooths, key=lambda s: (s.value["by"] is not None, is_surface(s))):
            by, blocks = smooth.value["by"], []
            for lines in PLANE if is_surface(smooth) else [(0,)]:
                x = tuple(smooth.args[m] for m in lines)
                own = x if by is None else (*x, by)
                absent = spans(*own) or (by is None and any(spans(*x, f) for f in categories))
                if not (smooth.value["cyclic"] or absent):
                    blocks.append(self._smooth_block(smooth, lines, reduced=spans(*x)))
                    known.append(own)
            found[smooth] = self._add(smooth_name(smooth), (smooth,), blocks)
        return found

    def _add_penalised_part(self, smooth: Node, linear: range) -> None:
        name, by, block = smooth_name(smooth), smooth.value["by"], self._smooth_block(smooth)
        columns, width = self._add(name, (smooth,), [block]), len(block[0][1])
        levels = None if by is None else fixed_levels(by, self._state)
        count, multiplier, margins = len(levels or [None]), None, tuple[Margin, ...]()
        if by is not None and levels is None:
            multiplier = next(t.columns[0] for t in self.terms if t.factors == {by.text})
        if is_surface(smooth):
            taus = [f"{name}[{x.text}]" for x in smooth.args]
            margins = surface_of(smooth, self._state).margins(taus)
        splines = [spline_of(margin, self._state) for margin in margins_of(smooth)]
        self._splines |= {(smooth, m): (own, len(self.smooths)) for m, own in enumerate(splines)}
        knots = [len(own.knots) - own.cyclic for own in splines if not own.saturated]
        for i, level in enumerate(levels or [None]):
            place = i - count + len(linear)  # it is the first level that may lack a linear part
            own = linear[place : place + 1] if place >= 0 else range(0)
            self.smooths.append(
                Smooth(
                    name if levels is None else f"{name}[{level}]",
                    name,
                    linear if levels is None else own,
                    columns[i * width : (i + 1) * width],
                    multiplier,
                    max(knots, default=None),
                    margins,
                )
            )

    def _smooth_block(
        self, smooth: Node, lines: tuple[int, ...] = (), reduced: bool = False
    ) -> _Block:
        """The product of some margins' `lines`; with none, the penalised columns."""
        block: _Block
        if is_surface(smooth):
            block = [(smooth, _Products(smooth, surface_of(smooth, self._state), lines))]
        else:
            spline = spline_of(smooth, self._state)
            block = [(smooth, _Curves(smooth.value["name"], spline, penalised=not lines))]
        if (by := smooth.value["by"]) is None:
            return block
        levels = fixed_levels(by, self._state)
        return [
            *block,
            (by, Coding(by.text, levels, None, reduced) if levels else _Numbers([by.text])),
        ]

    def _pieces(self, term: Product) -> list[Scope]:
        """What a term spans, split so that no two pieces overlap: a:b is 1, a, b and their rest."""
        choices = [
            [(factor, True), None] if self._spans_intercept(factor) else [(factor, False)]
            for factor in term
        ]
        if math.prod(map(len, choices)) > MAX_TERMS:
            raise ValueError(
                f"The term {term_text(term)} crosses too many categories. For an effect of each "
                f"combination that occurs, write (1|{term_text(term)})."
            )
        return [tuple(filter(None, choice)) for choice in itertools.product(*choices)]

    def _spans_intercept(self, factor: Node) -> bool:
        if factor.op in BASES:
            return bool(self._state[transform_key(factor, factor)]["spans_intercept"])
        return fixed_levels(factor, self._state) is not None

    def _coding(self, factor: Node, reduced: bool) -> Coding | _Numbers:
        levels = fixed_levels(factor, self._state)
        if levels is not None:
            contrasts = factor.value["contrasts"] if factor.op == "C" else None
            return Coding(factor.text, levels, contrasts, reduced)
        if factor.op in BASES:
            fields = self._state[transform_key(factor, factor)]["fields"]
            return _Numbers([f"{factor.text}[{field}]" for field in fields], int(reduced))
        return _Numbers([factor.text])


def _cross(block: _Block, left: Array, right: Array) -> Array:
    try:
        with np.errstate(over="raise"):
            return (right[:, None] * np.ascontiguousarray(left)).reshape(-1, left.shape[1])
    except FloatingPointError:
        text = term_text(tuple(factor for factor, _ in block))
        raise ValueError(f"The product {text} is too large for float64; rescale it.") from None


def _join(pieces: list[Scope]) -> list[Scope]:
    """Put pieces back together: P, beside P times a reduced factor, is P times the whole factor."""
    joined: dict[frozenset[tuple[Node, bool]], tuple[int, Scope]] = {}
    for position, piece in enumerate(sorted(pieces, key=len)):
        while True:
            own = frozenset(piece)
            smaller = [key for part in piece if part[1] and (key := own - {part}) in joined]
            if not smaller:
                break
            earliest = min(smaller, key=lambda key: joined[key][0])
            del joined[earliest]
            piece = tuple((f, reduced and (f, reduced) in earliest) for f, reduced in piece)
        joined[own] = position, piece
    return [piece for _, piece in joined.values()]
