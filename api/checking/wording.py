"""A judgement in plain words."""

import math
from dataclasses import dataclass

import numpy as np

from linbayes.analytic.exact import Integrated
from linbayes.inference.diagnostics import MIN_DRAWS
from linbayes.inference.draws import Draws
from linbayes.inference.validation.closeness import ClosenessJudgement
from linbayes.inference.validation.evidence import EvidenceCheck
from linbayes.inference.validation.judgement import MAX_MISSABLE, Defect, Finding, Judgement
from linbayes.inference.validation.moves.judgement import MoveJudgement
from linbayes.inference.validation.score_tests import TAIL, TAIL_MASS, correlation
from linbayes.inference.validation.scores import MAX_JOINT, Subject, typical_correlation
from linbayes.inference.validation.weighting import Weighting

#: How many errors are spelt out.
MAX_SENTENCES = 3

#: Scores stop at 7.5, so a mean of them beyond this understates the error.
MAX_SHIFT = 6.0

#: Draws that recur are mentioned if they raise a mean's variance by this factor.
NOTABLE_REPEATS = 1.1

#: With no exact posterior, these are tested by what a move does to them.
MOVED = ("marginal", "density")


@dataclass(frozen=True)
class Wording:
    names: list[str]
    """Along `Draws.series`."""
    draws: Draws
    exact: Integrated | None
    block_names: list[str] | None = None
    """Of what is whitened, where that is not the first of the `names`."""

    def subject(self, subject: Subject) -> str:
        names = self._names(subject)
        scales = len(self.draws.scale_index) or self.block_names
        given = f" given the {'scales' if scales else 'other weights'}"
        return {
            "marginal": names,
            "given": f"{names} (whitened{given})",
            "distance": f"the distance of {names or 'the weights'} from the mean",
            "pair": f"the narrow direction of {names}",
            "axis": f"the principal axis led by {names}",
            "density": "the log density",
        }[subject.view]

    def _names(self, subject: Subject) -> str:
        names = (subject.view == "given" and self.block_names) or self.names
        return " and ".join(names[j] for j in subject.parameters)

    def success(self, judgement: Judgement, level: float) -> list[str]:
        tests = f"none of {judgement.n_tests:,} tests rejects at level {level:g}."
        if self.exact is not None:
            lines = [
                f"The draws agree with the exact answer: {tests}",
                could_have_missed(judgement),
            ]
        else:
            lines = [
                f"A move that keeps the posterior leaves the draws as they were: {tests}",
                could_have_missed(judgement),
                "With no exact posterior, they cannot see a missed mode, or wrong shares among "
                "modes. lb.calibrate can.",
            ]
        if len(self.draws.weight_index) > MAX_JOINT:
            lines.append(f"Correlations were tested only within runs of {MAX_JOINT} weights.")
        return lines

    def timid(self, judgement: MoveJudgement) -> str:
        row, gain = judgement.timidest
        return (
            f"The move is too timid to show more: it takes {self.names[row]} only {gain:.1%} of "
            "the way to an independent draw. Take more draws, or write the model with no funnel "
            "and no hard bound."
        )

    def closeness(self, found: ClosenessJudgement) -> list[str]:
        (estimate, lower, upper), worst = found.closeness, found.worst
        side = "beyond" if found.failed else "within" if found.sharp else "on either side of"
        return [
            f"The largest error is {estimate:.2g} sd, in the "
            f"{'mean' if worst.kind == 'mean' else 'sd'} of {self.subject(worst.subjects[0])}. "
            f"Allowing for noise, it is from {lower:.2g} to {upper:.2g}, {side} the tolerance of "
            f"{found.tolerance:g}.",
            "Only marginal means and sds were judged.",
        ]

    def repeats(self) -> list[str]:
        repeats = self.draws.repeats
        if repeats.design_effect < NOTABLE_REPEATS:
            return []
        return [
            f"The draws are copies of {repeats.distinct:,} distinct ones, as after resampling, "
            f"which divides their effective number by {repeats.design_effect:.3g}."
        ]

    def too_few(self, name: str, ess: float, needed: int, way_out: str) -> str:
        if self.draws.series.shape[2] < MIN_DRAWS:
            return (
                f"A chain needs {MIN_DRAWS} draws for an effective sample size. Check that the "
                "arrays are shaped (chain, draw, ...); independent draws can be one chain."
            )
        return (
            f"No test rejects, but there are too few effective draws to tell: {math.floor(ess)} "
            f"for {name}, and {'a pass' if self.exact else 'a verdict'} needs {needed}. {way_out}"
        )

    def failure(self, judgement: Judgement) -> list[str]:
        if defects := judgement.defects:
            return [*map(self._defect, defects[:MAX_SENTENCES]), *more_like_this(len(defects))]
        findings = telling(judgement.findings)
        lines = [*map(self._finding, findings[:MAX_SENTENCES]), *more_like_this(len(findings))]
        if self.exact is None:
            lines.append("With no exact posterior, a size is what a move showed, and may be more.")
        return lines

    def _defect(self, defect: Defect) -> str:
        name, (chains, length) = self.names[defect.parameter], self.draws.series.shape[1:]
        share = f"{defect.number:,} of {chains * length:,} draws"
        return {
            "not finite": f"{name} is NaN or infinite in {share}.",
            "outside": f"{name} is outside its hyperprior's support in {share}.",
            "unconstrained": f"The effects of the term of {name} break its constraint in {share}. "
            "They must sum to zero, in each connected set of areas or over the fitted times, and "
            "hold no line under order=2 and no fixed pattern in a season.",
            "impossible": f"The posterior has no density at {share}, as outside its support.",
            "constant": f"{name} is constant in {defect.number:,} of {chains:,} chains.",
            "copied": f"The chains are copies: in {defect.number:,} of {chains:,}, the draws of "
            f"{name} repeat an earlier chain's. Give each chain a seed of its own.",
            "replayed": f"Stretches of the chains are copies of each other: {share} repeat an "
            "earlier run of draws. Pass each draw once, and give each chain a seed of its own.",
        }[defect.kind]

    def _finding(self, finding: Finding) -> str:
        name, size = self.subject(finding.subjects[0]), finding.size
        match finding.kind:
            case "mean":
                amount = f"{abs(size):.2g}" if abs(size) < MAX_SHIFT else f"over {MAX_SHIFT:g}"
                text = f"The mean of {name} is too {'high' if size > 0 else 'low'} by {amount} sd"
            case "spread":
                way = "wide" if size > 1 else "narrow"
                text = f"The spread of {name} is {abs(size - 1):.0%} too {way}"
            case "tails" if self.exact is None and finding.subjects[0].view in MOVED:
                text = f"The tails of {name} are too {'heavy' if size > 0 else 'light'}"
            case "tails":
                text = (
                    f"The tails of {name} are too {'heavy' if size > TAIL_MASS else 'light'}: "
                    f"{size:.2%} of the draws lie beyond {TAIL} sd, where {TAIL_MASS:.2%} should"
                )
            case "skew":
                way = "right" if size > 0 else "left"
                text = f"The draws of {name} lean to the {way}, with {size:.2g} of excess skewness"
            case "low reach" | "high reach":
                low = finding.kind == "low reach"
                side, way = ("lower", "below") if low else ("upper", "above")
                text = (
                    f"The draws of {name} stop short of its {side} tail: a move takes a net "
                    f"{-size:.1%} of them {way} all the others"
                    if size < 0
                    else f"Some draws of {name} lie too far {way} the others"
                )
            case "outlier":
                return (
                    f"A draw of {name} lies at least {size:.1f} sd out, farther than so many draws "
                    "ever reach. Is the warm-up still among them?"
                )
            case "product":
                text = self._dependence(finding.subjects[0], finding.subjects[1], size)
        return f"{text} ({finding.standard_errors:.1f} standard errors)."

    def _dependence(self, first: Subject, second: Subject, size: float) -> str:
        if "density" in (first.view, second.view):
            return f"The log density does not follow {self.subject(first)} as it should"
        if first.view != second.view:
            return (
                f"The weights do not follow {self.subject(second)} as they should: it has a "
                f"correlation of {size:.2g} with {self.subject(first)}, and should have none"
            )
        a, b = pair = [*first.parameters, *second.parameters]
        text = f"The correlation of {self._names(first)} and {self._names(second)}"
        if first.view == "marginal":
            return f"{text} is too {'high' if size > 0 else 'low'} by {abs(size):.2g}"
        text += f" is wrong: {size:.2g} is left after whitening"
        if self.exact is None or np.isinf(self.exact.weights.sd[pair]).any():
            return text
        sampled = correlation(self.draws.series[a], self.draws.series[b])
        exact = typical_correlation(self.exact, np.array(pair))[1][0, 1]
        return f"{text}; it is {sampled:.3g} in the draws and should be {exact:.3g}"


