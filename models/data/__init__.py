"""The user's data, from any library, as tables and then as batches of numbers.

A `Source` reads any of the `inputs` as `tables` of typed `columns`, a bounded number of rows at a
time. A design turns the `usable` ones into `Rows`, which yield a `Batch` at a time. The
`noise_columns` give them strata, series and `times`.
"""
