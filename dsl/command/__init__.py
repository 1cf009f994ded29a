"""The `tdsl` command."""
