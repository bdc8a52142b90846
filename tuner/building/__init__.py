"""Compiling a model, stage by stage."""
