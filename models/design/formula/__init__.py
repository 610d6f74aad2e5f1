"""Formulas, parsed and interpreted but never run as Python."""
