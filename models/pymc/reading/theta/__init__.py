"""The `coordinates` of θ, with those of `covariances` and of a centred `hierarchy`."""
