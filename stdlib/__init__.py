"""The operators, as the `.tdsl` files in this folder."""
