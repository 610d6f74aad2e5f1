"""What we rely on in other libraries beyond their documented interface.

A failure here means that a library has changed. Each test names the code that must follow it.
"""

import ast
import importlib
import inspect
from dataclasses import MISSING, fields
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

ROOT = Path(__file__).parents[1]
LIBRARIES = "arviz_stats", "formulaic", "numba", "nutpie", "pymc", "pytensor"


def source_nodes(*folders):
    for folder in folders:
        for path in (ROOT / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text("utf-8"))):
                yield path, node


def test_every_name_that_is_imported_exists():
    """Many are imported only when they are used."""
    gone = []
    for path, node in source_nodes("models", "analytic", "inference", "api"):
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] in LIBRARIES:
            if node.module.endswith(".jax"):  # importing it would change JAX's settings
                continue
            module = importlib.import_module(node.module)
            gone += [(path, each.name) for each in node.names if not hasattr(module, each.name)]
    assert not gone


@pytest.mark.parametrize("name", ["poly", "bs", "cr", "cc"])
def test_formulaic_keeps_what_a_basis_learns_in_its_state(name):
    """For models/design/formula/transforms.py."""
    from formulaic.transforms import TRANSFORMS

    def basis(x):
        values = TRANSFORMS[name](x, **{"degree" if name == "poly" else "df": 4}, _state=state)
        return np.column_stack(list(values.values())) if isinstance(values, dict) else values

    x, state = np.linspace(0, 1, 20) ** 2, {}
    whole = basis(x)
    assert_allclose(basis(x[3:6]), whole[3:6])
    assert set(state) >= ({"alpha", "norms2"} if name == "poly" else {"knots", "lower_bound"})
    if name == "poly":
        assert list(whole.__formulaic_metadata__.column_names) == ["1", "2", "3", "4"]


def test_pytensor_has_every_operation_that_is_known_by_name():
    """For models/pymc/reading, which would take a renamed one for an unknown function."""
    import pytensor.sparse
    from pytensor.graph.op import Op

    from linbayes.models.pymc.reading.graphs import linear_maps

    def names_below(kind):
        return {kind.__name__}.union(*map(names_below, kind.__subclasses__()))

    known = {*linear_maps.REARRANGEMENTS, *linear_maps.PRODUCTS, *linear_maps.SOLVES}
    for _, node in source_nodes("models/pymc/reading"):
        if isinstance(node, ast.Compare) and ast.unparse(node.left).startswith(("name", "kind(")):
            texts = (each.value for each in ast.walk(node) if isinstance(each, ast.Constant))
            known |= {text for text in texts if isinstance(text, str) and text[:1].isupper()}
    assert {"Mul", "Cholesky"} < known
    assert not known - names_below(Op), f"renamed in PyTensor {pytensor.__version__}"


def test_pytensors_operations_have_the_attributes_that_are_read_with_a_default():
    """For models/pymc/reading/linear_maps.py and batched.py."""
    import pytensor.tensor as pt

    x, matrix = pt.vector(), pt.matrix()
    assert pt.cumprod(x).owner.op.mode == "mul"
    assert pt.inc_subtensor(x[:1], 1.0).owner.op.set_instead_of_inc is False
    assert pt.linalg.solve(matrix, matrix).owner.op.core_op.b_ndim == 2
    assert pt.exp(x).owner.op.scalar_op.nfunc_spec == ("exp", 1, 1)


def test_pymc_names_and_lays_out_its_distributions_as_we_read_them():
    """For models/priors/pymc_hyperprior.py, and reading/model.py and graph.py."""
    import pymc as pm
    from pytensor.graph.traversal import toposort

    from linbayes.models.pymc.reading.graphs.graph import ZERO_SUM_CHECK

    normal = pm.Normal.dist()
    parts_of_names = {
        "FlatRV": pm.HalfFlat.dist(),
        "Censored": pm.Censored.dist(normal, lower=0),
        "Hurdle": pm.HurdleGamma.dist(0.5, 1, 1),
        "Dirac": pm.DiracDelta.dist(1.0),
    }
    for part, rv in parts_of_names.items():
        assert part in type(rv.owner.op).__name__
    _, weights, *components = pm.Mixture.dist([0.25, 0.75], [normal, normal]).owner.inputs
    assert (weights.type.shape, len(components)) == ((2,), 2)
    truncated = pm.Truncated.dist(pm.Gamma.dist(2, 1), lower=1, upper=3).owner
    assert isinstance(truncated.op.base_rv_op, pm.Gamma)
    assert [bound.data for bound in truncated.inputs[-2:]] == [1, 3]
    logp = pm.logp(pm.ZeroSumNormal.dist(shape=3), np.zeros(3))
    assert ZERO_SUM_CHECK in [getattr(node.op, "msg", None) for node in toposort([logp])]


def test_arviz_smooths_the_negative_of_the_log_weights_that_it_is_given():
    """For inference/validation/weighting.py. These weights have a Pareto tail of shape 0.8."""
    from arviz_stats.base import array_stats

    logs = -0.8 * np.log((np.arange(4000) + 0.5) / 4000)
    assert array_stats.psislw(-logs)[1] == pytest.approx(0.8, abs=0.05)


def test_nutpie_takes_the_fields_that_we_give_it():
    """For `as_nutpie_model` in inference/sampling/nuts.py."""
    from nutpie.compile_pymc import CompiledPyMCModel

    from linbayes.inference.sampling.nuts import as_nutpie_model

    calls = ast.walk(ast.parse(inspect.getsource(as_nutpie_model)))
    given = {node.arg for node in calls if isinstance(node, ast.keyword)}
    own = fields(CompiledPyMCModel)
    needed = {field.name for field in own if field.default is field.default_factory is MISSING}
    assert needed <= given <= {field.name for field in own}
