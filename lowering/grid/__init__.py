"""The passes for GPUs: stages become launches of work-items, and each item's lanes become vectors."""
