"""Decoders against their peers and against the speed of memory."""
