"""The C functions of a model for nutpie, called as nutpie calls them."""

import ctypes

import numpy as np


def density_at(model, x):
    """The log density, its gradient and the return code."""
    gradient, value = np.empty(len(x)), np.empty(1)
    code = _call(model, model.compiled_logp_func, len(x), x, gradient, value)
    return value[0], gradient, code


def variables_at(model, x):
    found = np.empty(model.n_expanded)
    _call(model, model.compiled_expand_func, len(x), len(found), x, found)
    return found


def _call(model, function, *arguments):
    words = [a if isinstance(a, int) else a.ctypes.data for a in arguments]
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_uint64] * 5)
    return signature(function.address)(*words, model.user_data.ctypes.data)
