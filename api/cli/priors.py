"""Priors written as in Python, read from their syntax tree and never run."""

import ast
import math
import operator
from collections.abc import Callable

from linbayes.models.prior_records import FAMILIES
from linbayes.models.priors.correlated import LKJ

_FAMILIES = FAMILIES | {"LKJ": LKJ}

_ARITHMETIC: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,
}


def parse_prior(text: str, option: str) -> object:
    """A number, a list, a dict, or a built-in prior or hyperprior with those as its arguments."""
    try:
        return _value(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError):
        problem = "Write it as in Python, such as HalfNormal(2)."
    except (ValueError, TypeError, ArithmeticError) as error:
        problem = str(error).replace(".__init__()", "").rstrip(".") + "."
    raise ValueError(f"Cannot read {option} {text[:200]!r}. {problem}")


def _value(node: ast.expr | None) -> object:
    match node:
        case ast.Call(function, args, keywords) if all(keyword.arg for keyword in keywords):
            named = {str(keyword.arg): _value(keyword.value) for keyword in keywords}
            return _family(function)(*map(_value, args), **named)
        case ast.List(items) | ast.Tuple(items):
            return [_value(item) for item in items]
        case ast.Dict(keys, values):
            return dict(zip(map(_name, keys), map(_value, values), strict=True))
        case ast.Name() | ast.Attribute():
            name = _family(node).__name__
            raise ValueError(f"Give {name} its brackets and any arguments: {name}(...)")
    return _number(node)


def _number(node: ast.expr | None) -> float:
    match node:
        case ast.Constant(int(value) | float(value)) if not isinstance(value, bool):
            return float(value)
        case ast.UnaryOp(ast.USub(), operand):
            return -_number(operand)
        case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
            return _ARITHMETIC[type(sign)](_number(left), _number(right))
    raise ValueError("It may hold only numbers, arithmetic, lists, dicts and built-in priors")


def _name(node: ast.expr | None) -> str:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    raise ValueError("The keys of a dict are names in quotes")


def _family(node: ast.expr) -> type:
    name = ast.unparse(node).removeprefix("lb.")
    if name not in _FAMILIES:
        raise ValueError(f"{name} is not among the priors: {', '.join(_FAMILIES)}")
    return _FAMILIES[name]
