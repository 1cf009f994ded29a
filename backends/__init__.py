"""Vector IR to source, and source to something callable."""
