"""Loop nests that we generate: a folder for each family, and what the families share."""
