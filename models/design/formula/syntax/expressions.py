"""What may stand in a term. Python's parser reads the text, and nothing ever executes it."""

import ast
import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from linbayes.models.design.formula.node import Node, column
from linbayes.models.design.formula.processes import terms as process_terms
from linbayes.models.design.formula.processes.terms import PROCESSES
from linbayes.models.design.formula.smooths import options as smooth_options
from linbayes.models.design.formula.transforms import BASES, SCALINGS, bind_options

CONTRASTS = (
    *(f"contr.{name}" for name in ("treatment", "SAS", "sum", "helmert", "diff", "poly")),
    *("Treatment", "Sum", "Helmert", "Diff", "Poly"),
)


def misplaced_offset(node: Node) -> ValueError:
    return ValueError(
        f"{node.text} can only be added to the other terms, with +. Put any arithmetic inside it, "
        "as in offset(-2 * z)."
    )


_UFUNCS = {
    name: function
    for name, function in vars(np).items()
    if isinstance(function, np.ufunc) and function.signature is None and function.nout == 1
    if any(types.startswith("d" * function.nin) for types in function.types)
}

#: Elementwise functions, each with the numbers of arguments that it takes.
FUNCTIONS: dict[str, tuple[Callable[..., Any], tuple[int, ...]]] = {
    **{name: (function, (function.nin,)) for name, function in _UFUNCS.items()},
    "I": (operator.pos, (1,)),
    "offset": (operator.pos, (1,)),
    "exp10": (lambda x: 10.0**x, (1,)),
    "where": (np.where, (3,)),
    "clip": (np.clip, (3,)),
    "round": (lambda x, digits=0: np.round(x, int(digits)), (1, 2)),
}

_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "mod",
    ast.Pow: "power",
    ast.USub: "negative",
    ast.UAdd: "positive",
    ast.BitAnd: "logical_and",
    ast.BitOr: "logical_or",
    ast.Invert: "logical_not",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.In: "equal",
    ast.NotIn: "not_equal",
}
_LOGICAL_SIGNS: dict[type, str] = {ast.BitAnd: "&", ast.BitOr: "|", ast.Invert: "~"}
_CONSTANTS = {"np.pi": np.pi, "np.e": np.e}
_ALLOWED = (
    "A term may hold columns, numbers, arithmetic, comparisons, NumPy's elementwise functions, "
    f"and {', '.join(['I', 'C', 's', 'te', *PROCESSES, 'offset', *SCALINGS, *BASES])}."
)
_STATISTICS = ("mean", "std", "var", "median", "min", "max", "sum", "nanmean", "nanstd", "average")


