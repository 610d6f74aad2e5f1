"""Testing a sampler, or a model, where there is no exact answer."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtri
from tqdm import tqdm

from linbayes.arguments import require_counts, require_flags
from linbayes.checking.criteria import check_level
from linbayes.checking.exact import library_of
from linbayes.checking.report import Verdict
from linbayes.checking.wording import (
    MAX_SENTENCES,
    could_have_missed,
    more_like_this,
    telling,
    too_blunt,
)
from linbayes.inference.draws import Draws
from linbayes.inference.validation.calibration import (
    Simulation,
    judge_ranks,
    rank,
    simulate_regression,
)
from linbayes.inference.validation.judgement import Finding
from linbayes.models.model import Model
from linbayes.models.types import Array, Seed
from linbayes.regression import Regression, regression_of
from linbayes.results.display import Printable, Section
from linbayes.results.sampled.draws import read_draws
from linbayes.results.sampled.opening import DrawsLike

if TYPE_CHECKING:
    import bambi
    import pymc as pm
    from matplotlib.figure import Figure

CHAINS = 2

#: With fewer independent draws than this, a fit's ranks are too coarse to show an error.
MIN_KEPT = 10

#: The share of the fits that may diverge, or have too few draws, in a pass. An error that is
#: confined to some fits is diluted by the others, and the ranks can miss it.
MAX_TROUBLED = 0.1


def calibrate(
    model: "Regression | pm.Model | bambi.Model",
    simulations: int = 200,
    *,
    draws: int = 500,
    sampler: Callable[[Regression], DrawsLike] | None = None,
    simulate_from: "pm.Model | None" = None,
    level: float = 0.01,
    seed: Seed = None,
    progress: bool = True,
) -> "Calibration":
    """Simulation-based calibration: draw truths from the prior, simulate data, refit and rank.

    The design and the priors stay fixed, also those that were scaled to the real data. The model
    is compiled once.

    Parameters
    ----------
    model
        A `Regression` with proper priors, or a PyMC model, such as an extended `to_pymc`. A Bambi
        model stands for the PyMC model behind it.
    simulations
        How many data sets to fit.
    draws
        For each of the two NUTS chains of a fit.
    sampler
        For a `Regression`, a sampler to test in place of NUTS. It takes the model of one simulated
        data set, and returns draws of all its parameters in any form that `validate` takes.
    simulate_from
        For a PyMC model, another with the same variables that makes the truths and the data. It
        lets a mistake show that would otherwise be in both the simulation and the fit.
    level
        The most often that a correct sampler fails.
    """
    require_counts(simulations=simulations, draws=draws)
    require_flags(progress=progress)
    check_level(level)
    if simulations < 2:
        raise ValueError("simulations must be at least 2; a few hundred are usual.")
    rng = np.random.default_rng(seed)
    if isinstance(model, Regression):
        if simulate_from is not None:
            raise ValueError("simulate_from is for a PyMC model. Pass model.to_pymc() to use it.")
        labels, runs = _of_regression(model, simulations, draws, sampler, rng)
    else:
        labels, runs = _of_pymc(model, simulations, draws, sampler, simulate_from, rng)

    ranks: list[tuple[Array, int]] = []
    divergences = []
    for run in tqdm(runs, "Calibrating", simulations, unit="fit", disable=not progress):
        if not np.isfinite(run.series).all():
            raise ValueError(
                f"The sampler returned NaN or infinity in simulation {len(ranks) + 1}."
            )
        ranks.append(rank(run, rng))
        divergences.append(run.divergences)
    uniforms, kept = map(np.array, zip(*ranks, strict=True))
    divergent = None if set(divergences) == {None} else sum(map(bool, divergences))
    short = int(np.count_nonzero(kept < MIN_KEPT))
    return Calibration([*labels, "log likelihood"], uniforms, short, divergent, level)


def _of_regression(
    model: Regression,
    count: int,
    draws: int,
    sampler: Callable[[Regression], DrawsLike] | None,
    rng: np.random.Generator,
) -> tuple[list[str], Iterator[Simulation]]:
    labels = model.internals.labels
    if not model.internals.model.problem.proper:
        raise ValueError("Calibration draws from the prior, which is improper. Give a proper one.")

    def fit(simulated: Model) -> Draws:
        regression = regression_of(simulated)
        found: DrawsLike
        if sampler is None:
            from linbayes.inference.sampling.nuts import SamplingWarning

            # The verdict counts the troubled fits, in place of a warning for each.
            with warnings.catch_warnings(action="ignore", category=SamplingWarning):
                found = regression.sample(draws, chains=CHAINS, seed=rng, progress=False)
        else:
            found = sampler(regression)
        read, naming = read_draws(found, labels)
        naming.require_all_read()
        naming.require_complete("Calibration ranks every parameter.")
        return read

    names = labels.rows(np.arange(len(labels.order)))
    return names, simulate_regression(model.internals.model, count, fit, rng)


def _of_pymc(
    model: Any, count: int, draws: int, sampler: Any, source: Any, rng: np.random.Generator
) -> tuple[list[str], Iterator[Simulation]]:
    model = _in_pymc(model)
    source = model if source is None else _in_pymc(source)
    if sampler is not None:
        raise ValueError("sampler is for a Regression. A PyMC model is sampled by NUTS.")
    from linbayes.inference.sampling.nuts import Settings
    from linbayes.inference.validation.pymc_calibration import PyMCExperiment

    experiment = PyMCExperiment(model, source, count, rng)
    return experiment.labels, experiment.simulate(Settings(draws, CHAINS, None, False), rng)


def _in_pymc(model: Any) -> Any:
    if (library := library_of(model)) is None:
        raise TypeError(
            "calibrate takes a Regression or a PyMC model, and simulate_from a PyMC model, not "
            f"a {type(model).__name__}."
        )
    from linbayes.models.pymc.reading.bambi import unwrap

    return unwrap(model)[0] if library == "Bambi" else model


class Calibration(Printable):
    """What `calibrate` found. Its text ends in the reason and the verdict."""

    def __init__(
        self, labels: list[str], uniforms: Array, short: int, divergent: int | None, level: float
    ) -> None:
        self._labels, self._uniforms, self._short = labels, uniforms, short
        self._divergent, self._level = divergent, level
        self._judgement = judge_ranks(uniforms, level)

    @property
    def verdict(self) -> Verdict:
        """One of "pass", "fail" and "inconclusive".

        It is "fail" if a test rejects. Else it is "inconclusive" if over a tenth of the fits
        diverged or had too few draws, or if the tests could miss a mean that is off by 0.6 sd.
        """
        if self._judgement.failed:
            return "fail"
        return "inconclusive" if self._obstacles() else "pass"

    @property
    def reason(self) -> str:
        """Why, in plain words."""
        return " ".join(self._reasons())

    @property
    def ranks(self) -> pd.DataFrame:
        """The share of the draws below the truth, a row for each simulation; uniform if right."""
        return pd.DataFrame(self._uniforms.copy(), columns=self._labels)

    @property
    def table(self) -> pd.DataFrame:
        """The mean and sd of the truth's normal score, and how often intervals covered it."""
        scores, reach = ndtri(self._uniforms), np.abs(self._uniforms - 0.5) * 2
        columns = {"score_mean": scores.mean(axis=0), "score_sd": scores.std(axis=0)}
        columns |= {f"coverage_{p}": (reach < p / 100).mean(axis=0) for p in (50, 90)}
        return pd.DataFrame(columns, self._labels)

    def plot(self, parameters: Sequence[str] | None = None) -> "Figure":
        """The ranks' ECDFs with their band, for rows of `table`; by default the four worst."""
        from linbayes.plots.checks import plot_ranks

        return plot_ranks(self._uniforms, self._labels, parameters, self.verdict, self._level)

    def _reasons(self) -> list[str]:
        judgement = self._judgement
        if self.verdict == "fail":
            findings = telling(judgement.findings)
            return [*map(self._sentence, findings[:MAX_SENTENCES]), *more_like_this(len(findings))]
        if self.verdict == "pass":
            return [
                f"The ranks are uniform: none of {judgement.n_tests:,} tests rejects at level "
                f"{self._level:g}.",
                could_have_missed(judgement),
            ]
        return self._obstacles()

    def _obstacles(self) -> list[str]:
        """What stands in the way of a pass, when no test rejects."""
        count, lines = len(self._uniforms), []
        if not self._judgement.sharp:
            lines.append(f"{too_blunt(self._judgement)} Run more simulations.")
        troubles = {
            "diverged. Reparametrise the model, or narrow its priors": self._divergent or 0,
            f"had under {MIN_KEPT} independent draws. Take more draws": self._short,
        }
        return lines + [
            f"The ranks cannot be relied on: {number:,} of {count:,} fits {trouble}."
            for trouble, number in troubles.items()
            if number > MAX_TROUBLED * count
        ]

    def _sentence(self, finding: Finding) -> str:
        name, size = self._labels[finding.subjects[0].parameters[0]], finding.size
        match finding.kind:
            case "mean":
                text = f"are too {'low' if size > 0 else 'high'}, by {abs(size):.2g} sd or more"
            case "spread":
                way = "narrow" if size > 1 else "wide"
                text = f"are too {way}: the truth's score has an sd of {size:.2g}, not 1"
            case _:
                text = "have the wrong shape in their tails"
        return f"The draws of {name} {text} ({finding.standard_errors:.1f} standard errors)."

    def _sections(self) -> Sequence[Section]:
        divergent = "not recorded" if self._divergent is None else f"{self._divergent:,}"
        return [
            f"Calibration on {len(self._uniforms):,} simulated data sets",
            self.table.round(2),
            f"fits with divergences: {divergent}",
            *self._reasons(),
            f"verdict: {self.verdict}",
        ]
