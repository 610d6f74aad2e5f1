"""The covariance of the errors.

`base` has the seam and independent errors, and `kinds` builds the noise that a model's arguments
ask for. `autoregression` and `unstructured` share `correlated_errors`, those of new rows.
"""
