"""The exact posterior of a model that is known only by its log density, such as a user's own.

`exact.ModelExact` is the posterior. The rules must be told where the mass is and how the tails
fall. A `Problem`'s structure says so; here `region` and `rays` find out by evaluating the density.
`marginals` gives the moments and quantiles of any variable that is Gaussian given θ, and `drawing`
those of any other. `prediction` takes new rows, and `leaving_out` scores the fitted ones.
"""
