"""A fit as a file: `format.save` and `format.read`, and `atomic.replacing` for any output."""
