"""ONNX models as tdsl source. `reading` makes a graph of a file, and `writing` makes text of the graph."""
