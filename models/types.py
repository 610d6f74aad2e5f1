"""The array types and the constants that every layer shares."""

import math

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]
Seed = int | np.random.Generator | None

EPS = float(np.finfo(float).eps)
LOG_2PI = math.log(2 * math.pi)
