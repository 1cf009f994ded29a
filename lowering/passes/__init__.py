"""The passes. `tdsl.lowering.pipeline` puts them in order."""
