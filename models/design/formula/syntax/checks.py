"""Formulas that can be computed, but not as their writer meant. A new fit refuses them."""

from collections.abc import Iterable, Iterator

import numpy as np

from linbayes.models.data.columns import row_name
from linbayes.models.data.tables import Table
from linbayes.models.design.formula.node import Node
from linbayes.models.design.formula.syntax.parse import Formula
from linbayes.models.design.formula.transforms import BASES

#: The options of bases and contrasts that are on or off.
_FLAGS = ("raw", "include_intercept", "cyclic", "reverse", "scale", "backward")
_TESTS = ("isnan", "isinf", "isfinite", "signbit")


def refuse_misreadings(formula: Formula, tables: Iterable[Table]) -> None:
    """`tables` is read only if a column has to be shown to be logical."""
    _refuse_response_as_input(formula)
    nodes = [node for factor in (formula.response, *formula.inputs) for node in factor.walk()]
    for node in nodes:
        _require_boolean_options(node)
    signs = [node for node in nodes if node.op.startswith("logical") and node.value]
    columns = {name: node for node in signs for name in _logical_columns(node)}
    for table in tables if columns else ():
        for name, node in columns.items():
            values = table.columns[name].numbers()
            if (other := (values != 0) & (values != 1) & ~np.isnan(values)).any():
                row = int(other.argmax())
                raise _not_logical(
                    node, f"{name} is {values[row]:g} in {row_name(table.labels, row)}"
                )


def _refuse_response_as_input(formula: Formula) -> None:
    response = formula.response
    keys = {key for group in formula.groups for key in group.keys}
    for factor in (*formula.inputs, *formula.margins):
        # I(after - before) ~ before is a fair model, so sharing a column is not enough.
        one_column = len({*response.columns}) == 1 and {*factor.columns} == {*response.columns}
        if factor == response or (one_column and (response.op == "column" or factor in keys)):
            raise ValueError(
                f"{response.text} is the response, so {factor.text} cannot stand on the right of "
                f"{formula.text!r}."
            )


def _require_boolean_options(node: Node) -> None:
    options = node.value if node.op in BASES else {}
    if node.op == "C" and node.value["contrasts"] is not None:
        options = vars(node.value["contrasts"])
    for name in _FLAGS:
        if not isinstance(options.get(name, False), bool):
            raise ValueError(f"In {node.text}, {name} must be True or False.")


def _logical_columns(node: Node) -> Iterator[str]:
    """The columns that ``&``, ``|`` or ``~`` takes to be logical. Any other operand must be so."""
    if node.unbracketed:
        raise _not_logical(node, "here it is applied before the comparison beside it")
    for operand in node.args:
        while operand.op == "I":
            operand = operand.args[0]
        if operand.op == "column":
            yield operand.value
        elif not (operand.is_logical or operand.op in _TESTS):
            raise _not_logical(node, f"{operand.text} is not one")


def _not_logical(node: Node, reason: str) -> ValueError:
    return ValueError(
        f"In {node.text}, {node.value} takes only logical operands, and {reason}. Put each "
        "comparison in brackets, as in (x > 5) & flag."
    )
