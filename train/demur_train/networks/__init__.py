"""Networks as lists of operations: how they are laid out, counted and rewritten."""
