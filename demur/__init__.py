"""Bayesian uncertainty on edge hardware, in one pass."""
