"""NUTS on the model's own densities.

`run.sample_model` gives draws as arrays, from one of three densities: `joint` (the weights and a
few scales), `collapsed` (many scales alone) and `through_pymc` (every other kind of model, whose
graph runs as a `tape`). `nuts` drives nutpie, and offers its `Settings` and `SamplingWarning`.
"""
