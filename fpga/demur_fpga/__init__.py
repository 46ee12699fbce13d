"""FPGA projects from a fixed-point graph, and their simulation."""
