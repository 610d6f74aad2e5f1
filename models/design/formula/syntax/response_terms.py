"""What to tell those who write brms's ``y | ... ~ x``."""

import re
from collections.abc import Sequence

_OWN_LIKELIHOOD = "add your own likelihood to model.to_pymc(likelihood=False)"
_CENSORED = f"{_OWN_LIKELIHOOD}, as in the censored example of docs/your-model.md"

_IN_PLACE_OF = {
    "se": "pass se='column'; for sigma=TRUE, add (1|row) too, with a level for each row",
    "weights": "pass counts='column' for rows that repeat, or weights='column' for precisions",
    "cens": _CENSORED,
    "trunc": _CENSORED,
    "mi": "write nothing, as rows that lack the response are left out and predict() fills them "
    "in; known errors of measurement are se='column'",
    "subset": "pass only those rows",
    "rate": "fit log(y), with offset(log(exposure))",
}


def after_the_bar(formula: str, words: Sequence[str]) -> str:
    """`words` follow the bar, and each call among them is in braces."""
    calls = (re.match(r"\{(?:resp_)?(\w+)\(", word) for word in words)
    advice = [
        f"For {name}(), {_IN_PLACE_OF.get(name, _OWN_LIKELIHOOD)}."
        for name in dict.fromkeys(call[1] for call in calls if call)
    ]
    ways_out = " ".join(advice) or "A group term goes on the right, as in y ~ x + (1|g)."
    return f"The left of {formula!r} must be one response, with no | after it. {ways_out}"
