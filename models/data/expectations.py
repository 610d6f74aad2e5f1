"""What a design tells a file, so that cells mean there what they meant in the fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from linbayes.models.design.formula.evaluation import fixed_levels
from linbayes.models.design.formula.expressions import Node
from linbayes.models.design.formula.parse import Formula
from linbayes.models.design.formula.state import State, key_levels

#: The entry of the state that holds `Conventions`, if the fit read a file that had any.
CONVENTIONS = "conventions"

Conventions = dict[str, Any]
"""``decimal`` and ``dayfirst``, each by column, and the further spellings of ``missing``."""


@dataclass(frozen=True)
class Expectations:
    response: Sequence[str] = ()
    levels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each column, the texts that the fit or the formula knows as its values."""
    conventions: Conventions = field(default_factory=dict)

    @classmethod
    def of(cls, formula: Formula, state: State) -> "Expectations":
        known: list[tuple[Node, Sequence[Any]]]
        known = [(factor, fixed_levels(factor, state) or ()) for factor in formula.inputs]
        for term in formula.groups:
            levels, n_keys = state.get(term.state_key, ()), len(term.keys)
            known += [(key, key_levels(levels, i, n_keys)) for i, key in enumerate(term.keys)]
        nodes = (node for factor in (formula.response, *formula.inputs) for node in factor.walk())
        known += [(node, node.value[1]) for node in nodes if node.op == "match"]
        texts: dict[str, list[str]] = {}
        for node, values in known:
            texts.setdefault(node.columns[0], []).extend(v for v in values if isinstance(v, str))
        return cls(formula.response.columns, texts, state.get(CONVENTIONS, {}))

    def convention(self, which: str, column: str) -> Any:
        """That of the column in the fit, or else the one that all its columns shared."""
        by_column = self.conventions.get(which, {})
        shared = set(by_column.values())
        return by_column.get(column, shared.pop() if len(shared) == 1 else None)


def remember(state: State, found: Conventions) -> State:
    """The state with a file's conventions. Those of earlier files stand."""
    earlier = state.get(CONVENTIONS, {})
    if not any(found.values()):
        return state
    merged = {which: found[which] | earlier.get(which, {}) for which in ("decimal", "dayfirst")}
    missing = sorted({*found["missing"], *earlier.get("missing", ())})
    return state | {CONVENTIONS: merged | {"missing": missing}}


def are_conventions(value: Any) -> bool:
    return (
        set(value) == {"decimal", "dayfirst", "missing"}
        and all(mark in (".", ",") for mark in value["decimal"].values())
        and all(type(order) is bool for order in value["dayfirst"].values())
        and all(type(cell) is str for cell in value["missing"])
    )