class Reader:
    """Turns the text of one factor into a `Node`, or refuses it.

    Awkward column names arrive as plain stand-ins: `names` gives the column behind each,
    and `restore` puts the user's spelling back into a text.
    """

    def __init__(self, names: Mapping[str, str], restore: Callable[[str], str]) -> None:
        self._names, self._restore = names, restore

    def read(self, source: str) -> Node:
        return self._factor(ast.parse(source, mode="eval").body)

    def _factor(self, tree: ast.expr) -> Node:
        node = self._node(tree)
        for inner in node.walk():
            if inner is not node and inner.op in ("C", "s", *BASES, *PROCESSES):
                raise ValueError(f"{inner.text} makes several columns, so it must stand alone.")
            if inner is not node and inner.op == "offset":
                raise misplaced_offset(inner)
        if not node.columns and node.op != "offset":
            raise ValueError(f"The term {node.text} uses no column.")
        return node

    def _text(self, tree: ast.AST) -> str:
        return self._restore(ast.unparse(tree))

    def _refuse(self, tree: ast.AST, reason: str = _ALLOWED) -> ValueError:
        return ValueError(f"A formula cannot hold {self._text(tree)}. {reason}")

    def _node(self, tree: ast.expr) -> Node:
        text = self._text(tree)
        match tree:
            case ast.Constant(value=int(number) | float(number)):
                return Node(text, "number", value=float(number))
            case ast.Name() | ast.Attribute() if (name := _dotted(tree)) is not None:
                if name in _CONSTANTS:
                    return Node(text, "number", value=_CONSTANTS[name])
                name = self._names.get(name) or self._restore(name)  # as in log(Sepal.Length)
                return Node(text, "column", value=name)
            case ast.BinOp(op=ast.BitXor()):
                raise self._refuse(tree, "Write a power with **.")
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                args = self._node(left), self._node(right)
                return Node(text, _OPERATORS[type(op)], args, _LOGICAL_SIGNS.get(type(op)))
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return Node(
                    text,
                    _OPERATORS[type(sign)],
                    (self._node(operand),),
                    _LOGICAL_SIGNS.get(type(sign)),
                )
            case ast.Compare(left, [relation], [right]) if type(relation) in _OPERATORS:
                return self._comparison(tree, left, relation, right)
            case ast.Compare() | ast.BoolOp():
                raise self._refuse(tree, "Join comparisons with & or |, as in (a < x) & (x < b).")
            case ast.Call():
                return self._call(tree)
        raise self._refuse(tree)

    def _comparison(self, tree: ast.expr, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Node:
        text, relation, subject = self._text(tree), _OPERATORS[type(op)], self._node(left)
        if isinstance(op, ast.In | ast.NotIn):
            values = self._literal(right)
        elif isinstance(right, ast.Constant) and isinstance(right.value, str):
            values = [right.value]
        else:
            # Brackets leave no trace in the tree but the room that they take.
            sides = (
                replace(subject, unbracketed=left.col_offset == tree.col_offset),
                replace(self._node(right), unbracketed=right.end_col_offset == tree.end_col_offset),
            )
            return Node(text, relation, sides)
        if subject.op != "column" or not isinstance(values, list) or not values:
            raise self._refuse(tree, "Compare a column with one text, or with a list of values.")
        return Node(text, "match", (subject,), (relation, values))

    def _call(self, tree: ast.Call) -> Node:
        text, name = self._text(tree), _dotted(tree.func) or ""
        function = name.removeprefix("np.")
        if name == "Q" and len(tree.args) == 1 and not tree.keywords:
            return Node(text, "column", value=str(self._literal(tree.args[0])))
        if name == "C" and tree.args:
            return self._category(tree)
        if name == "s":
            return self._smooth(tree)
        if name in PROCESSES:
            return self._process(tree, name)
        if name == "te":
            return self._surface(tree)
        if name in smooth_options.OTHER_SMOOTHS:
            raise self._refuse(tree, smooth_options.OTHER_SMOOTHS[name])
        if (name in SCALINGS or name in BASES) and tree.args:
            options = self._options(tree, name, tree.args[1:])
            return Node(text, name, (self._node(tree.args[0]),), options)
        if function in FUNCTIONS:
            counts = FUNCTIONS[function][1]
            if tree.keywords or len(tree.args) not in counts:
                raise self._refuse(tree, f"{name} takes {counts[-1]} argument(s), by position.")
            args = tuple(map(self._node, tree.args))
            if function == "round" and any(arg.columns for arg in args[1:]):
                raise self._refuse(tree, "The number of digits must be a number.")
            return Node(text, function, args)
        if getattr(tree.func, "attr", name) in _STATISTICS:
            raise self._refuse(
                tree,
                "It would be computed anew on each table. Use center(x) or scale(x), which "
                "keep what they learned from the fit.",
            )
        raise self._refuse(tree)

    def _options(self, tree: ast.Call, name: str, positional: list[ast.expr]) -> dict[str, Any]:
        keywords = {str(keyword.arg): self._literal(keyword.value) for keyword in tree.keywords}
        values = [self._literal(arg) for arg in positional]
        try:
            return bind_options(name, values, keywords)
        except (TypeError, ValueError) as error:
            raise self._refuse(tree, f"Check its arguments: {error}.") from None

    def _smooth(self, tree: ast.Call) -> Node:
        """Its `by` is a factor in its own right, and so is kept among the options."""
        if not tree.args:
            raise self._refuse(tree, smooth_options.USAGE)
        given = {keyword.arg: keyword.value for keyword in tree.keywords}
        others = [(key, value) for key, value in given.items() if key not in ("k", "by", "cyclic")]
        for key, value in [*others, *((None, arg) for arg in tree.args[1:])]:
            raise self._refuse(tree, smooth_options.pointer(key, getattr(value, "value", None)))
        x, by = self._node(tree.args[0]), self._by(tree, given.get("by"))
        k = self._literal(given["k"]) if "k" in given else smooth_options.DEFAULT_KNOTS
        cyclic = self._constant(given["cyclic"]) if "cyclic" in given else False
        try:
            smooth_options.check_options(k, cyclic)
        except ValueError as error:
            raise self._refuse(tree, str(error)) from None
        # Results name it without k, but two smooths of one column may differ in their period.
        period = f", cyclic={self._text(given['cyclic'])}" if cyclic else ""
        options = {"k": k, "cyclic": cyclic, "by": by, "name": f"s({x.text}{period})"}
        return Node(self._text(tree), "s", (x,), options)

    def _surface(self, tree: ast.Call) -> Node:
        """A smooth with two arguments. Each of its `margins` learns a spline as ``s()`` does."""
        given = {keyword.arg: keyword.value for keyword in tree.keywords}
        for key in (key for key in given if key not in ("k", "by")):
            value = getattr(given[key], "value", None)
            raise self._refuse(tree, smooth_options.surface_pointer(key, value))
        args = tuple(map(self._node, tree.args))
        if len(args) != 2 or not all(arg.columns for arg in args):
            raise self._refuse(tree, smooth_options.TWO_COLUMNS)
        k = self._literal(given["k"]) if "k" in given else smooth_options.DEFAULT_MARGIN_KNOTS
        try:
            knots = smooth_options.margin_knots(k)
        except ValueError as error:
            raise self._refuse(tree, str(error)) from None
        text, name, margins = self._text(tree), f"te({args[0].text}, {args[1].text})", []
        for x, own in zip(args, knots, strict=True):
            shown = f"{x.text} in {name}"
            options = {"k": own, "cyclic": False, "by": None, "name": shown, "in_surface": True}
            margins.append(Node(f"{x.text} in {text}", "s", (x,), options))
        by = self._by(tree, given.get("by"))
        return Node(text, "s", args, {"cyclic": False, "by": by, "name": name, "margins": margins})

    def _process(self, tree: ast.Call, name: str) -> Node:
        given = {str(keyword.arg): keyword.value for keyword in tree.keywords}
        by, args = self._by(tree, given.pop("by", None)), tree.args
        if name == "season" and len(args) == 2 and "period" not in given:
            args, given["period"] = args[:1], args[1]
        options = {key: self._constant(value) for key, value in given.items()}
        nodes = tuple(map(self._node, args))
        try:
            count = len(nodes) if all(node.columns for node in nodes) else 0
            options = process_terms.bind_options(name, count, options)
        except ValueError as error:
            raise self._refuse(tree, str(error)) from None
        return Node(self._text(tree), name, nodes, options | {"by": by})

    def _by(self, tree: ast.Call, written: ast.expr | None) -> Node | None:
        match written:
            case None:
                return None
            case ast.Constant(value=str(name)):
                return column(name)
        by = self._factor(written)
        if by.op in ("s", "offset", *BASES, *PROCESSES):
            raise self._refuse(tree, "by takes one category, or one column of numbers.")
        return column(by.value) if isinstance(written, ast.Name | ast.Attribute) else by

    def _constant(self, tree: ast.expr) -> Any:
        """A literal, or arithmetic on numbers, such as ``2 * np.pi``."""

        def value(node: Node) -> float:
            if node.op != "number" and node.op not in _OPERATORS.values():
                raise self._refuse(tree, "Write a number here.")
            with np.errstate(all="ignore"):
                return float(
                    FUNCTIONS[node.op][0](*map(value, node.args)) if node.args else node.value
                )

        return value(self._node(tree)) if isinstance(tree, ast.BinOp) else self._literal(tree)

    def _category(self, tree: ast.Call) -> Node:
        given = dict(zip(("contrasts",), tree.args[1:], strict=False))
        given |= {str(keyword.arg): keyword.value for keyword in tree.keywords}
        if len(tree.args) > 2 or set(given) - {"contrasts", "levels"}:
            raise self._refuse(tree, "Write C(column, contrasts, levels=[...]).")
        levels = self._literal(given["levels"]) if "levels" in given else None
        if levels is not None and not (
            isinstance(levels, list) and 0 < len(set(levels)) == len(levels) and None not in levels
        ):
            raise self._refuse(tree, "Its levels must be a list without repeats.")
        contrasts = self._contrasts(given["contrasts"]) if "contrasts" in given else None
        options = {"contrasts": contrasts, "levels": levels}
        return Node(self._text(tree), "C", (self._node(tree.args[0]),), options)

    def _contrasts(self, tree: ast.expr) -> Any:
        call = tree if isinstance(tree, ast.Call) else ast.Call(tree, [], [])
        name = _dotted(call.func)
        if name not in CONTRASTS:
            raise self._refuse(tree, f"The contrasts are {', '.join(CONTRASTS)}.")
        from formulaic.transforms import TRANSFORMS

        prefix, _, member = name.rpartition(".")
        make = getattr(TRANSFORMS[prefix], member) if prefix else TRANSFORMS[member]
        keywords = {str(keyword.arg): self._literal(keyword.value) for keyword in call.keywords}
        try:
            return make(*map(self._literal, call.args), **keywords)
        except TypeError as error:
            raise self._refuse(tree, f"Check its arguments: {error}.") from None

    def _literal(self, tree: ast.expr, in_list: bool = False) -> Any:
        match tree:
            case ast.Constant(value=None | str() | int() | float()):
                return tree.value
            case ast.UnaryOp(ast.USub(), ast.Constant(value=int(number) | float(number))):
                return -number
            case ast.List(items) | ast.Tuple(items) if not in_list:
                return [self._literal(item, in_list=True) for item in items]
        raise self._refuse(tree, "Write the value out here: a number, a text or a list of them.")


def _dotted(tree: ast.expr) -> str | None:
    """The text of ``a`` or ``a.b.c``; None for anything else."""
    if isinstance(tree, ast.Attribute):
        owner = _dotted(tree.value)
        return owner and f"{owner}.{tree.attr}"
    return tree.id if isinstance(tree, ast.Name) else None
