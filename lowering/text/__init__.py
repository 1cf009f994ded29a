"""The IR as text: dumps that parse back, MLIR, and a page that shows every pass."""
