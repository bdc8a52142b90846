"""Snitch with snitch_cluster's GEMM kernel."""
