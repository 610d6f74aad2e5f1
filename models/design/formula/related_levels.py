"""The argument `group_cov`: groupings whose levels are those of a table of relations."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from linbayes.models.data.columns import listing
from linbayes.models.data.text_levels import respellings
from linbayes.models.design.formula.state import State, relations_key
from linbayes.models.design.formula.syntax.parse import Formula, GroupTerm
from linbayes.models.related.labels import key, keys
from linbayes.models.related.relations import Relations

if TYPE_CHECKING:
    from linbayes.models.related.among import Among


def read_relations(formula: Formula, group_cov: object) -> dict[GroupTerm, Relations]:
    """By a group term on each key."""
    if group_cov is None:
        return {}
    if not isinstance(group_cov, Mapping):
        raise TypeError(
            "group_cov takes a dict from a grouping's column to its relations, such as "
            f"{{'species': A}}, not {type(group_cov).__name__}."
        )
    from linbayes.models.related.matrix import Matrix

    terms = terms_by_column(formula)
    if strangers := [name for name in group_cov if name not in terms]:
        raise ValueError(
            f"group_cov names {strangers[0]!r}, but takes the column g of a term such as (1|g): "
            f"{listing(list(terms)) or 'there is none'}."
        )
    relations = {
        name: given if isinstance(given, Relations) else Matrix(given)
        for name, given in group_cov.items()
    }
    return {term: own for name, own in relations.items() for term in terms[name]}


def terms_by_column(formula: Formula) -> dict[str, list[GroupTerm]]:
    """By the name that `group_cov` gives a single key: a term on each spelling, as g and C(g)."""
    terms: dict[str, list[GroupTerm]] = {}
    for term in {term.keys: term for term in formula.groups if len(term.keys) == 1}.values():
        (node,) = GroupTerm.of_levels(term.keys[0]).keys
        terms.setdefault(node.value if node.op == "column" else node.text, []).append(term)
    return terms


def with_relations(state: State, relations: Mapping[GroupTerm, Relations]) -> State:
    """The state with each one's record and levels: those of the rows, and then its others."""
    state = dict(state)
    for term, own in relations.items():
        levels, name = state[term.state_key], term.keys[0].text
        place = {each: i for i, each in enumerate(keys(levels, name))}
        if len(place) < len(levels):
            raise ValueError(f"Two levels of {name} differ only in type or spaces. Make them one.")
        if lacking := [level for level in levels if key(level) not in own.labels]:
            raise ValueError(
                f"{name} has {listing(lacking)}, which group_cov lacks; it has "
                f"{listing(list(own.labels.values()), 5)}. {own.how_to_add}"
            )
        unseen = [each for each in own.labels if each not in place]
        place |= {each: i for i, each in enumerate(unseen, len(levels))}
        as_text = isinstance(levels[0], str)
        others = [own.labels[each] if as_text else _as_number(each) for each in unseen]
        if term.keys[0].op == "column" and (twins := next(respellings(levels, others), None)):
            raise ValueError(
                f"group_cov has both {twins[0]!r} and {twins[1]!r}, which look like one level "
                f"spelt twice. Correct the spelling, or group by C({name}) if they do differ."
            )
        record = own.record(np.array([place[each] for each in own.labels]))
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
    return number if np.isfinite(float(number)) and key(number) == label else label
