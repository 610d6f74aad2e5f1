"""The posterior averaged over subsets of the terms.

`subsets` does least squares on each, `evidence` integrates each one's hyperparameters, and `rule`
offers the mixture as a `Rule`, so that it predicts as any posterior does.
"""
