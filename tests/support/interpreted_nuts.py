"""nutpie on a PyMC model that NumPy evaluates. For a short run that is quicker than compiling."""

from threading import Lock

import numpy as np
import nutpie.compile_pymc as nutpie_pymc
from nutpie.compiled_pyfunc import from_pyfunc


class Interpreted(nutpie_pymc.CompiledPyMCModel):
    def _make_sampler(self, *arguments, **options):
        for variable, key in self.shared_var_keys.items():
            variable.set_value(self.shared_data[key])
        names, slices, shapes = self.shape_info
        lock = Lock()  # the chains' threads share the functions' storage

        def density(x):
            with lock, np.errstate(all="ignore"):
                value, gradient = self.logp_func(x)
            return float(value), gradient

        def expand(x):
            with lock:
                (values,) = self.expand_func(x)
            return {name: values[at] for name, at in zip(names, slices, strict=True)}

        model = from_pyfunc(
            self.n_dim, lambda: density, lambda *_: expand, [np.dtype(float)] * len(names),
            [(int(np.prod(shape)),) for shape in shapes], names,
            make_initial_point_fn=self.initial_point_func,
        )  # fmt: skip
        return model._make_sampler(*arguments, **options)


def interpret(model, pymc_initial_point_fn, var_names):
    """In place of nutpie's compiler, with the same graphs and the same order of variables."""
    n_dim, n_expanded, logp, expand, initial_point, shape_info, _ = nutpie_pymc._make_functions(
        model, mode="FAST_COMPILE", compute_grad=True, join_expanded=True,
        pymc_initial_point_fn=pymc_initial_point_fn, var_names=var_names,
    )  # fmt: skip
    keys = {each: str(id(each)) for each in (*logp.get_shared(), *expand.get_shared())}
    data = {key: np.array(each.get_value(), order="C") for each, key in keys.items()}
    names, _, shapes = shape_info
    return Interpreted(
        dims={}, compiled_logp_func=None, compiled_expand_func=None, shape_info=shape_info,
        initial_point_func=initial_point, shared_data=data, shared_var_keys=keys,
        user_data=nutpie_pymc.make_user_data(keys, data), n_expanded=n_expanded, logp_func=logp,
        expand_func=expand, _n_dim=n_dim, _shapes=dict(zip(names, shapes, strict=True)), _coords={},
    )  # fmt: skip
