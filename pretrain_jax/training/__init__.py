"""The one train step, and the loop, optimizers and logs around it."""
