"""The priors of the group effects, as the user gave them, and the defaults for the rest."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np

from linbayes.models.data.columns import listing
from linbayes.models.design.base import Design, Grouping
from linbayes.models.design.smooth import Smooth
from linbayes.models.priors.correlated import LKJ, CorrelatedTerm
from linbayes.models.priors.fixed.data_scales import DataScales
from linbayes.models.priors.hyperparameters import Scale, describe_scale, read_scale
from linbayes.models.priors.hyperpriors import Exponential, HalfCauchy, Hyperprior
from linbayes.models.priors.recentring import Recentring
from linbayes.models.priors.structured import Length, StructuredTerm, read_lengths
from linbayes.models.priors.terms import ScaledTerm, Term
from linbayes.models.statistics.factor import Statistics
from linbayes.models.types import Array

#: The groups' cross-products keep about five digits of a slope that is this many sds from zero.
MAX_OFFSET = 1e5

#: From this many sds on, the written coordinates bend the posterior too much.
MIN_OFFSET = 3.0


@dataclass(frozen=True)
class GroupPriors:
    sds: Mapping[str, Scale | float]
    """By the name of the grouping or the smooth. One that is absent takes its default."""
    correlations: LKJ | None
    at_means: frozenset[str] = frozenset()
    """The intercepts of correlated terms whose sd is that at the means of the other columns."""
    lengths: Mapping[str, Length | float] = field(default_factory=dict)
    """By the name of the process. One that is absent takes its default."""

    @classmethod
    def read(
        cls, design: Design | None, group_sd: object, group_corr: object, length: object = None
    ) -> "GroupPriors":
        groupings, smooths = ((), ()) if design is None else (design.groupings, design.smooths)
        if not isinstance(group_corr, LKJ | None):
            raise TypeError(f"group_corr takes lb.LKJ(eta), not {group_corr!r}.")
        if group_corr is not None and all(each.correlated_in is None for each in groupings):
            raise ValueError(
                "group_corr was given, but the model has no correlated effects such as (x|g)."
            )
        sds = _read_sds([each.name for each in groupings], smooths, group_sd)
        return cls(sds, group_corr, lengths=read_lengths(groupings, length))

    def with_defaults(
        self, data: DataScales, statistics: Statistics, widening: Mapping[str, float]
    ) -> "GroupPriors":
        """See `PriorSet.with_defaults`."""
        if not (groupings := data.design.groupings):
            return self
        sds, at_means, lengths = dict(self.sds), set(self.at_means), dict(self.lengths)
        for i, grouping in enumerate(groupings):
            name, among = grouping.name, grouping.among
            if among is not None and among.distances:
                lengths.setdefault(name, Length.of(name, among))
            if name in sds:
                continue
            if not (size := variable_size(grouping, statistics, i)):
                raise ValueError(
                    f"The slope's variable in {grouping.written} is zero throughout. Drop the term."
                )
            room = data.unexplained_spread * widening.get(tau_name(name), 1.0)
            hyperprior: Hyperprior = Exponential(size / room)
            if among is not None:  # as a smooth's, on the root mean square over the rows
                size *= math.sqrt(level_shares(statistics, i) @ among.variances)
                hyperprior = HalfCauchy(room / size)
            sds[name] = as_tau(name, Scale("tau", hyperprior))
            if grouping.correlated_in is not None and name.startswith("1|"):
                at_means.add(name)  # so that no origin changes the fit
        return GroupPriors(sds, self.correlations or LKJ(), frozenset(at_means), lengths)

    def terms(self, data: DataScales, statistics: Statistics) -> list[Term]:
        """In the formula's order."""
        groupings = data.design.groupings

        def term_of(i: int) -> int:
            number = groupings[i].correlated_in
            return -1 - i if number is None else number

        members = groupby(range(len(groupings)), term_of)
        terms = [self._term(data, statistics, tuple(own)) for _, own in members]
        return [self._related(term, groupings[term.groupings[0]]) for term in terms]

    def describe(self, data: DataScales, statistics: Statistics) -> list[str]:
        lines = []
        for term in self.terms(data, statistics):
            names = [data.design.groupings[i].name for i in term.groupings]
            count, taus = len(term.index) // term.width, [tau_name(name) for name in names]
            own = [describe_scale(tau_name(name), self.sds[name]) for name in names]
            first, among = data.design.groupings[term.groupings[0]], term.among_levels
            within = term.within if isinstance(term, StructuredTerm) else term
            if not isinstance(within, CorrelatedTerm):
                prior = f"Normal(0, {taus[0]})"
                if among is not None:
                    prior = among.description.format(tau=taus[0], length=f"length[{first.name}]")
                if first.name in self.lengths:
                    own.append(describe_scale(f"length[{first.name}]", self.lengths[first.name]))
                lines += [f"{count:,} effects of {first.written} ~ {prior}", *own]
                continue
            if within.centre is not None:
                own[0] = own[0].replace(" ~ ", " (at the column means) ~ ", 1)
            prior = "Normal(0, tau, corr)"
            if among is not None:
                prior = f"{among.description.format(tau='tau')}, with corr"
            lines.append(f"{count:,} effects of each of ({'), ('.join(names)}) ~ {prior}")
            lines += [*own, f"corr ~ {within.prior!r}"]
        return lines

    def _related(self, term: Term, first: Grouping) -> Term:
        if first.among is None:
            return term
        return StructuredTerm.of(term, first.among, self.lengths.get(first.name))

    def _term(self, data: DataScales, statistics: Statistics, own: tuple[int, ...]) -> Term:
        """Of the groupings that are its columns."""
        index = np.concatenate([statistics.group_positions(i) for i in own])
        names = tuple(data.design.groupings[i].name for i in own)
        sds = tuple(self.sds[name] for name in names)
        if len(own) == 1:
            return replace(ScaledTerm.of(index, np.ones(len(index)), sds[0]), groupings=own)
        assert self.correlations is not None
        term = CorrelatedTerm(index, sds, self.correlations, names, groupings=own)
        if not names[0].startswith("1|"):
            return term
        means, spreads = means_and_spreads(statistics)[list(own[1:])].T
        _require_near(names[1:], means, spreads)
        if names[0] in self.at_means:
            return replace(term, centre=np.append(0.0, means))
        return replace(term, recentring=_recentring(sds, means, spreads))


