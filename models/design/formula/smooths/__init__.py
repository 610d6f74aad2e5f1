"""A formula's smooths: their `options`, their place among the `terms`, and their `splines`.

`inputs` gathers what a spline learns from, `surfaces` multiplies two, and `notes` words how a
smooth was read. Nothing here knows of a whole formula, or of its state.
"""
