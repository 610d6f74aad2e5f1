"""Random PyTensor graphs from a seed, and whether the interpreter computes what PyTensor does.

A graph starts from two variables of a Gaussian block and three others, and grows by operations
that are drawn at random. Most are linear, so that many of its values stay affine or quadratic.
"""

import warnings

import numpy as np
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors
from scipy import sparse

from linbayes.models.pymc.reading.block.affine import AffineForms
from linbayes.models.pymc.reading.block.quadratic import Quadratic
from linbayes.models.pymc.reading.graphs.batched import Program
from linbayes.models.pymc.reading.graphs.degrees import degrees_in
from linbayes.models.pymc.reading.graphs.discarded import made_harmless
from linbayes.models.pymc.reading.graphs.graph import Graph, is_ragged

INTERPRET = pytensor.compile.mode.Mode(linker="py", optimizer=None)
SHAPES = {"u": (3,), "W": (2, 3), "c": (), "t": (3,), "M": (3, 3)}
BLOCK = {"u": slice(0, 3), "W": slice(3, 9)}
STEPS, POINTS = 8, 4


def pick(rng, options):
    return options[rng.integers(len(options))]


def some_axis(rng, a):
    return int(rng.integers(-a.ndim, a.ndim))


def index(rng):
    """Of an axis with three entries, or of one with two."""
    return pick(rng, [
        0, -1, slice(1, None), slice(None, None, -1), slice(0, 0), slice(None, None, 2), [1, 0, 1],
        np.array([[0, 1], [1, 1]]), np.array([True, False, True]), (Ellipsis, 1),
        (slice(None), [0, 0]), ([0, 1], [1, 1]), (None, 0), (1, slice(1, None)),
    ])  # fmt: skip


def gappy(rng, shape=(3,)):
    """A constant that may hold zeros, NaN or infinity."""
    odd = pick(rng, [0.0, 0.0, np.nan, np.inf])
    return np.where(rng.random(shape) < 0.3, odd, rng.normal(size=shape))


def square(rng, f):
    """Well conditioned, and not symmetric."""
    noise = rng.normal(size=(3, 3)) * pick(rng, [1, f, f])
    return 4 * np.eye(3) + pt.tanh(noise)


def in_sparse(rng):
    return pytensor.sparse.as_sparse_variable(
        sparse.csr_matrix(gappy(rng, (3, 3)) > 0, dtype=float)
    )


def solve(rng, a, f):
    how, lower = pick(rng, ["gen", "pos", "sym", "tridiagonal", "banded"]), bool(rng.integers(2))
    options = {"b_ndim": int(rng.integers(1, 3))}
    matrix = square(rng, f)
    return pick(rng, [
        lambda: pt.linalg.solve(matrix, a, assume_a=how, lower=lower, **options),
        lambda: pt.linalg.solve_triangular(
            matrix, a, lower=lower, trans=pick(rng, "NT"), unit_diagonal=how == "pos", **options
        ),
        lambda: pt.linalg.cho_solve((matrix, lower), a, **options),
        lambda: a @ pt.linalg.cholesky(matrix, lower=lower),
        lambda: a @ pt.linalg.inv(matrix),
    ])()  # fmt: skip


def discarding(rng, a, f):
    """With a coefficient that is not finite where it is not used."""
    holds = f > pick(rng, [0.0, rng.normal(size=3)])
    odd = pick(rng, [pt.sqrt, pt.log])(pt.switch(holds, abs(f) + 2, pick(rng, [0, -1, -1])))
    return pt.switch(
        holds, pick(rng, [a * odd, a + odd, a / odd, a * a * odd]), pick(rng, [0, a, f])
    )


