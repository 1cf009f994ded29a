"""tdsl: a small tensor compiler."""
