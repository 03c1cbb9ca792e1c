"""Corruptions and losses: plain functions of arrays."""
