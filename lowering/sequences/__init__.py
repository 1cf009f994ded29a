"""Scans and scatters, for every target: how the other passes work around them, and what their loops start from."""
