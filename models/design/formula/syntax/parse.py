"""A formula's text as terms. formulaic's parser does the algebra, behind guards for its traps."""

import keyword
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from linbayes.models.design.formula.node import Node, Product, column
from linbayes.models.design.formula.processes.terms import (
    PROCESSES,
    is_process,
    is_timed,
    split_processes,
)
from linbayes.models.design.formula.smooths.terms import is_smooth, margins_of, with_smooths_last
from linbayes.models.design.formula.syntax.expressions import Reader, misplaced_offset
from linbayes.models.design.formula.syntax.response_terms import after_the_bar

#: A formula is refused before it is expanded beyond this many terms.
MAX_TERMS = 250_000


def term_text(term: Product) -> str:
    return ":".join(factor.text for factor in term) or "1"


@dataclass(frozen=True)
class GroupTerm:
    """Effects on the columns of `terms`, for each combination of the levels of `keys`."""

    terms: tuple[Product, ...]
    keys: Product
    correlated: bool
    related: bool = False
    """Whether its levels are those of `group_cov`."""

    @classmethod
    def of_levels(cls, category: Node) -> "GroupTerm":
        """With no effects: it only learns the levels, and codes the rows."""
        return cls((), (category.bare if category.bare.op == "column" else category,), False)

    @property
    def factors(self) -> tuple[Node, ...]:
        return tuple(factor for term in self.terms for factor in term)

    @property
    def state_key(self) -> str:
        """Where the levels are kept. Terms with the same keys share them."""
        return f"{'related groups' if self.related else 'groups'}:{term_text(self.keys)}"


@dataclass(frozen=True)
class Formula:
    text: str
    response: Node
    terms: tuple[Product, ...]
    groups: tuple[GroupTerm, ...]
    offsets: tuple[Node, ...]
    """Terms whose coefficient is 1."""
    mentioned: tuple[str, ...]
    """Every column that the text names, those that it subtracts included."""
    dot: tuple[str, ...] | None
    """The columns that ``.`` stands for; None if the text has no ``.``."""
    processes: tuple[Node, ...] = ()

    @cached_property
    def factors(self) -> tuple[Node, ...]:
        """The distinct factors of the fixed terms, the smooths and the group terms' columns."""
        terms = (*self.terms, *(term for group in self.groups for term in group.terms))
        by = filter(None, (smooth.value["by"] for smooth in self.smooths))
        return tuple(dict.fromkeys((*(factor for term in terms for factor in term), *by)))

    @cached_property
    def smooths(self) -> tuple[Node, ...]:
        """They are the last of the `terms`, each with no other factor."""
        return tuple(term[0] for term in self.terms if is_smooth(term))

    @cached_property
    def margins(self) -> tuple[Node, ...]:
        """The smooths along one column, and the margins of the surfaces: each has a spline."""
        return tuple(margin for smooth in self.smooths for margin in margins_of(smooth))

    @cached_property
    def timed(self) -> tuple[Node, ...]:
        """The walks and the seasons."""
        return tuple(filter(is_timed, self.processes))

    @cached_property
    def sited(self) -> tuple[Node, ...]:
        """The other processes."""
        return tuple(process for process in self.processes if process not in self.timed)

    @cached_property
    def inputs(self) -> tuple[Node, ...]:
        """Everything on the right of ``~``."""
        grouped = (factor for group in self.groups for factor in group.keys)
        of_processes = (n for each in self.processes for n in (*each.args, each.value["by"]) if n)
        return (*self.factors, *grouped, *of_processes, *self.offsets)

    @cached_property
    def predictors(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for factor in self.inputs for name in factor.columns))

    @cached_property
    def level_columns(self) -> set[str]:
        """The columns that are asked for by level: in ``C()``, or as a grouping."""
        nodes = [factor.args[0] for factor in self.inputs if factor.op == "C"]
        nodes += [key for group in self.groups for key in group.keys]
        return {node.value for node in nodes if node.op == "column"}


def parse(text: str, available: Sequence[str] = (), most_terms: float = MAX_TERMS) -> Formula:
    """Read a formula. ``.`` stands for the `available` columns that have no other role."""
    if not isinstance(text, str):
        raise TypeError(f"The formula must be text such as 'y ~ x', not {type(text).__name__}.")
    return _parse(text, tuple(available), most_terms)


@lru_cache(maxsize=64)
def _parse(text: str, available: tuple[str, ...], most_terms: float) -> Formula:
    from formulaic.errors import FormulaicError

    parser = _Parser(text, most_terms)
    try:
        return parser.formula(available)
    except (FormulaicError, SyntaxError, RecursionError, OverflowError) as error:
        reason = parser.restore(getattr(error, "msg", str(error)).partition("\n")[0]).rstrip(".")
        reason = re.sub(r"`__factor\d+__`", "a term", reason)
        raise ValueError(
            f"Cannot read the formula {text!r}: {reason}. A column name with spaces or signs, or "
            "that is a keyword of Python, goes in backticks, as in `dose (mg)`."
        ) from None


