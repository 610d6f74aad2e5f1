"""Tapes against PyTensor's own interpreter, on single operations and on whole models."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from c_calls import density_at, variables_at
from marks import long_except
from model_zoo import INTERPRET
from numpy.testing import assert_allclose
from related_models import CASES, table
from trials import trial

import linbayes as lb
from linbayes.inference.sampling import through_pymc
from linbayes.inference.sampling.native.c_functions import NOT_FINITE
from linbayes.inference.sampling.nuts import as_nutpie_model
from linbayes.inference.sampling.tape import player
from linbayes.inference.sampling.tape.operations import BY_ENTRY, UnknownOperationError, record
from linbayes.models.pymc import build

pytestmark = pytest.mark.usefixtures("uncompiled")

rng = np.random.default_rng(0)
X, POINT, FIXED = pt.dvector("x"), rng.normal(size=24), rng.normal(size=(4, 3))
STACK, MATRIX = X.reshape((2, 3, 4)), X.reshape((6, 4))
SQUARES = STACK @ STACK.mT + np.eye(3)


def played(outputs, size):
    tape, kernels = record(outputs, {X: len(POINT)}, {}), (player.density, player.variables)
    return as_nutpie_model(kernels, player.Tapes(tape, tape), POINT, {"all": size})


def check(*outputs):
    expected = pytensor.function([X], list(outputs), mode=INTERPRET)(POINT)
    expected = np.concatenate([np.ravel(each) for each in expected])
    found = variables_at(played(outputs, len(expected)), POINT)
    assert_allclose(found, expected, rtol=1e-11, atol=1e-13)


solved = pt.linalg.solve_triangular
EXPRESSIONS = {
    "arranged": lambda: pt.concatenate([X[::-3], [1.5, 0.0], STACK.T[1:, 2].ravel(), X[[5, 5, 0]]]),
    "empty": lambda: pt.concatenate([pt.exp(X[:0]), X[:2] + X[3:3].sum()]),
    "broadcast": lambda: STACK * X[:4] + X[:3, None] / pt.alloc(X[7], 2, 1, 1),
    "set": lambda: pt.zeros((5, 4))[[3, 0]].set(MATRIX[:2])[1:, 2].inc(X[0]) + MATRIX[1:],
    "repeated places": lambda: X[:3][[2, 0, 2, 2]].inc(X[4:12:2]),
    "diagonals": lambda: pt.diag(X[:3]) + pt.diagonal(STACK, axis1=1, axis2=2).sum(),
    "sums": lambda: (
        STACK.sum(axis=(0, 2)) + STACK.sum(axis=0).sum(axis=1) * STACK.sum(axis=1)[1, 0]
    ),
    "vectors": lambda: (MATRIX @ X[:4]) @ MATRIX + X[:3] @ FIXED.T + X @ X,
    "matrices": lambda: (MATRIX.T @ MATRIX) @ FIXED @ MATRIX[:3] + X[:4, None] @ MATRIX[:1],
    "stacks": lambda: STACK.mT @ STACK @ FIXED,
    "factors": lambda: pt.linalg.cholesky(SQUARES) + pt.linalg.cholesky(SQUARES[1]),
    "lower": lambda: solved(SQUARES + STACK[..., :3], STACK, lower=True),
    "upper": lambda: solved(pt.linalg.cholesky(SQUARES).mT, X[:3], b_ndim=1),
    "fixed right side": lambda: solved(MATRIX[:4], FIXED),
    "powers": lambda: sum(pt.exp(X) ** p for p in (-3, -2, -1.5, -0.5, 0, 1, 2, 2.3, X[0])),
    "whole powers": lambda: X[:4] ** np.array([0.0, 1, 2, 5]),
    "far out": lambda: pt.softplus(800 * X) + pt.sigmoid(800 * X),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_an_expression_and_its_gradient(name):
    expression = EXPRESSIONS[name]()
    check(expression, pt.grad((expression**2).sum(), X))


def test_every_operation_on_entries():
    a, b, positive = X[:12], pt.concatenate([X[:3], X[15:]]), pt.exp(X)
    outputs = [
        a + b, a - b, a * b, a / b, -a, pt.reciprocal(a), positive**X, pt.sqr(a), pt.sqrt(positive),
        pt.log(positive), pt.log1p(positive), pt.sigmoid(a), pt.softplus(a), abs(a), pt.sign(a - b),
        pt.maximum(a, b), pt.minimum(a, b), pt.clip(a, -1, 0), pt.identity(a), pt.second(a, b[0]),
        pt.switch(a < b, a, 2.0), a < b, a > b, a <= b, a >= b, pt.eq(a, b), (a > 0) & (b > 0),
        (a > 0) | (b > 0), positive,
    ]  # fmt: skip
    assert {type(each.owner.op.scalar_op).__name__ for each in outputs} == set(BY_ENTRY)
    check(*outputs)


@pytest.mark.parametrize("unknown", [pt.erf(X), X[X.argmax()], X.astype("int64"), X[X > 0]])
def test_any_other_operation_is_refused(unknown):
    with pytest.raises(UnknownOperationError):
        played([unknown], 1)


@pytest.mark.parametrize(
    "outputs",
    [[pt.linalg.cholesky(SQUARES - 50 * np.eye(3))[0, 2, 1], X], [X[0], pt.log(X)], [X[0] / 0, X]],
)
def test_a_failed_factor_or_a_number_that_is_not_finite_rejects_the_point(outputs):
    assert density_at(played(outputs, 1), POINT)[2] == NOT_FINITE


def test_memory_is_used_again():
    x = X
    for _ in range(50):
        x = pt.sqrt(abs(x) + 1)
    assert record([x], {X: len(POINT)}, {}).n_work < 6 * len(POINT)


def series(**options):
    return lb.Regression("y ~ x", table().drop_duplicates("t"), errors=lb.AR1("t"), **options)


HYPERPRIORS = [
    lb.HalfNormal(1), lb.HalfCauchy(1), lb.LogNormal(0, 1), lb.Gamma(2, 1), lb.InverseGamma(2, 1),
    lb.HalfStudentT(3, 1), pm.Truncated.dist(pm.Normal.dist(1, 1), lower=0.1, upper=9),
    pm.Triangular.dist(0.1, 9, 2),
]  # fmt: skip
MODELS = {name: case.model for name, case in CASES.items()} | {
    "AR1": series,
    "AR1 and sigma_by": lambda: series(sigma_by="g"),
    "known sigma": lambda: series(sigma=0.7),
    "known errors": lambda: series(se=np.linspace(1, 2, table().t.nunique())),
    "variance": lambda: series(sigma2=lb.InverseGamma(2, 1)),
    "ARD": lambda: series(prior=lb.ARD(lb.HalfCauchy(1))),
    "correlated": lambda: lb.Regression("y ~ s(u) + (x + u|g) + (1|id)", table()),
    "surface": lambda: lb.Regression("y ~ te(east, north)", table()),
    "visits": lambda: lb.Regression(
        "y ~ arm", trial(12, 3), errors=lb.Unstructured("visit", by="id")
    ),
    **{f"hyperprior {k}": lambda p=p: series(sigma=p) for k, p in enumerate(HYPERPRIORS)},
}


@pytest.mark.parametrize("name", long_except(MODELS, "known sigma"))
def test_a_model_is_taped_with_the_density_that_pymc_gives(name, monkeypatch):
    monkeypatch.setattr("nutpie.compile_pymc_model", lambda *_, **__: pytest.fail("compiled"))
    model = MODELS[name]()._model
    built = build.on_statistics(model, build.statistics_plan(model.problem))
    own, theta = built.model, np.full(len(model.problem.hyperparameters), 0.3)
    taped = through_pymc.of_statistics(model, theta).density
    kept = own.replace_rvs_by_values([own[each] for each in ("w", *built.free)])
    outputs = [own.logp(), own.dlogp(), pt.concatenate([each.ravel() for each in kept])]
    x, start = taped.initial_point_func(0), through_pymc._start(built, model.problem, theta)
    parts = np.split(x, np.cumsum([len(each) for each in start.values()]))
    point = [part if value.ndim else part[0] for value, part in zip(start, parts, strict=False)]
    value, gradient, variables = pytensor.function(list(start), outputs, mode=INTERPRET)(*point)
    *found, code = density_at(taped, x)
    assert code == 0
    assert found[0] == pytest.approx(value, rel=1e-8)
    assert_allclose(found[1], gradient, atol=1e-7 * abs(gradient).max())
    assert_allclose(variables_at(taped, x), variables, atol=1e-8)
