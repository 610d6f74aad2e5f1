"""What `validate` is asked: its options, checked, and the tests that they choose."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from linbayes.analytic.exact import Integrated
from linbayes.inference.draws import Draws
from linbayes.inference.validation.closeness import judge_closeness
from linbayes.inference.validation.evidence import EvidenceCheck, check_evidence
from linbayes.inference.validation.judgement import Judgement, judge
from linbayes.inference.validation.moves.judgement import judge_by_move
from linbayes.inference.validation.moves.movable import Movable
from linbayes.inference.validation.weighting import Weighting
from linbayes.models.priors.hyperpriors import positive_number
from linbayes.models.types import Array
from linbayes.results.sampled.renaming import by_chain, real_array

#: Below this, the thresholds lie farther out than the exact CDFs resolve.
MIN_LEVEL = 1e-6

#: The share of the level that the evidence's test takes, where there is one.
EVIDENCE_SHARE = 0.25


class Outcome(NamedTuple):
    draws: Draws
    """As they were judged, with equal weights."""
    judgement: Judgement
    evidence: EvidenceCheck | None


@dataclass(frozen=True, eq=False)
class Criteria:
    level: float
    tolerance: float | None
    weighting: Weighting | None
    estimates: Array | None
    """Of the log evidence."""

    @classmethod
    def read(
        cls,
        level: float,
        tolerance: float | None,
        log_weights: ArrayLike | None,
        log_evidence: ArrayLike | None,
    ) -> "Criteria":
        check_level(level)
        return cls(
            level,
            None if tolerance is None else positive_number(tolerance, "tolerance"),
            None if log_weights is None else _weighting(log_weights),
            None if log_evidence is None else _estimates(log_evidence, tolerance is not None),
        )

    @property
    def needs_exact(self) -> bool:
        return self.tolerance is not None or self.estimates is not None

    def require_no_exact(self, why: str) -> None:
        if self.needs_exact:
            raise ValueError(
                f"tolerance= and log_evidence= need an exact posterior, and {why}. Leave them out, "
                "or try the method on a smaller model."
            )

    def apply(self, draws: Draws, truth: Integrated | Movable) -> Outcome:
        level, evidence, max_ess = self.level, None, np.inf
        if self.estimates is not None:
            assert isinstance(truth, Integrated)
            own, level = level * EVIDENCE_SHARE, level * (1 - EVIDENCE_SHARE)
            evidence = check_evidence(
                self.estimates, truth.log_evidence, truth.error, own, self.tolerance
            )
        if (weighting := self.weighting) is not None:
            draws, max_ess = weighting.resample(draws), weighting.cautious_size
            if isinstance(truth, Movable):
                truth = replace(truth, w=weighting.resample(truth.w), x=weighting.resample(truth.x))
        if self.weighting is not None and not self.weighting.testable:
            judgement = Judgement()
        elif isinstance(truth, Movable):
            judgement = judge_by_move(draws, truth, level, max_ess)
        elif self.tolerance is None:
            judgement = judge(draws, truth, level, max_ess)
        else:
            judgement = judge_closeness(draws, truth, level, self.tolerance, max_ess)
        return Outcome(draws, judgement, evidence)


def check_level(level: object) -> None:
    if isinstance(level, bool) or not isinstance(level, Real):
        raise TypeError(f"level must be a number such as 0.01, not {level!r}.")
    if not MIN_LEVEL <= float(level) <= 0.5:
        raise ValueError(
            f"level is how often a correct sampler may fail, from {MIN_LEVEL:g} to 0.5, such as "
            f"0.01, not {level!r}."
        )


def _weighting(log_weights: ArrayLike) -> Weighting:
    logs = np.atleast_2d(by_chain("log_weights", log_weights))
    if not np.isfinite(logs.max(initial=-np.inf)):
        raise ValueError(
            "log_weights must be finite, or -inf for some draws that have no weight. These hold "
            "NaN or inf, or no finite value."
        )
    return Weighting(logs)


def _estimates(log_evidence: ArrayLike, approximate: bool) -> Array:
    if isinstance(log_evidence, xr.DataArray) and log_evidence.name == "log_marginal_likelihood":
        # pm.sample_smc keeps an entry for each stage of each chain, and only the last is a number.
        stages = np.hstack(log_evidence.values.ravel().tolist())
        log_evidence = stages[~np.isnan(stages)]
    estimates = real_array(log_evidence, "log_evidence").ravel()
    if not np.isfinite(estimates).all():
        raise ValueError("log_evidence must be finite: one estimate from each independent run.")
    if len(estimates) < (1 if approximate else 2):
        raise ValueError(
            "log_evidence takes an estimate from each of several independent runs, whose scatter "
            "shows their noise; 20 are usual. For a method without noise, give a tolerance=."
        )
    return estimates
