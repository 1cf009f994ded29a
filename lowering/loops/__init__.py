"""The loop nest and its transformations, for every target."""
