"""Instruction selection and C text, for any target with a table of rows."""
