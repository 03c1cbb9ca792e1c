"""Argument parsing and printing. Commands import JAX only when they run, so `--help` is instant."""
