"""Product rules over up to three hyperparameters, good to 1e-9.

`rules` offers `GridRule`, for a smooth density with one mode, and `PanelRule`, for any other. How
each reaches its error is told in `trapezoid`, and in `panels` and `nested`.
"""
