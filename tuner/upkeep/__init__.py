"""Revalidation, archives and pruning of what the store holds."""
