"""Sums and products of terms, by formulaic, kept from taking exponential time."""

import math
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

from formulaic import Formula
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.types import ASTNode, Operator, OrderedSet, Term

_POWERS = ("**", "^")


def expand(text: str) -> list[list[str]]:
    """The terms of the right of a formula, each as the names of its factors."""
    terms = Formula.from_spec(text, parser=_parser())
    return [[factor.expr for factor in term.factors] for term in terms]


def most_terms(text: str) -> float:
    """An upper bound on the size of any step of `expand`, found without taking the steps."""
    # A long sum is a tree too deep for recursion. Reversed, `nodes` is in postfix order.
    nodes, pending = [], [_parser().get_ast(text)]
    while pending:
        nodes.append(pending.pop())
        pending += getattr(nodes[-1], "args", ())
    stack: list[_Size] = []
    most = 0.0
    for node in reversed(nodes):
        if isinstance(node, ASTNode):
            arity = len(node.args)
            stack[-arity:] = [_size_of(node.operator.symbol, *stack[-arity:])]
        else:
            stack.append(_Size(1, frozenset([node.token]), 1))
        most = max(most, stack[-1].terms)
    return most


class _Size(NamedTuple):
    terms: float
    factors: frozenset[str]
    degree: int
    """The most factors in a term."""


def _size_of(symbol: str, a: _Size, b: _Size | None = None) -> _Size:
    if b is None or symbol == "-":
        return a
    if symbol in _POWERS:
        power = _exponent(b.factors)
        terms, factors, degree = _subsets(a.terms, power), a.factors, a.degree * power
    elif symbol == "+":
        terms, factors, degree = a.terms + b.terms, a.factors | b.factors, max(a.degree, b.degree)
    elif symbol in ("*", ":"):
        terms = a.terms * b.terms + (a.terms + b.terms) * (symbol == "*")
        factors, degree = a.factors | b.factors, a.degree + b.degree
    else:  # a nesting
        terms, factors = a.terms + b.terms, a.factors | b.factors
        degree = len(factors)
    return _Size(min(terms, _subsets(len(factors), degree)), factors, degree)


def _subsets(n: float, largest: int) -> float:
    """How many ways there are to choose from 1 to `largest` of `n` things; inf if astronomical."""
    total, ways = 0.0, 1.0
    for k in range(1, int(min(n, largest)) + 1):
        ways *= (n - k + 1) / k
        total += ways
        if total > 1e15:
            return math.inf
    return total


def _exponent(words: Iterable[str]) -> int:
    word, *others = words
    if others or not word.isdecimal() or not int(word):
        raise SyntaxError("** takes a whole number from 1 up")
    return int(word)


def _power(terms: Any, exponent: Any) -> Any:
    """formulaic's terms in its order, but with repeats dropped after each product, not the last."""
    power = _exponent([factor.expr for term in exponent for factor in term.factors] or [""])
    bits = {f: 1 << i for i, f in enumerate({f for term in terms for f in term.factors})}
    base = {sum(map(bits.__getitem__, term.factors)): term.factors for term in terms}
    products = base
    for _ in range(power - 1):
        longer: dict[int, tuple[Any, ...]] = {}
        for left, factors in products.items():
            for right in base:
                if left | right not in longer:
                    longer[left | right] = tuple(dict.fromkeys(factors + base[right]))
        if list(longer.values()) == list(products.values()):
            break
        products = longer
    return OrderedSet(map(Term, products.values()))


class _Resolver(DefaultOperatorResolver):  # type: ignore[misc]
    @property
    def operators(self) -> list[Any]:
        return [
            Operator(
                own.symbol,
                arity=2,
                precedence=own.precedence,
                associativity="right",
                to_terms=_power,
            )
            if own.symbol in _POWERS
            else own
            for own in super().operators
        ]


@cache
def _parser() -> Any:
    return DefaultFormulaParser(operator_resolver=_Resolver())
