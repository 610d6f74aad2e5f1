"""The model in PyMC.

`build` offers `to_pymc`, the model on the rows, and `on_statistics`, the same posterior without
them. A kind of `Term` is stated in `terms`, a kind of `Among` in `among`, and the hyperparameters
in `variables`; a `Noise` states itself. `weights` makes the variable `w`, whose `transform` follows
the `stages`, with numbers from `elimination` and `bases`. `data` gives the rows as its data.
`reading` goes the other way, and reads a user's own model.
"""
