"""Answers without sampling: posterior, evidence, prediction, least squares and tests."""
