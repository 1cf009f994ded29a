"""The Python interface: from source and arguments to compiled code, and calls of it."""
