"""Loop nests that we generate: a file for each family, and one for each instruction set."""
