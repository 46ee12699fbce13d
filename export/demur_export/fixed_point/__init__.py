"""Quantisation, as a pass from graph to graph, for the integer and FPGA formats.

A fixed-point graph has its constants on binary grids and a `Round` wherever bits are dropped.
Its float64 reference makes no other error, so it defines each bit that a format must compute.
"""
