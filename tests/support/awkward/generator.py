"""A problem is one option of each choice: columns, terms, effect sizes, noise and priors."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

import linbayes as lb
from awkward.columns import common_columns
from awkward.lottery import Lottery
from awkward.noises import NOISES, Noise, white
from awkward.priors import PRIORS
from awkward.related import RELATED
from awkward.terms import FIXED, GROUPS, SMOOTHS

#: A formula takes one of each.
TERMS = {"fixed": FIXED, "groups": GROUPS, "smooth": SMOOTHS, "related": RELATED}

#: The range of log₁₀ of a signal over the noise.
EFFECT_SIZES = {
    "far below the noise": (1, (-2.5, -1)),
    "like the noise": (3, (-0.5, 0.7)),
    "far above the noise": (1.5, (1.3, 3.3)),
}

TAILS = {"normal": (5, 1e9), "outliers": (1, 2.0)}  # Student's degrees of freedom

#: Flat weights count as determined with this many rows to spare: for the lines of three smooths,
#: and two for the noise.
SPARE_ROWS = 5


@dataclass(frozen=True)
class Problem:
    seed: int
    table: pd.DataFrame
    formula: str
    arguments: dict
    kinds: dict
    """The option that each choice took."""
    columns: dict
    """The fixed columns of the design but for the smooths', made without the library."""
    effects: tuple
    noise: Noise

    def model(self):
        return lb.Regression(self.formula, self.table, **self.arguments)

    @property
    def determined(self):
        """Whether the data determine the fixed weights with no prior."""
        X = np.column_stack(list(self.columns.values()))
        return np.linalg.matrix_rank(X) == X.shape[1] <= len(X) - SPARE_ROWS


def problem(seed, **pinned):
    """Keywords pin choices, as in ``problem(3, groups="(x|g)", prior="default")``."""
    lottery = Lottery(seed, pinned)
    table = common_columns(lottery)
    parts, signal = [], 0.0
    for choice, options in TERMS.items():
        part = lottery.choose(choice, options)(table, lottery.stream(choice))
        if part.formula:
            sizes = lottery.choose(f"{choice}_size", EFFECT_SIZES)
            signal = signal + part.signal * 10 ** lottery.stream(choice, "size").uniform(*sizes)
            parts.append(part)

    noise = white(lottery.stream("errors").standard_t(lottery.choose("tails", TAILS), len(table)))
    for choice, options in NOISES.items():
        noise = _suited(lottery, choice, options, noise, table, lottery.stream(choice))
    table["y"] = signal + noise.errors + lottery.stream("origin").choice([0, 10, 1000])

    terms = list(dict.fromkeys(term for part in parts for term in part.formula))
    columns = {name: np.asarray(x) for part in parts for name, x in part.columns.items()}
    if "0" in terms:  # every level of f has a column already
        columns = {name: x for name, x in columns.items() if not name.startswith("f[T.")}
    else:
        columns = {"Intercept": np.ones(len(table))} | columns
    effects = tuple(each for part in parts for each in part.effects)
    formula = f"y ~ {' + '.join(terms) or 1}"
    arguments = noise.arguments | {k: v for part in parts for k, v in part.arguments.items()}
    made = Problem(seed, table, formula, arguments, lottery.kinds, columns, effects, noise)
    return replace(made, arguments=made.arguments | _suited(lottery, "prior", PRIORS, made))


def _suited(lottery, choice, options, *arguments):
    """The result of the chosen option; or of the first, if the chosen one does not suit."""
    result = lottery.choose(choice, options)(*arguments)
    if result is not None:
        return result
    lottery.kinds[choice] = first = next(iter(options))
    return options[first][1](*arguments)
