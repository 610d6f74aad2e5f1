"""NUTS on the model's own densities."""
