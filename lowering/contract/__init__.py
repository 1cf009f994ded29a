"""Contractions on a CPU: as register tiles where their operands are reused, and else as ordinary expressions."""
