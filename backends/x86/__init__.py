"""The instruction sets of x86-64."""
