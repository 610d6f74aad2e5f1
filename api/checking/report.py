"""The verdict on a set of draws, with its evidence."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from linbayes.analytic.exact import Integrated
from linbayes.checking.criteria import Criteria, Outcome
from linbayes.checking.name_clash import name_clash
from linbayes.checking.wording import Wording, of_evidence, of_weights, too_blunt
from linbayes.inference.diagnostics import Diagnostics
from linbayes.inference.validation.closeness import Closeness, ClosenessJudgement
from linbayes.inference.validation.moves.judgement import MoveJudgement
from linbayes.inference.validation.moves.movable import Movable
from linbayes.models.data.columns import counted, listing
from linbayes.models.types import Array, Indices
from linbayes.results.display import Printable, Section, shown_rows
from linbayes.results.labels import CI_PROB
from linbayes.results.sampled.matching import Naming

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: With fewer effective draws than this, finding no error says too little.
MIN_ESS = 400

#: Of more parameters than this, ArviZ is asked only about those that mix slowest in the tests.
MAX_DIAGNOSED = 500

#: Where tests are blunt, a move with less gain than this takes the blame, and not the draws.
TIMID_GAIN = 0.3

Verdict = Literal["pass", "consistent", "fail", "inconclusive"]


class Report(Printable):
    """What `validate` found. Its text ends in the reason and the verdict."""

    def __init__(
        self,
        naming: Naming,
        title: str,
        truth: Integrated | Movable,
        criteria: Criteria,
        outcome: Outcome,
    ) -> None:
        (draws, judgement, self._evidence), level = outcome, criteria.level
        self._weighting = criteria.weighting
        self._naming, self._title, self._draws, self._judgement = naming, title, draws, judgement
        self._exact, self._level = truth if isinstance(truth, Integrated) else None, level
        self._truth, self._names = truth, naming.names
        self._diagnostics = Diagnostics(draws.series, CI_PROB)

    @property
    def verdict(self) -> Verdict:
        """One of "pass", "consistent", "fail" and "inconclusive".

        It is "fail" if a test rejects, a chain is constant or a copy, or a draw is NaN or
        impossible. Else it is "inconclusive" if the least effective sample size is under 400, or if
        the tests could miss a mean that is off by 0.6 sd. Else it is "pass" against an exact
        posterior, and "consistent" where a move had to do. With a `tolerance`, it is "fail" if an
        error is surely beyond that, and "pass" if all are surely within it.
        """
        if self.failed:
            return "fail"
        sharp = self._judgement.sharp and (self._evidence is None or self._evidence.sharp)
        if not (sharp and self.ess >= MIN_ESS):
            return "inconclusive"
        return "consistent" if self._exact is None else "pass"

    @property
    def failed(self) -> bool:
        """Whether the verdict is "fail". This alone needs none of ArviZ's diagnostics."""
        evidence_fails = self._evidence is not None and self._evidence.failed
        return self._judgement.failed or evidence_fails or bool(self._naming.contradicted)

    @property
    def reason(self) -> str:
        """Why, in plain words: what is wrong and by how much, or what a pass could have missed."""
        return " ".join(self._reasons)

    @property
    def level(self) -> float:
        """The most often that a correct sampler fails."""
        return self._level

    @property
    def ess(self) -> float:
        """The least effective sample size: ArviZ's, of the table and of the slowest score.

        It is lowered for draws that recur, as resampled ones do, and is no more than that of any
        `log_weights`. Of over 500 parameters, it looks at the 500 that mix slowest in the tests.
        """
        return self._slowest[1]

    @property
    def closeness(self) -> Closeness | None:
        """With a `tolerance`: the largest error in sds, as `estimate`, `lower` and `upper`.

        Each bound is wrong at most `level` of the time. None if the draws could not be scored.
        """
        return (
            self._judgement.closeness if isinstance(self._judgement, ClosenessJudgement) else None
        )

    @property
    def unjudged(self) -> list[str]:
        """The model's parameters that are not in the draws."""
        return list(self._naming.unjudged)

    @property
    def divergences(self) -> int | None:
        """How many transitions diverged; None if the draws do not record it."""
        return self._draws.divergences

    @property
    def table(self) -> pd.DataFrame:
        """Exact beside sampled, and ArviZ's diagnostics, a row for each parameter.

        `error_in_sds` is the sampled mean less the exact one, over the exact sd.
        """
        table = self._table.copy()
        table.attrs["notes"] = self._notes()
        return table

    def plot(self, parameters: Sequence[str] | None = None) -> "Figure":
        """The exact densities over the draws, their PIT ECDFs, and the scales' joint contours.

        `parameters` are row labels of `table`. The default is the four that fit worst. With no
        exact posterior, the moved draws take its place.
        """
        from linbayes.plots.checks import plot_draws, plot_moves

        found, sizes = self._judgement, self._sizes(self._diagnostics)
        rest = self._names, sizes, parameters, self.verdict, self._level
        if isinstance(found, MoveJudgement):
            return plot_moves(found.before, found.after, *rest)
        if self._exact is None or any(d.kind in ("not finite", "outside") for d in found.defects):
            raise ValueError(f"These draws cannot be plotted. {self.reason}")
        return plot_draws(self._draws, self._exact, *rest)

    @cached_property
    def _table(self) -> pd.DataFrame:
        return self._rows(np.arange(len(self._names)))

    def _rows(self, shown: Indices) -> pd.DataFrame:
        """Some rows of the table."""
        by_name = np.argsort(self._names, kind="stable")
        listed = by_name[np.argsort(self._naming.order, kind="stable").argsort()][shown]
        index = np.sort(listed)
        draws, diagnostics = self._draws, self._diagnosed(index)
        series = diagnostics.series
        with np.errstate(all="ignore"):
            mean = series.mean(axis=(1, 2))
            squares = np.square(series - mean[:, None, None]).sum(axis=(1, 2))
            columns = {"mean": mean, "sd": np.sqrt(squares / (series[0].size - 1))}
            if self._exact is not None:
                weights, scales = self._exact.weights, self._exact.rule.moments
                exact_mean, exact_sd = (
                    np.concatenate([own[draws.weight_index], other[draws.scale_index]])[index]
                    for own, other in zip((weights.mean, weights.sd), scales, strict=True)
                )
                error = np.where(np.isinf(exact_sd), np.nan, (mean - exact_mean) / exact_sd)
                columns = {
                    "exact_mean": exact_mean, "mean": mean, "exact_sd": exact_sd,
                    "sd": columns["sd"], "error_in_sds": error,
                }  # fmt: skip
        for name in ("mcse_mean", "mcse_sd", "ess_bulk", "ess_tail", "r_hat"):
            columns[name] = getattr(diagnostics, name)
        table = pd.DataFrame(columns, [self._names[j] for j in index])
        return table.iloc[np.searchsorted(index, listed)]

    def _diagnosed(self, index: Indices) -> Diagnostics:
        """Of some parameters, in ascending order."""
        if len(index) == len(self._names):
            return self._diagnostics
        return Diagnostics(self._draws.series[index], CI_PROB)

    @cached_property
    def _wording(self) -> Wording:
        block_names = self._truth.block_names if isinstance(self._truth, Movable) else None
        return Wording(self._names, self._draws, self._exact, block_names)

    def _sizes(self, diagnostics: Diagnostics) -> Array:
        sizes = np.minimum(diagnostics.ess_bulk, diagnostics.ess_tail)
        sizes = np.nan_to_num(sizes) / self._draws.repeats.design_effect
        return np.asarray(np.minimum(sizes, self._weighting.size if self._weighting else np.inf))

    @cached_property
    def _slowest(self) -> tuple[str, float]:
        index = np.arange(len(self._names))
        if self._judgement.sizes is not None:
            index = np.sort(self._judgement.sizes.argsort()[:MAX_DIAGNOSED])
        sizes = self._sizes(self._diagnosed(index))
        name, least = self._names[index[sizes.argmin()]], float(sizes.min())
        if (score := self._judgement.slowest) is not None:
            size = float(Diagnostics(score.values, CI_PROB).ess_bulk[0])
            size /= self._draws.repeats.design_effect
            if size < least:
                return self._wording.subject(score.subjects[0]), size
        return name, least

    @cached_property
    def _reasons(self) -> list[str]:
        wording, judgement = self._wording, self._judgement
        more = "Take more draws." if self._weighting else "Run the chains for longer."
        if judgement.failed:
            lines = wording.failure(judgement) + name_clash(self._draws, self._truth, judgement)
        elif contradicted := self._naming.contradicted:
            lines = [
                f"The draws of {listing(contradicted, 5)} are not what the model computes from the "
                "draws of its free variables."
            ]
        elif self._weighting and not self._weighting.testable:
            lines = []
        elif self.ess < MIN_ESS:
            lines = [wording.too_few(*self._slowest, MIN_ESS, more)]
        elif isinstance(judgement, ClosenessJudgement):
            lines = [] if judgement.sharp else [f"The draws are too few to tell. {more}"]
        elif judgement.sharp:
            lines = wording.success(judgement, self._level)
        elif isinstance(judgement, MoveJudgement) and judgement.timidest[1] < TIMID_GAIN:
            lines = [too_blunt(judgement), wording.timid(judgement)]
        else:
            lines = [f"{too_blunt(judgement)} {more}"]
        if isinstance(judgement, ClosenessJudgement):
            lines += wording.closeness(judgement)
        if self._evidence is not None:
            lines.insert(0 if self._evidence.failed else len(lines), of_evidence(self._evidence))
        if self._weighting is not None:
            lines += of_weights(self._weighting)
        if judgement.n_tests:
            lines += wording.repeats()
        return lines + self._notes()

    def _notes(self) -> list[str]:
        lines = []
        if absent := self.unjudged:
            lines.append(f"Not in the draws, so not judged: {listing(absent, 5)}.")
        if self._naming.unused:
            lines.append(f"Not parameters of this model: {listing(self._naming.unused, 5)}.")
        if self._naming.passed_over:
            lines.append(
                "Not linear in the Gaussian variables, so not judged: "
                f"{listing(self._naming.passed_over, 5)}."
            )
        return lines

    def _sections(self) -> Sequence[Section]:
        _, chains, length = self._draws.series.shape
        count = "not recorded" if self.divergences is None else f"{self.divergences:,}"
        rounding = {"error_in_sds": 3, "ess_bulk": 0, "ess_tail": 0, "r_hat": 3}
        table = self._rows(shown_rows(len(self._names))).round(rounding)
        for name in ("mcse_mean", "mcse_sd"):
            table[name] = [float(f"{value:.2g}") for value in table[name]]
        size = f"{counted(chains, 'chain')} of {counted(length, 'draw')}"
        if self._weighting:
            size, table = f"{length:,} weighted draws", table.drop(columns="r_hat")
        return [
            f"{size} for {self._title}",
            table,
            f"divergences: {count}",
            *self._reasons,
            f"verdict: {self.verdict}",
        ]
