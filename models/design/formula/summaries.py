"""What one table teaches a formula. Summaries merge, so tables may be read apart or in parallel."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np

from linbayes.models.data.columns import TEXT, Categories, Column
from linbayes.models.data.text_levels import (
    disguised_quantities,
    looks_numeric,
    refuse_respelling,
    refuse_spreadsheet_errors,
)
from linbayes.models.design.formula import transforms
from linbayes.models.design.formula.node import Node
from linbayes.models.design.formula.state import State, key_levels, level_label
from linbayes.models.design.formula.syntax.parse import term_text
from linbayes.models.types import Array

#: A basis that learns from its values holds one for each repeat: at most 80 MB of them.
_MOST_REPEATS = 10_000_000


class Accumulator(Protocol):
    """The evidence for one entry of the state."""

    def merge(self, other: Self) -> Self: ...

    def result(self) -> Any: ...


@dataclass(frozen=True)
class Summary:
    parts: dict[str, Accumulator] = field(default_factory=dict)
    n_rows: int = 0
    """Usable rows."""
    n_read: int = 0
    missing: Counter[str] = field(default_factory=Counter)
    unfinished: bool = False
    """Whether something waits on this pass, as the outer call of ``scale(center(x)**2)`` does."""

    def merge(self, other: "Summary") -> "Summary":
        parts = dict(self.parts)
        for key, part in other.parts.items():
            parts[key] = parts[key].merge(part) if key in parts else part
        return Summary(
            parts,
            self.n_rows + other.n_rows,
            self.n_read + other.n_read,
            self.missing + other.missing,
            self.unfinished or other.unfinished,
        )

    def result(self) -> State:
        if not self.n_read:
            raise ValueError("The data has no rows.")
        if not self.n_rows:
            gaps = ", ".join(f"{name!r} is missing in {n:,}" for name, n in self.missing.items())
            reason = gaps or "all have a weight or a count of zero"
            raise ValueError(f"None of the {self.n_read:,} rows can be used: {reason}.")
        return {key: part.result() for key, part in self.parts.items()}


@dataclass(frozen=True)
class ColumnKind:
    """What a column holds, which has to be the same in every table."""

    name: str
    kind: str
    cell: str

    @classmethod
    def of(cls, column: Column, kind: str) -> "ColumnKind":
        row = 0
        if kind == TEXT:  # among numbers, the word is the cell to show
            words = (level for level in column.categories.levels if not looks_numeric(level))
            row = column.categories.first_row(next(words, column.categories.levels[0]))
        return cls(column.name, kind, column.cell(row))

    def merge(self, other: "ColumnKind") -> "ColumnKind":
        if other.kind != self.kind:
            raise ValueError(
                f"Column {self.name!r} holds {self.kind} in one batch ({self.cell}) and "
                f"{other.kind} in another ({other.cell}). Give it one type."
            )
        return self

    def result(self) -> str:
        return self.kind


@dataclass(frozen=True)
class Earliest:
    day: int

    def merge(self, other: "Earliest") -> "Earliest":
        return Earliest(min(self.day, other.day))

    def result(self) -> int:
        return self.day


@dataclass(frozen=True)
class Levels:
    """The values that occur, with a Categorical's order for each part of a crossed key."""

    keys: tuple[Node, ...]
    seen: frozenset[Any]
    orders: tuple[tuple[Any, ...] | None, ...]
    n_rows: int
    earlier: Sequence[Any] = ()
    """The levels of a fit that these rows extend."""
    unasked: ColumnKind | None = None
    """Set for text that is a category by default, and might be numbers or dates gone wrong."""

    @classmethod
    def of(cls, keys: tuple[Node, ...], found: Categories, parts: list[Categories]) -> "Levels":
        orders = tuple(part.order for part in parts)
        return cls(keys, frozenset(found.levels), orders, len(found.codes))

    def merge(self, other: "Levels") -> "Levels":
        orders = tuple(
            a if a == b else None for a, b in zip(self.orders, other.orders, strict=True)
        )
        unasked = self.unasked
        if unasked and all(map(looks_numeric, self.seen)):
            unasked = other.unasked
        seen, n_rows = self.seen | other.seen, self.n_rows + other.n_rows
        return replace(self, seen=seen, orders=orders, n_rows=n_rows, unasked=unasked)

    def result(self) -> list[Any]:
        ranks = [order and {level: i for i, level in enumerate(order)} for order in self.orders]

        def position(level: Any) -> list[Any]:
            pairs = zip(level if len(ranks) > 1 else (level,), ranks, strict=True)
            return [rank[part] if rank else (isinstance(part, str), part) for part, rank in pairs]

        alike = ranks == [None] and len(set(map(type, self.seen))) == 1
        levels = sorted(self.seen, key=None if alike else position)
        if self.unasked:
            self._refuse_disguised(self.unasked, levels)
        if not alike:
            label, count = Counter(str(level_label(level)) for level in levels).most_common(1)[0]
            if count > 1:
                text = term_text(self.keys)
                raise ValueError(f"{text} has {count} different levels that all read {label!r}.")
        for i, key in enumerate(self.keys):
            if key.op == "column":
                found = key_levels(levels, i, len(self.keys))
                known = key_levels(self.earlier, i, len(self.keys))
                refuse_spreadsheet_errors(key.text, known, found)
                refuse_respelling(key.text, known, found)
        return levels if len(self.keys) == 1 else list(map(list, levels))

    def _refuse_disguised(self, column: ColumnKind, levels: list[Any]) -> None:
        if (disguise := disguised_quantities(levels, self.n_rows)) is None:
            return
        looks, examples = disguise
        cell = column.cell
        if not any(looks_numeric(value) or cell.startswith(repr(value)) for value in examples):
            cell = f"{examples[0]!r}, beside {cell}"
        remedy = "Convert the column with pd.to_datetime"
        if looks != "dates":
            remedy = "Write plain numbers with no unit, or convert the column with pd.to_numeric"
        raise ValueError(
            f"Column {column.name!r} looks like {looks}, but it holds text: {cell}. "
            f"{remedy}, or write C({self.keys[0].text}) if it is a category."
        )


