"""The array API, through which one density serves NumPy and JAX alike.

Code that a target's `logp` runs takes its functions from `namespace`, and assigns to no array.
"""

from typing import Any

import numpy as np


def namespace(values: object) -> Any:
    """The library of an array; NumPy for anything that does not name one."""
    own = getattr(values, "__array_namespace__", None)
    return np if own is None else own()
