"""What an analyst asks of any fit. Each answer is a prediction, or a combination of some.

`predictor` holds the methods, `rows` turns rows into a prediction, and `means` averages those
on a `grid`.
"""
