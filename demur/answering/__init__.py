"""A finished model on new rows: its answers, drift in the rows, and comparisons."""
