"""The fast engine: second derivatives, tracing, compiling and CUDA graphs."""
