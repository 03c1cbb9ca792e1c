"""One file per paper: its rows, corruption, heads, loss and stages."""
