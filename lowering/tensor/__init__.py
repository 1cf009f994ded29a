"""Passes over the tensor stage."""
