"""From stages to the loops of a CPU."""