#: Each takes the generator, two earlier values, and one that is free of the block.
LINEAR = [
    lambda r, a, b, f: a + b,
    lambda r, a, b, f: f - a,
    lambda r, a, b, f: -a * f,
    lambda r, a, b, f: pt.mul(a, 2, f),
    lambda r, a, b, f: pt.add(a, b, f),
    lambda r, a, b, f: a / f,
    lambda r, a, b, f: a * gappy(r),
    lambda r, a, b, f: a + gappy(r),
    lambda r, a, b, f: a[index(r)],
    lambda r, a, b, f: (a * pt.sqrt(f))[index(r)],
    lambda r, a, b, f: a[index(r)].set(pick(r, [b, f, 1.0, b.sum()])),
    lambda r, a, b, f: a[index(r)].inc(pick(r, [b, f, b.sum()])),
    lambda r, a, b, f: pt.inc_subtensor(a[[1, 0, 1]], b, ignore_duplicates=True),
    lambda r, a, b, f: a.sum(pick(r, [None, 0, -1]), keepdims=bool(r.integers(2))),
    lambda r, a, b, f: a.mean(some_axis(r, a)),
    lambda r, a, b, f: a.cumsum(pick(r, [None, 0, -1])),
    lambda r, a, b, f: pt.diff(a, axis=some_axis(r, a)),
    lambda r, a, b, f: a.T,
    lambda r, a, b, f: a.reshape(pick(r, [(-1,), (3, -1), (-1, 1, 3)])),
    lambda r, a, b, f: pt.concatenate([a, pick(r, [b, f])], some_axis(r, a)),
    lambda r, a, b, f: pt.stack([a, pick(r, [b, f])], pick(r, [0, -1])),
    lambda r, a, b, f: pt.split(a, [1, 2], n_splits=2, axis=-1)[r.integers(2)],
    lambda r, a, b, f: pt.repeat(a, pick(r, [2, [1, 0, 2]]), some_axis(r, a)),
    lambda r, a, b, f: pt.tile(a, 2),
    lambda r, a, b, f: pt.roll(a, 1, some_axis(r, a)),
    lambda r, a, b, f: pt.broadcast_to(a, (2, 3)),
    lambda r, a, b, f: pt.full_like(b, a),
    lambda r, a, b, f: pt.diag(a, int(r.integers(-1, 2))),
    lambda r, a, b, f: pick(r, [pt.tril, pt.triu, pt.trace])(a),
    lambda r, a, b, f: pt.fill_diagonal(a, b.sum()),
    lambda r, a, b, f: pt.pad(a, 1, pick(r, ["constant", "edge"])),
    lambda r, a, b, f: pick(r, [pt.dot, pt.matmul, pt.outer])(*pick(r, [(a, f), (f, a)])),
    lambda r, a, b, f: a @ r.normal(size=pick(r, [(3,), (3, 2), (2, 3, 3)])),
    lambda r, a, b, f: pt.einsum("...i,i->...", a, f),
    lambda r, a, b, f: pt.linalg.kron(a, f),
    lambda r, a, b, f: pytensor.sparse.dot(in_sparse(r) * pick(r, [2.0, f.sum()]), a),
    lambda r, a, b, f: solve(r, a, f),
    lambda r, a, b, f: solve(r, a, f),
    lambda r, a, b, f: pt.switch(pick(r, [f > 0, gappy(r) > 0]), a, pick(r, [b, f, 0])),
    lambda r, a, b, f: pytensor.ifelse(f.sum() > 0, a, pick(r, [b, 2 * a])),
    *[lambda r, a, b, f: discarding(r, a, f)] * 4,
    lambda r, a, b, f: pytensor.gradient.disconnected_grad(a),
    lambda r, a, b, f: a * b,
    lambda r, a, b, f: a**2,
    lambda r, a, b, f: pt.dot(a, b),
]
UNARY = [
    pt.exp, pt.log, pt.sqrt, pt.abs, pt.sign, pt.tanh, pt.sigmoid, pt.softplus, pt.log1p, pt.expm1,
    pt.log1mexp, pt.erf, pt.erfcx, pt.gammaln, pt.psi, pt.arcsinh, pt.cos, pt.floor, pt.round,
    pt.i0, pt.isnan, pt.sort, pt.argsort, pt.argmax, pt.max, pt.min, pt.prod, pt.std, pt.cumprod,
    pt.cumsum, pt.all, pt.any, pt.logsumexp, pt.linalg.det, pt.linalg.norm, pt.unique,
]  # fmt: skip
BINARY = [pt.maximum, pt.minimum, pt.pow, pt.arctan2, pt.logaddexp, pt.true_div, pt.mod, pt.int_div]
NONLINEAR = [
    *[lambda r, a, b, f: pick(r, UNARY)(a)] * 6,
    lambda r, a, b, f: pick(r, BINARY)(a, pick(r, [b, 2, 0.7])),
    lambda r, a, b, f: pt.special.softmax(a, axis=some_axis(r, a)),
    lambda r, a, b, f: pt.clip(a, b, f),
    lambda r, a, b, f: a > r.normal(),
    lambda r, a, b, f: pick(r, [pt.cumsum, pt.sum, pt.cumprod, pt.prod])(a > 0.1),
    lambda r, a, b, f: pick(r, [pt.add, pt.mul, pt.xor])(a > 0.1, b < 0.2),
    lambda r, a, b, f: (3.3 * pt.tanh(a)).astype(pick(r, ["int64", "int8"])),
    lambda r, a, b, f: a[b > 0.1],
    lambda r, a, b, f: pick(r, [pt.sum, lambda v: v.size, pt.mean])(a[b > 0.1]),
    lambda r, a, b, f: a[b > 0.1].set(0.5),
    lambda r, a, b, f: a[pt.argmax(b)],
    lambda r, a, b, f: a[: (b > 0.1).sum()].sum(),
    lambda r, a, b, f: pt.arange(3 * pt.sigmoid(a.sum())).sum(),
    lambda r, a, b, f: pytensor.scan(
        lambda step, last: 0.5 * last + step, 1.0 * a, pt.zeros(a.shape[1:]), return_updates=False
    ),
]


