"""What one pass keeps of the rows.

`reduce` gives the `Statistics` of a batch or a stream: a triangular `factor` or, for large crossed
groupings, `sparse` cross-products. Both merge. `parts` keeps several of them, for a noise to weigh.
`tally` runs the pass, and `rank` and `collinearity` find dependent columns.
"""
