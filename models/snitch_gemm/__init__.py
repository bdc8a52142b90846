"""Snitch with snitch_cluster's GEMM kernel: tiles, schedule and cycles."""