def evaluate(inputs, outputs, points):
    function = pytensor.function(inputs, outputs, mode=INTERPRET, on_unused_input="ignore")
    return [function(*point) for point in points]


def grow(rng, inputs, points):
    """Values of a random graph. A step is dropped if PyTensor does not take it at every point."""
    values, free = list(inputs), inputs[len(BLOCK) :]
    while len(values) < len(inputs) + STEPS:
        of_theta = rng.random() < 0.25
        operation = pick(rng, NONLINEAR if rng.random() < 0.2 + 0.5 * of_theta else LINEAR)
        pool = free if of_theta else [v for v in values if v not in free]
        try:
            new = operation(rng, pick(rng, pool + pool[-2:]), pick(rng, pool), pick(rng, free))
            found = [each[0] for each in evaluate(inputs, [new], points)]
        except Exception:
            continue
        # PyTensor rounds some functions of small integers to float32, and we keep their digits.
        plain = isinstance(found[0], np.ndarray) and not any(
            getattr(v.type, "dtype", None) in ("float16", "float32")
            for v in ancestors([new])
            if v.owner and any(each in inputs for each in ancestors([v]))
        )
        if plain and found[0].size <= 100 and found[0].ndim == new.ndim:
            values.append(new)
            free += [new] * of_theta
    return values[len(inputs) :]


def comparisons(seed):
    """What was compared, as (how it was read, whether it agrees), for each value of one graph."""
    rng = np.random.default_rng(seed)
    inputs = [pt.tensor(name, shape=pick(rng, [s, (None,) * len(s)])) for name, s in SHAPES.items()]
    points = [[rng.normal(size=shape) for shape in SHAPES.values()] for _ in range(POINTS)]
    with (
        pytensor.config.change_flags(cxx="", mode="FAST_COMPILE"),
        warnings.catch_warnings(action="ignore"),
    ):
        outputs = grow(rng, inputs, points)
        truths = zip(*evaluate(inputs, outputs, points), strict=True)
        graph = Graph(dict(zip(inputs, points[0], strict=True)))
        given = {graph.copy(v): np.array(x) for v, *x in zip(inputs, *points, strict=True)}
        return [
            (how, _same(ours, theirs, how))
            for output, truth in zip(outputs, truths, strict=True)
            for how, ours, theirs in _readings(graph, graph.copy(output), given, truth)
        ]


def _readings(graph, copy, given, truth):
    """Each way in which the library computes a value, beside PyTensor's."""
    found = Program(graph, [copy])(given)[copy]
    yield "any", [found[i % len(found)] for i in range(POINTS)], truth
    block = dict(zip(given, BLOCK.values(), strict=False))
    if is_ragged(copy) or (degree := degrees_in(block, [copy])[copy]) not in (1, 2):
        return
    x = np.column_stack([*(given[v].reshape(POINTS, -1) for v in block), np.ones(POINTS)])
    if degree == 1:
        yield from _affine(graph, copy, block, given, x, truth)
        copy, truth = graph.copy(copy * (copy + 1.0)), [t * (t + 1.0) for t in truth]
    weights = np.cos(np.arange(truth[0].size)).reshape(truth[0].shape)
    copy, truth = graph.copy((copy * weights).sum()), [(t * weights).sum() for t in truth]
    copy = made_harmless(graph, copy, degrees_in(block, [copy]))
    yield "quadratic", _quadratic(graph, Quadratic.of(graph, copy, block), given, x), truth


def _affine(graph, copy, block, given, x, truth):
    copy = made_harmless(graph, copy, degrees_in(block, [copy]))
    affine = AffineForms(graph, block, degrees_in(block, [copy])).of(copy)
    values, flat = Program(graph, list(affine.needs))(given), [np.ravel(t) for t in truth]
    yield "affine", affine.at(x[:, :-1], values), flat
    yield "affine", affine.expansion.at(x[:, :-1], values), flat
    yield "affine", np.matvec(affine.rows(values), x[:, affine.support]), flat


def _quadratic(graph, quadratic, given, x):
    values = Program(graph, list(quadratic.needs))(given)
    total = quadratic.remainder.expansion.at(x[:, :-1], values)[:, 0]
    for each in quadratic.products:
        left, right = (side.expansion.at(x[:, :-1], values) for side in (each.left, each.right))
        terms = values[each.precision] * (left * right).reshape(POINTS, *each.shape)
        total -= terms.reshape(POINTS, -1).sum(axis=1) / 2
    return total


def _same(ours, theirs, how):
    """A polynomial is compared where it is finite: at other points a model has no density."""
    for found, truth in zip(ours, theirs, strict=True):
        found, truth = np.asarray(found, float), np.asarray(truth, float)
        finite = np.isfinite(truth)
        if found.shape != truth.shape:
            return False
        slack = 1e-8 * (1 + np.abs(truth[finite]).max(initial=0))
        close = np.isclose(found, truth, 0, slack, equal_nan=True)
        if not close.all() and (how == "any" or finite.all()):
            return False
    return True
