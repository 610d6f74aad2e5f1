"""Any PyMC model, read as a Gaussian block w and other parameters θ.

`model.read` gives a `Reading`: the log density as a quadratic in w, and each variable as a function
of w and θ, for many θ at once. Nothing is compiled. `graphs` copies and evaluates the model's
expressions, `block` takes them apart in w, and `theta` lays out the rest. `rows` is for leaving out
and predicting.

`source` holds what is asked of the PyMC model itself, `variables` its names, and `bambi` Bambi's
conventions for what results show. `refusals` and `normalisation` say why there is no posterior or
no evidence. `poles` finds the deterministics that divide by zero, and `gradient` serves a move.
"""
