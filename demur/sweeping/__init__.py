"""Searches over settings on a Dask cluster: from a config to trials, and on to a ranking."""
