"""The argument `group_cov`: groupings whose levels are those of a table of relations."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from linbayes.models.data.columns import listing
from linbayes.models.design.formula.parse import Formula, GroupTerm
from linbayes.models.design.formula.state import State, relations_key
from linbayes.models.related.labels import spelling
from linbayes.models.related.relations import Relations

if TYPE_CHECKING:
    from linbayes.models.related.among import Among


def read_relations(formula: Formula, group_cov: object) -> dict[GroupTerm, Relations]:
    """By the first group term on each key."""
    if group_cov is None:
        return {}
    if not isinstance(group_cov, Mapping):
        raise TypeError(
            "group_cov takes a dict from a grouping's column to its relations, such as "
            f"{{'species': A}}, not {type(group_cov).__name__}."
        )
    from linbayes.models.related.matrix import Matrix

    terms: dict[str, GroupTerm] = {}
    for term in (term for term in formula.groups if len(term.keys) == 1):
        (key,) = term.keys
        for name in (key.value if key.op == "column" else key.text, f"1|{key.text}"):
            terms.setdefault(name, term)
    found = {}
    for name, given in group_cov.items():
        if name not in terms:
            columns = listing([each for each in terms if "|" not in each]) or "there are none"
            raise ValueError(
                f"group_cov names {name!r}, which is not the column of a group term such as "
                f"(1|{name}): {columns}."
            )
        found[terms[name]] = given if isinstance(given, Relations) else Matrix(given)
    return found


def with_relations(state: State, relations: Mapping[GroupTerm, Relations]) -> State:
    """The state with each one's record and levels: those of the rows, and then its others."""
    state = dict(state)
    for term, own in relations.items():
        levels, known = state[term.state_key], set(own.labels)
        place = {spelling(level): i for i, level in enumerate(levels)}
        if len(place) < len(levels):
            twice = Counter(map(spelling, levels)).most_common(1)[0][0]
            raise ValueError(
                f"{term.keys[0].text} has two levels that read {twice!r}. Make them one."
            )
        if lacking := [level for level in levels if spelling(level) not in known]:
            raise ValueError(
                f"{term.keys[0].text} has {listing(lacking)}, which the {own.kind} in group_cov "
                f"lacks; it has {listing(own.labels, 5)}. {own.how_to_add}"
            )
        others = [label for label in own.labels if label not in place]
        place |= {label: i for i, label in enumerate(others, len(levels))}
        if not isinstance(levels[0], str):
            others = list(map(_as_number, others))
        record = own.record(np.array([place[label] for label in own.labels]))
        state[replace(term, related=True).state_key] = levels + others
        state[relations_key(term)] = record | {"kind": own.kind}
    return state


def as_related(formula: Formula, state: State) -> Formula:
    """With each group term marked whose levels the state relates."""
    groups = (replace(term, related=relations_key(term) in state) for term in formula.groups)
    return replace(formula, groups=tuple(groups))


def among_of(record: dict[str, Any], size: int) -> "Among":
    from linbayes.models.related.matrix import Matrix
    from linbayes.models.related.neighbours import Neighbours
    from linbayes.models.related.pedigree import Pedigree

    kinds: dict[str, type[Relations]] = {each.kind: each for each in (Matrix, Neighbours, Pedigree)}
    return kinds[record["kind"]].among(record, size)


def _as_number(label: str) -> Any:
    """If it is one, spelt as such."""
    try:
        number = int(label) if label.lstrip("-").isdecimal() else float(label)
    except ValueError:
        return label
    return number if np.isfinite(float(number)) and spelling(number) == label else label