def means_and_spreads(statistics: Statistics) -> Array:
    """Of each grouping's variable, shaped (grouping, 2)."""
    means, squares = statistics.slope_moments.T
    return np.column_stack([means, np.sqrt(squares / statistics.fixed.total_weight)])


def variable_size(grouping: Grouping, statistics: Statistics, i: int) -> float:
    """Of what grouping number `i` multiplies. A slope's mean is taken up by an intercept."""
    mean, spread = means_and_spreads(statistics)[i]
    return float(math.hypot(mean, spread) if grouping.along else spread or abs(mean))


def level_shares(statistics: Statistics, i: int) -> Array:
    """Of each level of grouping number `i`, in the sum of its variable's squares over the rows."""
    from linbayes.models.statistics.sparse import CrossProducts

    squares = CrossProducts.of(statistics).level_squares(i)
    return np.asarray(squares / max(squares.sum(), 1e-300))


def _recentring(sds: tuple[Scale | float, ...], means: Array, spreads: Array) -> Recentring | None:
    """Not where an sd is known or bounded, which the centred coordinates could not say."""
    if not all(isinstance(sd, Scale) and sd.support.is_whole_line for sd in sds):
        return None
    if not (spreads > 0).all() or (np.abs(means) < MIN_OFFSET * spreads).all():
        return None
    to_centred = np.eye(len(sds))
    to_centred[0, 1:] = means
    return Recentring(to_centred, np.append(0.0, np.log(np.hypot(means, spreads) / spreads)))


def _require_near(names: tuple[str, ...], means: Array, spreads: Array) -> None:
    for name, mean, spread in zip(names, means, spreads, strict=True):
        if abs(mean) > MAX_OFFSET * spread > 0:
            raise ValueError(
                f"The slope's variable in ({name}) lies {abs(mean) / spread:.2g} sds from zero, "
                "too far for float64 to tell the groups' slopes from their intercepts. Subtract "
                f"about {mean:.6g} from it, or write center() around it."
            )


def tau_name(term: str) -> str:
    return f"tau[{term}]"


def tau_terms(design: Design) -> list[str]:
    """All that has a τ: each grouping, and each margin of a smooth."""
    margins = [tau for smooth in design.smooths for tau in smooth.taus]
    return [grouping.name for grouping in design.groupings] + margins


def as_tau(name: str, scale: Scale) -> Scale:
    return replace(scale, name="tau", dim="group", label=name)


def _read_sds(
    names: list[str], smooths: Sequence[Smooth], group_sd: object
) -> dict[str, Scale | float]:
    if group_sd is None:
        return {}
    if not (names or (smooths and isinstance(group_sd, Mapping))):
        hint = f" A smooth's sd goes by name: {{{smooths[0].term!r}: ...}}." if smooths else ""
        raise ValueError(
            f"group_sd was given, but the model has no group term such as (1|g).{hint}"
        )
    given = group_sd if isinstance(group_sd, Mapping) else dict.fromkeys(names, group_sd)
    sds: dict[str, Scale | float] = {}
    # A key that names one column counts before one that names several.
    for own, value in sorted(
        ((_named(key, names, smooths), v) for key, v in given.items()), key=lambda p: -len(p[0])
    ):
        if (scale := read_scale("group_sd", value)) is not None:
            sds |= {
                name: as_tau(name, scale) if isinstance(scale, Scale) else scale for name in own
            }
    return sds


def _named(key: object, names: list[str], smooths: Sequence[Smooth]) -> list[str]:
    """What a key stands for: ``g``, ``x|g``, ``(1 + x|g)``, a category's term or a smooth."""
    text, spelled = str(key).replace(" ", ""), [name.replace(" ", "") for name in names]
    taus = [(tau, (tau, smooth.term)) for smooth in smooths for tau in smooth.taus]
    own = [tau for tau, keys in taus if key in keys]
    if own := own or [tau for tau, keys in taus if text in (k.replace(" ", "") for k in keys)]:
        return own
    inner = text[1:-1] if text.startswith("(") and text.endswith(")") else text
    for form in (text, f"1|{text}", inner):
        if form in spelled:
            return [names[spelled.index(form)]]
    left, _, keys = inner.replace("||", "|").rpartition("|")
    wanted = {f"{part}|{keys}" for part in left.split("+") if part != "0"}
    forms = [{name, re.sub(r"\[[^\]]*\](?=[:|])", "", name)} for name in spelled]
    if not wanted or not wanted <= set().union(*forms):
        terms = [*names, *dict.fromkeys(smooth.term for smooth in smooths)]
        raise ValueError(f"group_sd names {key!r}, but the terms are {listing(terms)}.")
    return [name for name, own in zip(names, forms, strict=True) if own & wanted]
