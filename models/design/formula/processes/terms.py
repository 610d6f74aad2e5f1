"""The options of a process, and where it stands among a formula's terms."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from linbayes.models.design.formula.node import Node, Product

#: A fit has at most four million steps times the period, and needs a few periods.
MAX_PERIOD = 1000

USAGE = {
    "rw": "Write rw(t, order=1, by=x), with an order of 1 or 2.",
    "season": f"Write season(t, period, by=x), with a whole period of 2 to {MAX_PERIOD:,} steps.",
    "gp": "Write gp(x, y, nu=1.5, by=g), with one to three columns, and nu 0.5, 1.5 or 2.5.",
}

PROCESSES = tuple(USAGE)


def bind_options(name: str, columns: int, given: Mapping[str, Any]) -> dict[str, Any]:
    """Its one option, from literals; or a `ValueError` with the usage."""
    key, usual = {"rw": ("order", 1), "season": ("period", 0), "gp": ("nu", 1.5)}[name]
    value = given.get(key, usual)
    if name == "gp":
        valid = 1 <= columns <= 3 and value in (0.5, 1.5, 2.5)
    else:
        allowed = (1, 2) if name == "rw" else range(2, MAX_PERIOD + 1)
        valid = columns == 1 and value in allowed
    if valid and given.keys() <= {key}:
        return {key: value if name == "gp" else int(value)}
    hints = {
        "length": " To set the length or its prior, give length= beside the formula.",
        "k": " It has no knots.",
        "period": " For any other period, write s(t, cyclic=period)." * (not valid),
    }
    raise ValueError(USAGE[name] + "".join(hints.get(each, "") for each in given))


def by_note(process: Node) -> str:
    """For a `by` that is a bare column of numbers, which a user may have meant as labels."""
    by, along = process.value["by"].text, ", ".join(arg.text for arg in process.args)
    return (
        f"{by} is a number, so {process.text} is how its coefficient varies. If {by} labels "
        f"groups, write gp({along}, by=C({by})) for a copy in each."
    )


def is_timed(process: Node) -> bool:
    """Whether its levels are times on a clock; or else sites, with a length."""
    return process.op != "gp"


def is_process(term: Product) -> bool:
    return any(factor.op in PROCESSES for factor in term)


def split_processes(
    terms: Sequence[Product], keys: Sequence[Product]
) -> tuple[list[Product], tuple[Node, ...]]:
    """The other terms, and the processes. `keys` are those of the group terms.

    A column that is a category elsewhere in the formula is one in `by` too.
    """
    plain, processes = [term for term in terms if not is_process(term)], []
    for term in filter(is_process, terms):
        process, *others = sorted(term, key=lambda factor: factor.op not in PROCESSES)
        if others:
            raise ValueError(
                f"{process.text} cannot be crossed with {others[0].text}. For a coefficient that "
                "varies, give it as by=; and for a copy in each level of g, write gp(t, by=g)."
            )
        by = process.value["by"]
        if by is not None and by.op == "column":
            as_category = by.as_category
            if (as_category,) in plain or any({by, as_category} & set(each) for each in keys):
                process = replace(process, value=process.value | {"by": as_category})
        processes.append(process)
    return plain, tuple(processes)
