"""Runs: their files, their steps, and the calls that make and open one."""
