"""Labelled results, and how they print."""
