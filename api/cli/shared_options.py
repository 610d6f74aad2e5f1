"""Which of several formulas each of the model's options is for."""

from collections.abc import Sequence
from typing import Any

from linbayes.models.design.formula.related_levels import terms_by_column
from linbayes.models.design.formula.syntax.parse import Formula, parse


def options_by_formula(texts: Sequence[str], model: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """An option goes to the formulas that can use it; if none can, to all, which then say so."""
    formulas = {text: parse(text) for text in texts}
    usable = {text: _can_use(formula) for text, formula in formulas.items()}
    grouped = {text: terms_by_column(formula).keys() for text, formula in formulas.items()}
    used, related = set[str]().union(*usable.values()), set[str]().union(*grouped.values())
    found = {}
    for text in texts:
        files = (model["group_cov"] or {}).items()
        own = {name: each for name, each in files if name in grouped[text] or name not in related}
        found[text] = model | dict.fromkeys(used - usable[text]) | {"group_cov": own}
    return found


def _can_use(formula: Formula) -> set[str]:
    """Among the options that not every formula takes."""
    takes = {
        "group_sd": formula.groups or formula.processes,
        "group_corr": any(term.correlated and term.factors for term in formula.groups),
        "length": formula.sited,
    }
    return {name for name, taken in takes.items() if taken}
