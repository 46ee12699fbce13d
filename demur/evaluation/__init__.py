"""Figures of a model: how right, how well calibrated, how faithful and how fast."""
