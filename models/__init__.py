"""What the model is: its design, triangular factor, priors and PyMC form."""
