"""A distribution for each weight, contrast or prediction.

`distributions` holds what results ask of them, `gaussians` the one weighted mixture, and `linear`
the mixtures of linear functions of the weights under any rule.
"""
