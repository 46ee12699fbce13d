"""The `hls4ml` format: the project, its simulation and its synthesis."""
