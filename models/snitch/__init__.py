"""Snitch schemes, L1 accounting, schedules and cost models."""
