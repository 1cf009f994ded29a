"""The instruction sets of AArch64."""
