"""Where smooths stand among a formula's terms, and the terms that they bring with them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from linbayes.models.design.formula.node import Node, Product


def is_smooth(term: Product) -> bool:
    return any(factor.op == "s" for factor in term)


def is_surface(smooth: Node) -> bool:
    return "margins" in smooth.value


def margins_of(smooth: Node) -> Sequence[Node]:
    """A smooth along each of its columns. A curve is its own."""
    return smooth.value["margins"] if is_surface(smooth) else [smooth]


def smooth_name(smooth: Node) -> str:
    """As results show it: ``s(x)``, or ``s(x):arm``."""
    by = smooth.value["by"]
    return f"{smooth.value['name']}{f':{by.text}' if by else ''}"


def with_smooths_last(
    terms: Sequence[Product], groupings: Sequence[Product]
) -> tuple[Product, ...]:
    """The other terms, any `by` that they lack, and then the smooths.

    A smooth is centred, so each level of its `by` needs a mean of its own: as a fixed term, unless
    it is among the `groupings` that have an intercept for each level.
    """
    plain, smooths = [term for term in terms if not is_smooth(term)], list[Node]()
    for smooth, *others in (sorted(t, key=lambda f: f.op != "s") for t in terms if is_smooth(t)):
        if others:
            raise ValueError(
                f"{smooth.text} cannot be crossed with {others[0].text}. Write s(x, by=g) for a "
                "curve in each level of g, and s(x, by=w) or te(x, z, by=w) for a coefficient of w "
                "that varies."
            )
        if (by := smooth.value["by"]) is not None:
            # A column and its C() are one term, and if either is written as a category, both are.
            alike = [t[0] for t in (*plain, *groupings) if len(t) == 1 and same_values(t[0], by)]
            if all(factor.op != "C" for factor in alike) and by.op == "C":
                plain = [(by,) if len(t) == 1 and t[0] in alike else t for t in plain]
            elif alike:
                by = max(alike, key=lambda factor: factor.op == "C")
            if by.op == "column" and (by,) in groupings and (by,) not in plain:
                by = by.as_category
            plain += [] if alike else [(by,)]
            smooth = replace(smooth, value=smooth.value | {"by": by})
        smooths.append(smooth)
    for name, count in Counter(map(smooth_name, smooths)).items():
        if count > 1:
            raise ValueError(f"The formula has the smooth {name} twice. Drop one.")
    return (*plain, *((smooth,) for smooth in smooths))


def same_values(a: Node, b: Node) -> bool:
    """Whether two factors are one expression, but for C() and the way a name is quoted."""
    a, b = a.bare, b.bare
    return a == b or (a.op == b.op == "column" and a.value == b.value)
