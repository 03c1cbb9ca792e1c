"""Starts one command on many hosts. These files need only Python's standard library."""
