"""Scores, as fractions of 1."""
