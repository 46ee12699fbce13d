"""A classifier's figures, their tables, and what a reviewer should be told of them."""
