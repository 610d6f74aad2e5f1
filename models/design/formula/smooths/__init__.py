"""A formula's smooths: their `options`, their place among the `terms`, and their `splines`.

`notes` words how they were read. Nothing here knows of a whole formula, or of its state.
"""
