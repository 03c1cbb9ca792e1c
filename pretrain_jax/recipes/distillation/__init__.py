"""The parts of the `distill` command."""