@dataclass(frozen=True)
class MeanAndSpread:
    """A mean, and the root mean square about it, which unlike its square does not overflow."""

    node: Node
    count: float
    mean: float
    rms: float

    @classmethod
    def of(cls, node: Node, x: Array, counts: Array | None) -> "MeanAndSpread":
        count = float(len(x) if counts is None else counts.sum())
        # Measured from the first value, a constant column has a spread of exactly zero.
        mean = x[0] + np.average(x - x[0], weights=counts)
        size = np.abs(x - mean).max()
        rms = size and size * np.sqrt(np.average(((x - mean) / size) ** 2, weights=counts))
        return cls(node, count, float(mean), float(rms))

    def merge(self, other: "MeanAndSpread") -> "MeanAndSpread":
        count = self.count + other.count
        p, q, gap = self.count / count, other.count / count, other.mean - self.mean
        rms = np.hypot(np.hypot(p**0.5 * self.rms, q**0.5 * other.rms), (p * q) ** 0.5 * gap)
        return MeanAndSpread(self.node, count, self.mean + q * gap, float(rms))

    def result(self) -> list[float]:
        text, options = self.node.text, self.node.value
        return transforms.shift_and_divisor(text, options, self.count, self.mean, self.rms)


@dataclass(frozen=True)
class BasisInput:
    """All the values under a polynomial or a spline, or just one if it learns nothing from them."""

    node: Node
    x: Array
    in_memory: bool

    @classmethod
    def of(cls, node: Node, x: Array, counts: Array | None, in_memory: bool) -> "BasisInput":
        if transforms.explicit_form(node.op, node.value) is None:
            return cls(node, x[:1].copy(), in_memory)
        if counts is not None and counts.sum() > _MOST_REPEATS:
            raise _needs_all_rows(node)
        return cls(node, x if counts is None else x.repeat(counts.astype(np.intp)), in_memory)

    def merge(self, other: "BasisInput") -> "BasisInput":
        if transforms.explicit_form(self.node.op, self.node.value) is None:
            return self
        if not self.in_memory:
            raise _needs_all_rows(self.node)
        return replace(self, x=np.concatenate([self.x, other.x]))

    def result(self) -> dict[str, Any]:
        node = self.node
        return transforms.learn_basis(node.text, node.op, node.value, self.x, node.args[0].text)


@dataclass(frozen=True)
class Extent:
    low: float
    high: float

    @classmethod
    def of(cls, x: Array) -> "Extent":
        return cls(float(x.min()), float(x.max()))

    def merge(self, other: "Extent") -> "Extent":
        return Extent(min(self.low, other.low), max(self.high, other.high))

    def result(self) -> list[float]:
        return [self.low, self.high]


def _needs_all_rows(node: Node) -> ValueError:
    return ValueError(
        f"{node.text} needs all the rows in memory at once. Give it explicit parameters: "
        f"{transforms.explicit_form(node.op, node.value)}."
    )
