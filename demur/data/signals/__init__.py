"""Logs of sensor readings, cut into windows."""
