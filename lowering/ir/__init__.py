"""What the IR is made of: types, expressions, tensor programs and loops."""
