"""Which columns some terms give, in formulaic's order and with its names."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from linbayes.models.data.batch import MAX_FACTOR_ENTRIES
from linbayes.models.data.columns import listing
from linbayes.models.design.formula.expressions import Node
from linbayes.models.design.formula.parse import MAX_TERMS, Product, term_text
from linbayes.models.design.formula.state import State, fixed_levels, transform_key
from linbayes.models.design.formula.transforms import BASES
from linbayes.models.types import Array, Indices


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


class Layout:
    """X as a row of blocks, each the row-wise product of its factors' columns."""

    def __init__(self, terms: tuple[Product, ...], state: State) -> None:
        self._state = state
        self._blocks: list[list[tuple[Node, Coding | _Numbers]]] = []
        self._term_widths: Counter[Product] = Counter()
        spanned: set[frozenset[tuple[Node, bool]]] = set()
        for term in terms:
            pieces = [piece for piece in self._pieces(term) if frozenset(piece) not in spanned]
            spanned.update(map(frozenset, pieces))
            for scope in _join(pieces):
                block = [(factor, self._coding(factor, reduced)) for factor, reduced in scope]
                self._blocks.append(block)
                self._term_widths[term] += math.prod(len(coding) for _, coding in block)
        self.width = self._term_widths.total()

    def term_columns(self) -> dict[Product, range]:
        ends = itertools.pairwise(itertools.accumulate(self._term_widths.values(), initial=0))
        return {term: range(*pair) for term, pair in zip(self._term_widths, ends, strict=True)}

    def check_size(self, n_rows: int) -> None:
        """Refuse a design whose factor would be too large, before any of it is built."""
        if min(n_rows, self.width) * self.width > MAX_FACTOR_ENTRIES:
            term, width = self._term_widths.most_common(1)[0]
            raise ValueError(
                f"The term {term_text(term)} has {width:,} columns, too many for {n_rows:,} rows: "
                f"min(rows, columns) × columns may be at most {MAX_FACTOR_ENTRIES:,}. "
                "A category with many levels fits as a group effect, such as (1|id)."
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


def _cross(block: list[tuple[Node, Coding | _Numbers]], left: Array, right: Array) -> Array:
    try:
        with np.errstate(over="raise"):
            return (right[:, None] * left).reshape(len(left) * len(right), left.shape[1])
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
