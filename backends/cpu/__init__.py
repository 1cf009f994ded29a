"""C for the `neon`, `avx2` and `c` targets."""
