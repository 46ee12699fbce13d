"""Trains a fixed-point graph's weights and bit widths, with the price of logic in the loss."""
