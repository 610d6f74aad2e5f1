"""A `Reading` of a PyMC model: its block, its other parameters, and its variables."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy as shallow_copy
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType

from linbayes.models.pymc.reading import normalisation, refusals, source
from linbayes.models.pymc.reading.bambi import Conventions, unwrap
from linbayes.models.pymc.reading.block.affine import Affine, AffineForms
from linbayes.models.pymc.reading.block.quadratic import Quadratic
from linbayes.models.pymc.reading.block.states import in_states
from linbayes.models.pymc.reading.graphs.batched import Program, Values
from linbayes.models.pymc.reading.graphs.degrees import Degrees, degrees_in
from linbayes.models.pymc.reading.graphs.discarded import made_harmless
from linbayes.models.pymc.reading.graphs.graph import Graph, Variable, is_ragged
from linbayes.models.pymc.reading.theta import hierarchy
from linbayes.models.pymc.reading.theta.coordinates import Coordinate, Coordinates
from linbayes.models.pymc.reading.theta.covariances import Covariances
from linbayes.models.pymc.reading.theta.hierarchy import Level, Noncentring
from linbayes.models.pymc.reading.variables import Dependence, Named, coords_of, data_of
from linbayes.models.types import Array, Indices, Mask

#: Points are evaluated so many at a time that they hold about this many numbers.
CHUNK_ENTRIES = 2**22

DEPENDENCE: dict[float, Dependence] = {0: "on theta", 1: "affinely"}

#: Far enough along an unconstrained coordinate for a transform to have reached its end.
FAR = 800.0


def read(model: Any, max_others: int) -> "Reading":
    """Of a PyMC or a Bambi model, as its data stand now. An error if it has no exact posterior."""
    if isinstance(model, pm.Model):
        return Reading(model, Conventions(), max_others)
    return Reading(*unwrap(model), max_others)


def _dependence(copy: Variable, degrees: Degrees) -> Dependence:
    return "otherwise" if is_ragged(copy) else DEPENDENCE.get(degrees[copy], "otherwise")


def _regrouped(flat: list[Variable], groups: list[list[Variable]]) -> list[list[Variable]]:
    return [flat[a:b] for a, b in pairwise(accumulate(map(len, groups), initial=0))]


class Reading:
    """A point is w and v: the block, and the other free variables, both flat and unconstrained."""

    def __init__(self, model: pm.Model, conventions: Conventions, max_others: int) -> None:
        source.require_continuous(model)
        self.model = model = source.as_it_stands(source.with_plain_transforms(model))
        self.held = source.held_data(model)
        free = list(model.free_RVs)
        named = [*free, *(v for v in model.deterministics if not source.stay_random(model, [v]))]
        shown = [
            v - conventions.shifts[v.name] if v.name in conventions.shifts else v for v in named
        ]
        terms, centred = model.logp(sum=False), hierarchy.centred_priors(model)
        groups = [
            source.log_densities(model, terms)[:1],
            source.log_densities(model, hierarchy.without_cancellation(model, terms, centred)),
            model.replace_rvs_by_values(shown),
            *centred.values(),
        ]
        outputs, values = source.plain([v for group in groups for v in group], model.value_vars)
        (self.logp,), (logp, *priors), shown, *of_centred = _regrouped(outputs, groups)
        if any(isinstance(v.type, RandomType) for v in ancestors([self.logp])):
            raise ValueError(
                "The model's log density is itself random, as under pm.Minibatch or pm.Simulator, "
                "so it has no exact posterior. Give it all the data."
            )
        self._written = source.Written(values, logp, shown)
        self.value_variables, point = values, source.initial_point(model)
        self._graph = graph = Graph(dict(zip(values, point, strict=True)), source.sums_hold(model))
        logp, shown = graph.copy(logp), [graph.copy(each) for each in shown]
        if not np.isfinite(graph.value(logp)):
            source.require_numbers(model, point)
        self._inputs = inputs = [graph.copy(each) for each in values]
        self._priors = {v: graph.copy(prior) for v, prior in zip(inputs, priors, strict=True)}
        self._sizes = dict(zip(inputs, (x.size for x in point), strict=True))
        self._names = {copy: rv.name for copy, rv in zip(inputs, free, strict=True)}

        block = self._find_block(logp, dict(zip(inputs, shown, strict=False)))
        centred = {
            inputs[free.index(rv)]: [graph.copy(each) for each in prior]
            for rv, prior in zip(centred, of_centred, strict=True)
        }
        levels = hierarchy.in_levels(centred, self._sizes, block)
        block = [v for v in block if v not in hierarchy.parents(levels)]
        self._block = graph.places([v for v in inputs if v in block])
        self._others = graph.places([v for v in inputs if v not in block])
        self.block_size, self.n_others = (
            sum(self._sizes[v] for v in own) for own in (self._block, self._others)
        )
        if self.n_others > max_others:
            sizes = {self._names[v]: self._sizes[v] for v in self._others}
            raise refusals.too_many(model, sizes, max_others)
        others = {self._names[v]: at for v, at in self._others.items()}
        self.covariances = Covariances(
            {n: at for n, at in others.items() if source.is_root(model, n)}
        )
        #: Of the centred effects among the others, the lowest first.
        self.levels = [self._level(each) for each in levels]
        self.recentrings: Sequence[Noncentring] = ()
        self._logp_copy, degrees = logp, degrees_in(block, [logp, *shown])
        logp, *shown = (made_harmless(graph, each, degrees) for each in (logp, *shown))
        self.quadratic = Quadratic.of(graph, logp, self._block)
        self.density_program = self.program(list(self.quadratic.needs))

        degrees = degrees_in(block, shown)
        self._forms = AffineForms(graph, self._block, degrees)
        self.variables = [
            Named(
                v.name, graph.shape(copy), coords_of(model, v.name, graph.shape(copy)), copy,
                _dependence(copy, degrees), v in free, v.name in conventions.hidden,
            )
            for v, copy in zip(named, shown, strict=True)
        ]  # fmt: skip
        self._shifted = set(conventions.shifts)
        self.data = data_of(model)
        self._forward = source.forward_transforms(model, conventions)
        self.start = self.split(np.concatenate([x.ravel() for x in point])[None])[1][0]
        #: Why the density's integral is not the evidence, if it is not.
        self.unnormalised = normalisation.obstacle(model, point)

    def not_finite(self) -> ValueError:
        """The error if no point has any density."""
        return refusals.not_finite(self.model)

    def showing(
        self, expressions: Sequence[Variable], data: Mapping[Variable, Variable] = {}
    ) -> "Reading":
        """The same density, with other `variables`: expressions in the model's value variables.

        In those alone, some `pm.Data` may take other constants.
        """
        graph = self._graph.branch()
        shown = [graph.copy(each) for each in self._as_read(expressions, data)]
        degrees = degrees_in(self._block, shown)
        shown = [made_harmless(graph, each, degrees) for each in shown]
        degrees = degrees_in(self._block, shown)
        variables = [
            Named(str(v.name), graph.shape(own), {}, own, _dependence(own, degrees), False, False)
            for v, own in zip(expressions, shown, strict=True)
        ]
        forms = AffineForms(graph, self._block, degrees)
        return self._replaced(_graph=graph, _forms=forms, variables=variables)

    def with_density(self, logp: Variable) -> "Reading":
        """The same variables under a log density with fewer terms, so that the block stays one."""
        graph, (written,) = self._graph.branch(), self._as_read([logp], {})
        as_written = replace(self._written, density=written)
        return self._with_quadratic(graph, graph.copy(written), _written=as_written, logp=written)

    def for_evidence(self) -> "Reading | None":
        """One with the same integral over a sparser block, if any. It serves for nothing else."""
        graph = self._graph.branch()
        logp = in_states(graph, self._logp_copy, self._block)
        return None if logp is self._logp_copy else self._with_quadratic(graph, logp)

    def _with_quadratic(self, graph: Graph, copy: Variable, **attributes: object) -> "Reading":
        harmless = made_harmless(graph, copy, degrees_in(self._block, [copy]))
        quadratic = Quadratic.of(graph, harmless, self._block)
        return self._replaced(
            _graph=graph,
            _logp_copy=copy,
            quadratic=quadratic,
            density_program=Program(graph, list(quadratic.needs)),
            **attributes,
        )

    def _replaced(self, **attributes: object) -> "Reading":
        other = shallow_copy(self)
        vars(other).update(attributes)
        return other

    def _as_read(
        self, expressions: Sequence[Variable], data: Mapping[Variable, Variable]
    ) -> list[Variable]:
        """In the `value_variables`, with the data that the model held when it was read."""
        outputs, inputs = source.plain([*expressions], self.model.value_vars, {**self.held, **data})
        swaps = {a: b for a, b in zip(inputs, self.value_variables, strict=True) if a is not b}
        return list(clone_replace(outputs, swaps)) if swaps else outputs

    def program(self, outputs: Sequence[Variable]) -> Program:
        return Program(self._graph, outputs)

    def affine(self, variables: Sequence[Named]) -> Affine:
        """All their entries, in order."""
        return Affine.stack([self._forms.of(each.copy) for each in variables])

    def recentred(self, recentrings: Sequence[Noncentring], start: Array) -> "Reading":
        """The same model, with other coordinates in v for the effects of its `levels`."""
        return self._replaced(recentrings=recentrings, start=start)

    @property
    def recentred_entries(self) -> list[int]:
        """Of v."""
        return [k for each in self.recentrings for k in each.level.effects.tolist()]

    def packed(self, v: Array) -> tuple[Array, Array]:
        """PyMC's own unconstrained coordinates, and the log Jacobian."""
        v, of_effects = hierarchy.centred(self.recentrings, v)
        packed, of_covariances = self.covariances.packed(v)
        return packed, of_effects + of_covariances

    def unpacked(self, packed: Array) -> Array:
        """The inverse of `packed`."""
        v = self.covariances.unpacked(packed)
        for recentring in self.recentrings:
            v = recentring.recentred(v)
        return v

    def inputs(self, v: Array, w: Array | None = None) -> Values:
        """For a `Program`, from points shaped (point, entry)."""
        v = self.packed(v)[0]
        parts = [(v, self._others)] if w is None else [(v, self._others), (w, self._block)]
        return {
            each: x[:, at].reshape(len(x), *self._graph.shape(each))
            for x, places in parts
            for each, at in places.items()
        }

    def split(self, x: Array) -> tuple[Array, Array]:
        """w and v, from points with all the free variables in the model's order."""
        return x[:, self._in_block], self.unpacked(x[:, ~self._in_block])

    def join(self, w: Array, v: Array) -> Array:
        """The inverse of `split`."""
        x = np.empty((len(w), len(self._in_block)))
        x[:, self._in_block], x[:, ~self._in_block] = w, self.packed(v)[0]
        return x

    def values(self, x: Array, chosen: Sequence[Named] | None = None) -> dict[Named, Array]:
        """Some variables at joined points; by default, those that results show."""
        shown = [each for each in self.variables if not each.hidden] if chosen is None else chosen
        w, v = self.split(x)
        program = self.program([each.copy for each in shown])
        types = [np.asarray(self._graph.value(each.copy)).dtype for each in shown]
        found = [np.empty((len(x), *v.shape), own) for v, own in zip(shown, types, strict=True)]
        step = max(CHUNK_ENTRIES // (program.entries + 1), 1)
        for rows in (slice(start, start + step) for start in range(0, len(x), step)):
            values = program(self.inputs(v[rows], w[rows]))
            for each, own in zip(shown, found, strict=True):
                own[rows] = each.stacked(values[each.copy])
        return dict(zip(shown, found, strict=True))

    def log_prior_along(self, k: int, values: Array) -> Array:
        """That of the variable behind entry k of v, with all else at the initial point."""
        v = np.tile(self.start, (len(values), 1))
        v[:, k] = values
        prior = next(self._priors[each] for each, at in self._others.items() if k < at.stop)
        inputs = {each: self._graph.value(each)[None] for each in self._block}
        inputs.update(self.inputs(v))
        return np.asarray(self.program([prior])(inputs)[prior] + self.packed(v)[1])

    def as_written(self, x: Array) -> Array:
        """PyTensor's own log density at joined points, which owes nothing to this reading."""
        return np.array([self._written.logp(self.unflatten(point)) for point in x])

    def values_as_written(self, x: Array) -> dict[Named, Array]:
        """Likewise all the variables, each shaped (point, entry)."""
        found = zip(*(self._written.variables(self.unflatten(point)) for point in x), strict=True)
        return {
            each: each.stacked(own).reshape(len(x), each.size)
            for each, own in zip(self.variables, found, strict=True)
        }

    def unflatten(self, x: Array) -> list[Array]:
        """One joined point, as an array for each of `value_variables`."""
        places = self._graph.places(self._inputs)
        return [x[at].reshape(self._graph.shape(each)) for each, at in places.items()]

    @cached_property
    def unconstrained_labels(self) -> list[str]:
        """Of a joined point's entries, under PyMC's names such as sigma_log__."""
        return [label for each in self._inputs for label in self._labels(each)]

    @cached_property
    def block_labels(self) -> list[str]:
        return [label for each in self._block for label in self._labels(each)]

    @cached_property
    def block_owners(self) -> list[str]:
        """The variable behind each entry of w."""
        return [self._names[v] for v in self._block for _ in range(self._sizes[v])]

    @cached_property
    def other_owners(self) -> list[str]:
        return [self._names[v] for v in self._others for _ in range(self._sizes[v])]

    @cached_property
    def other_shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the variables behind v, as the user wrote them."""
        return {name: self._shown(name).shape for name in self.other_owners}

    @property
    def coordinates(self) -> list[Coordinate]:
        """One for each entry of v."""
        found = list(self._plain_coordinates)
        for k in self.recentred_entries:
            found[k] = Coordinate(f"recentred {found[k]}")
        return found

    @cached_property
    def _plain_coordinates(self) -> list[Coordinate]:
        """Each is named as an entry of its variable if that is one of `Coordinate`'s functions of
        it alone. Otherwise, as in a simplex, it keeps PyMC's name for the unconstrained entry."""
        found, by_name = [], {each.name: each for each in self.variables}
        probes = np.random.default_rng(0).normal(size=(8, self.n_others))
        for variable, at in self._others.items():
            own = by_name[self._names[variable]]
            comparable = own.depends == "on theta" and own.size == self._sizes[variable]
            program = self.program([own.copy])
            for entry, label in enumerate(self._labels(variable)):
                found.append(Coordinate(label))
                if comparable:
                    v = probes.copy()
                    v[:2, at.start + entry] = -FAR, FAR
                    values = program(self.inputs(v))[own.copy].reshape(len(v), -1)[:, entry]
                    ends = np.where(np.abs(values[:2]) == FAR, [-np.inf, np.inf], values[:2])
                    guess = Coordinate(own.labels[entry], float(ends[0]), float(ends[1]))
                    with np.errstate(all="ignore"):
                        expected = guess.value(guess.from_unconstrained(v[2:, at.start + entry]))
                    if np.allclose(values[2:], expected, 1e-12, 1e-12):
                        found[-1] = guess
        joint = self.covariances.coordinates
        return [joint.get(k, each) for k, each in enumerate(found)]

    def coordinate_values(self, draws: Mapping[str, Array]) -> dict[int, Array]:
        """Those that follow from draws of some free variables, each shaped (draw, ...)."""
        count, known = max(map(len, draws.values()), default=0), list[int]()
        packed = np.zeros((count, self.n_others))
        for variable, at in self._others.items():
            if (found := self._unconstrained(variable, draws)) is not None:
                packed[:, at] = found
                known += range(at.start, at.stop)
        for level in (each.level for each in self.recentrings):
            if not {*level.effects, *level.parents} <= {*known}:
                known = [k for k in known if k not in level.effects]
        chart = Coordinates(tuple(self.coordinates))
        with np.errstate(all="ignore"):
            values = chart.report(chart.from_unconstrained(self.unpacked(packed)))
        return {k: values[:, k] for k in known}

    def points(self, draws: Mapping[str, Array]) -> Array | None:
        """Joined points, if these are draws of all the free variables."""
        parts = [self._unconstrained(variable, draws) for variable in self._inputs]
        found = [part for part in parts if part is not None]
        return np.hstack(found) if len(found) == len(parts) else None

    def _unconstrained(self, variable: Variable, draws: Mapping[str, Array]) -> Array | None:
        """Shaped (draw, entry), if the draws hold what that takes."""
        expression, slots = self._forward[self._names[variable]]
        if not set(slots) <= set(draws):
            return None
        graph = Graph({slot: draws[name][0] for name, slot in slots.items()})
        given = {graph.copy(slot): draws[name] for name, slot in slots.items()}
        found = Program(graph, [output := graph.copy(expression)])(given)[output]
        return found.reshape(len(found), -1)

    @cached_property
    def _in_block(self) -> Mask:
        return np.repeat([v in self._block for v in self._inputs], list(self._sizes.values()))

    def _labels(self, variable: Variable) -> list[str]:
        name = variable.name + "_centered" * (self._names[variable] in self._shifted)
        if (
            name == self._names[variable]
            and (own := self._shown(name)).size == self._sizes[variable]
        ):
            return own.labels
        indices = np.ndindex(self._graph.shape(variable))
        return [f"{name}[{', '.join(map(str, at))}]" if at else name for at in indices]

    def _shown(self, name: str) -> Named:
        return next(each for each in self.variables if each.name == name)

    def _level(self, priors: hierarchy.Priors) -> Level:
        def entries(variables: Iterable[Variable]) -> Indices:
            return np.asarray(np.r_[*(self._others[v] for v in variables)])

        stacked = self._graph.copy(hierarchy.stacked(priors))
        program = self.program([stacked])
        return Level(
            entries(priors),
            entries(hierarchy.parents([priors])),
            lambda v: program(self.inputs(v))[stacked].swapaxes(0, 1),
        )

    def _find_block(self, logp: Variable, shown: dict[Variable, Variable]) -> list[Variable]:
        """The largest first, so that of two variables that multiply, the smaller goes to θ."""
        block: list[Variable] = []
        for candidate in sorted(self._inputs, key=self._sizes.__getitem__)[::-1]:
            degrees = degrees_in([*block, candidate], [logp, shown[candidate]])
            if degrees[logp] <= 2 and degrees[shown[candidate]] <= 1:
                block.append(candidate)
        return block
