"""What one pass keeps of the rows.

`reduce` gives the `Statistics` of a batch or a stream: a triangular `factor` or, for large crossed
groupings, `sparse` cross-products. Both merge. `rank` and `collinearity` find dependent columns.
"""
