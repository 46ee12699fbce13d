"""Keeps folders whole, and users' own files in them safe."""
