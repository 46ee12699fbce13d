"""Fits a model to a microcontroller's flash, RAM and instructions."""
