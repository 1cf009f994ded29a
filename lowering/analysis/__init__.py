"""What can be proved or estimated about expressions."""
