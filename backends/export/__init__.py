"""C files that need no Python: the generated kernels behind a checked, stable signature."""