_NAME_OR_STRING = re.compile(r"""`([^`]*)`|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|([^\W\d]\w*)""")
_STAND_IN = re.compile(r"__column\d+__")


class _Parser:
    """Awkward names are swapped for plain stand-ins, so that no parser can confuse two of them."""

    def __init__(self, text: str, most_terms: float) -> None:
        self._text, self._most_terms = text, most_terms
        self._stand_ins: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._reader = Reader(self._names, self.restore)

    def formula(self, available: tuple[str, ...]) -> Formula:
        from formulaic.parser.algos import tokenize

        tokens = list(tokenize(_NAME_OR_STRING.sub(self._mask, self._text)))
        words = [word for token in tokens for word in _words(token)]
        if words.count("~") != 1 or words[0] == "~" or words[-1] == "~":
            raise ValueError(f"The formula {self._text!r} must have the form 'response ~ terms'.")
        left, right = words[: words.index("~")], words[words.index("~") + 1 :]
        if "|" in left:
            raise ValueError(after_the_bar(self._text, left[left.index("|") + 1 :]))
        responses = [term for term in self._terms(left[:1]) if term] if len(left) == 1 else []
        if not responses:
            raise ValueError(
                f"The left of {self._text!r} must be one response. Put arithmetic inside I(), "
                "as in I(a / b) ~ x."
            )
        response = responses[0][0]
        fixed, groups, offsets = self._split(right)
        dot = None
        if "." in fixed:
            # Times and sites are levels, as a grouping's are.
            along = (f for f in map(self._factor, filter(_is_factor, fixed)) if f.op in PROCESSES)
            used = (response, *offsets, *along, *(key for group in groups for key in group.keys))
            taken = {name for factor in used for name in factor.columns}
            dot = tuple(name for name in available if name not in taken)
        keys = [group.keys for group in groups if () in group.terms]
        others, processes = split_processes(self._terms(fixed, dot or ()), [g.keys for g in groups])
        terms = with_smooths_last(others, keys)
        if not (terms or groups or processes) and dot != ():
            raise ValueError(f"The formula {self._text!r} has no terms.")
        if (response,) in terms:
            raise ValueError(f"{response.text} is the response, so it cannot be a term as well.")
        factors = [self._factor(word) for word in words if _is_factor(word)]
        factors += [
            by
            for factor in factors
            if factor.op in ("s", *PROCESSES) and (by := factor.value["by"])
        ]
        mentioned = dict.fromkeys(name for factor in factors for name in factor.columns)
        return Formula(
            self._text, response, terms, groups, offsets, tuple(mentioned), dot, processes
        )

    def restore(self, text: str) -> str:
        def spelling(match: re.Match[str]) -> str:
            name = self._names.get(match[0], match[0])
            return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"

        return _STAND_IN.sub(spelling, text)

    def _mask(self, match: re.Match[str]) -> str:
        quoted, bare = match.groups()
        if quoted is not None:
            return self._stand_in(quoted)
        # Python would normalise a name such as µg to other letters.
        return self._stand_in(bare) if bare and not bare.isascii() else match[0]

    def _stand_in(self, name: str) -> str:
        if name.isascii() and name.isidentifier() and not keyword.iskeyword(name):
            return name
        stand_in = self._stand_ins.setdefault(name, f"__column{len(self._stand_ins)}__")
        self._names[stand_in] = name
        return stand_in

    def _factor(self, word: str) -> Node:
        if not word.startswith("{"):
            return column(self._names.get(word) or self.restore(word))
        node = self._reader.read(word[1:-1].strip())
        return column(node.value) if node.op == "column" and "(" not in word else node

    def _terms(self, words: list[str], dot: Sequence[str] = ()) -> tuple[Product, ...]:
        from linbayes.models.design.formula.syntax import term_algebra

        self._refuse_arithmetic(words)
        everything = f"({' + '.join(map(self._stand_in, dot))})" if dot else _NOTHING
        # Each factor is handed over as a bare name, so formulaic sees only the algebra.
        factors: dict[Node, str] = {}
        for name in dot:
            factors[self._factor(self._stand_in(name))] = self._stand_in(name)
        spelled = [
            everything
            if word == "."
            else factors.setdefault(self._factor(word), f"__factor{len(factors)}__")
            if _is_factor(word)
            else word
            for word in words
        ]
        nodes = {name: node for node, name in factors.items()}
        for node in factors:
            if node.op == "offset":
                raise misplaced_offset(node)
        algebra = " ".join(spelled)
        if term_algebra.most_terms(algebra) > self._most_terms:
            raise ValueError(
                f"The formula {self._text!r} expands to too many terms: over "
                f"{self._most_terms:,}. Cross fewer columns, or only in pairs: (a + b + c)**2."
            )
        return tuple(
            tuple(nodes[name] for name in term if name != "1")
            for term in term_algebra.expand(algebra)
            if _NOTHING not in term
        )

    def _refuse_arithmetic(self, words: list[str]) -> None:
        """Outside I(), formulaic would read ``x**2`` as ``x`` and ``x/2`` as a nesting."""
        for i, word in enumerate(words):
            before = words[i - 1] if i else ""
            if before and _is_factor(before) and _is_factor(word):
                pair = " and ".join(self._factor(one).text for one in (before, word))
                raise SyntaxError(f"no operator stands between {pair}")
            if word in ("|", "||"):
                raise ValueError(f"A group term goes in brackets, as in (1|g): {self._text!r}.")
            if word in ("**", "^") and before != "." and not _ends_a_sum(words[:i]):
                raise ValueError(
                    f"In {self._text!r}, {word} crosses terms and takes no power. Write I(x**2)."
                )
            if _is_number(word) and before not in ("**", "^"):
                beside = {before, *words[i + 1 : i + 2]}
                if word not in ("0", "1") or beside & {"*", "/", ":"}:
                    raise ValueError(
                        f"The number {word} in {self._text!r} is no term. Put arithmetic inside "
                        "I(), as in I(x / 2), and a column name of digits in backticks."
                    )

    def _split(self, words: list[str]) -> tuple[list[str], tuple[GroupTerm, ...], tuple[Node, ...]]:
        """The words of the fixed part, and the group terms and offsets that stood among them."""
        offsets: list[Node] = []
        fixed: list[str] = []
        groups: list[GroupTerm] = []
        start = depth = 0
        for end, word in enumerate(words, 1):
            depth += (word == "(") - (word == ")")
            if depth and end < len(words):
                continue
            part, start = words[start:end], end
            added = fixed[-1:] in ([], ["+"]) and words[end : end + 1] in ([], ["+"], ["-"])
            if added and _is_factor(part[0]) and (node := self._factor(part[0])).op == "offset":
                offsets.append(node)
                fixed.append(_NOTHING)
            elif depth or part[0] != "(" or not {"|", "||"} & set(part):
                fixed += part
            elif added:
                groups += self._group_terms(part[1:-1])
                fixed.append(_NOTHING)
            else:
                raise ValueError(f"A group term can only be added, with +: {self._text!r}.")
        return fixed, tuple(dict.fromkeys(groups)), tuple(dict.fromkeys(offsets))

    def _group_terms(self, words: list[str]) -> list[GroupTerm]:
        bar = next(i for i, word in enumerate(words) if word in ("|", "||"))
        slopes = self._terms(words[:bar]) if bar else ()
        keys = [term for term in self._terms(words[bar + 1 :]) if term]
        if not slopes or not keys or "." in words:
            raise ValueError(f"Write a group term as (1|g), (x|g) or (0 + x|g): {self._text!r}.")
        for factor in (factor for term in (*slopes, *keys) for factor in term if factor.op == "s"):
            raise ValueError(
                f"{factor.text} cannot stand in a group term. Write s(x, by=g) for a curve in each "
                "level, or s(x) + (x|g) for one curve and a line for each level."
            )
        if process := next((term for term in (*slopes, *keys) if is_process(term)), None):
            raise ValueError(
                f"{term_text(process)} cannot stand in a group term. For a copy in each level of "
                "g, write gp(t, by=g)."
            )
        return [GroupTerm(slopes, key, correlated=words[bar] == "|") for key in keys]


_NOTHING = "__nothing__"
"""Holds the place of a term that was taken out."""


def _words(token: Any) -> list[str]:
    """A token as text, with Python code in braces and a run of operators such as ``~-`` split."""
    if token.kind.name == "PYTHON":
        return [f"{{{token.token}}}"]
    if token.kind.name == "OPERATOR":
        if token.token == "in":
            return ["%in%"]
        return re.findall(r"\*\*|\|\||\S", token.token)
    return [token.token]


def _is_number(word: str) -> bool:
    return re.fullmatch(r"\d[\d.]*|\.\d+", word) is not None


def _is_factor(word: str) -> bool:
    named = word[0] in "{_" or word[0].isalnum() or (word[0] == "." and len(word) > 1)
    return named and word != _NOTHING and not _is_number(word)


def _ends_a_sum(words: list[str]) -> bool:
    """Whether the words end with a bracket that holds more than one factor."""
    depth = factors = 0
    for word in reversed(words):
        depth += (word == ")") - (word == "(")
        factors += 2 if word == "." else _is_factor(word)
        if depth == 0:
            break
    return factors > 1
