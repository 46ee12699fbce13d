"""C for a graph: the kernels, the generator that calls them, and the compiler."""
