"""The tables, their migrations and the store."""