def of_weights(weighting: Weighting) -> list[str]:
    lines = [f"The weights' effective size is {weighting.size:,.0f} of {weighting.logs.size:,}."]
    if not weighting.testable:
        tail = f", with a heavy tail (Pareto k = {weighting.pareto_k:.2f})" * weighting.heavy
        lines.append(
            f"They are too uneven for any test{tail}. Widen the proposal, or bring it closer to "
            "the posterior."
        )
    return lines


def of_evidence(check: EvidenceCheck) -> str:
    error = check.mean - check.exact
    found = f"the estimate is {check.mean:.4f}"
    if check.n_estimates > 1:
        found = f"{check.n_estimates:,} estimates average {check.mean:.4f} with sd {check.sd:.2g}"
    found += f", and the exact value is {check.exact:.4f}"
    if check.failed:
        way = "high" if error > 0 else "low"
        return f"The log evidence is too {way} by {abs(error):.3g}: {found}."
    if check.sharp:
        return f"The log evidence agrees: {found}. A bias of {check.missable:.2g} could be missed."
    return (
        f"The log evidence is too noisy to judge: {found}. A bias of {check.missable:.2g} could be "
        f"missed, and a pass allows {check.allowed:g}. Give more estimates, or better ones."
    )


def could_have_missed(judgement: Judgement) -> str:
    shift, spread = judgement.missable
    sd = "a wrong sd" if spread >= 0.99 else f"an sd off by less than {100 * spread:.2g}%"
    return f"They could have missed a mean off by less than {shift:.2g} sd, or {sd}."


