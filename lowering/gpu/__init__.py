"""From stages to the launches of a GPU."""
