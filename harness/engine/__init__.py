"""The eager and tuned engines: compiling, CUDA graphs and packed weights."""