def too_blunt(judgement: Judgement) -> str:
    shift = judgement.missable[0]
    error = f"a mean off by {shift:.2g} sd" if shift < MAX_SHIFT else "any error in a mean"
    return (
        f"No test rejects, but the tests could have missed {error}, and a verdict allows "
        f"{MAX_MISSABLE:g} sd."
    )


def more_like_this(count: int) -> list[str]:
    left = count - MAX_SENTENCES
    return [f"There {'is' if left == 1 else 'are'} {left:,} more like this."] if left > 0 else []


def telling(findings: tuple[Finding, ...]) -> list[Finding]:
    """One finding for each subject, and of those the sort that points nearest to the cause.

    A wrong marginal upsets the joint tests too, and a wrong correlation the whitened spreads.
    """

    def gravity(finding: Finding) -> tuple[float, bool, float]:
        sizes = {"mean": abs(finding.size), "spread": abs(finding.size - 1)}
        return sizes.get(finding.kind, 0.0), finding.kind != "outlier", finding.standard_errors

    def nearness(finding: Finding) -> int:
        if all(subject.view == "marginal" for subject in finding.subjects):
            return 2 if finding.kind == "product" else 3
        return int(finding.kind == "product" or finding.subjects[0].view == "pair")

    nearest = max(map(nearness, findings))
    best: dict[tuple[Subject, ...], Finding] = {}
    for finding in sorted(findings, key=gravity, reverse=True):
        if nearness(finding) == nearest:
            best.setdefault(finding.subjects, finding)
    return list(best.values())
