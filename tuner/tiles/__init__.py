"""Proposing, applying and exporting a tiles file."""
