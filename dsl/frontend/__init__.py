"""From source text to a tensor-stage program. `interface` describes the way in."""
