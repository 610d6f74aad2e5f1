"""An expression of a formula, as a tree."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Node:
    """A checked expression. Two are equal if they are spelled alike."""

    text: str
    op: str = field(compare=False)
    """``column``, ``number``, ``match``, ``C``, ``s``, a transform, or an elementwise function."""
    args: tuple["Node", ...] = field(default=(), compare=False)
    value: Any = field(default=None, compare=False)
    """A column's name, a number, what to match, a transform's options or an operator's sign."""
    unbracketed: bool = field(default=False, compare=False)
    """Whether it is one side of a comparison, with no brackets of its own."""

    def walk(self) -> Iterator["Node"]:
        yield self
        for arg in self.args:
            yield from arg.walk()

    @property
    def columns(self) -> list[str]:
        return [node.value for node in self.walk() if node.op == "column"]

    @property
    def bare(self) -> "Node":
        """Without any ``C()`` around it."""
        return self.args[0] if self.op == "C" else self

    @property
    def as_category(self) -> "Node":
        return Node(f"C({self.text})", "C", (self,), {"contrasts": None, "levels": None})

    @property
    def is_comparison(self) -> bool:
        """Of two numbers."""
        return self.op.startswith(("less", "greater", "equal", "not_equal"))

    @property
    def is_logical(self) -> bool:
        if self.op == "I":
            return self.args[0].is_logical
        return self.is_comparison or self.op.startswith(("match", "logical"))


type Product = tuple[Node, ...]
"""The factors of a term. The intercept has none."""


def column(name: str) -> Node:
    return Node(name, "column", value=name)
