"""From scalar loops to vector steps."""
