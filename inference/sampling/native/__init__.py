"""The compiled log densities.

`kernels` has those of `Joint` and `Collapsed` data, which `c_functions` compiles for nutpie.
`packing` lays data out as a C struct, and `tables` turns any hyperprior into polynomials.
"""
