"""A fit as one file."""
