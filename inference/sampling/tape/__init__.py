"""A PyTensor graph as a C function, without compiling it.

Numba takes a minute over the graph of a small model. But with its data and shapes fixed, a graph is
only a list of loops and BLAS calls. `operations` records those on a `recorder`, `memory` makes them
a `Tape`, and `player` runs any tape. It is compiled once, and knows no kind of model.
"""
