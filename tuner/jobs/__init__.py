"""Stored jobs and the steps that they run."""
