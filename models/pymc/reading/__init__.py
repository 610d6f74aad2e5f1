"""Any PyMC model, read as a Gaussian block w and other parameters θ.

`model.read` gives a `Reading`: the log density as a quadratic in w, and each variable as a function
of w and θ, for many θ at once. Nothing is compiled. `graph` fixes the model's data and shapes,
`degrees` finds the block, and `quadratic` takes the density apart into products of `affine`
expressions, whose dependence on θ is an `expansion`. `batched` evaluates the functions of θ with
NumPy. A scan is a `recursion`, and a linear one is integrated over its `states`.
`coordinates`, `covariances` and `hierarchy` lay out θ.
`bambi` follows Bambi's conventions for what results show. `source` holds what is asked of the PyMC
model itself, and `variables` its names.
`likelihood` takes an observed variable apart, for `observations` to leave out and for `new_data` to
predict. `poles` finds the deterministics that divide by zero.
"""
