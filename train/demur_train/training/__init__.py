"""Gradients and optimisers, through which every network is trained."""
