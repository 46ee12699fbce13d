"""The `verilog` format: the project, its simulation and its synthesis."""
