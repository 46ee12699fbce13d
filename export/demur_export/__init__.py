"""Lowers a graph to the formats that devices run, and checks each by running it."""
