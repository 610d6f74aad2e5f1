"""A formula's smooths: their `options`, their place among the `terms`, and their `splines`.

`surfaces` multiplies two splines, and `notes` words how a smooth was read. Nothing here knows of a
whole formula, or of its state.
"""
